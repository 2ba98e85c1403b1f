# Settings
bundle_root: .
dataset_dir: null          # a folder with images/ and labels/, a manifest, or a list of those
output_dir: trained_fast   # becomes a bundle; the same command resumes a run in it
mpp: null                  # for images whose file or manifest row gives none
minutes: null              # a limit on wall-clock time; the schedule shrinks to fit
init: null                 # start from a shipped model or a bundle's folder
reference: null            # the stain that the trained bundle normalizes to; this bundle's if null
pseudo_labels: null        # a folder that `stainseg pseudolabel` wrote
pseudo_share: 0.6          # their part in training
validation_share: 0.1      # of the patients
test_share: 0.0
shares: null               # each set's part in training, by folder name; equal if null
epochs: 40
steps_per_epoch: 1000
batch_size: 8
crop_size: 128
learning_rate: 0.004
stain_strength: 1.0
chromatin_prob: 0.35
harsh_scanner_prob: 0.0
num_workers: 0
seed: 0
device_name: auto
architecture: {{ architecture | flow }}
seconds_spent: 0           # on start-up, before this config was read

imports:
  - $import monai
  - $import stainseg_monai
  - $from stainseg_monai.core.bundle import Bundle
  - $from stainseg_monai.stain.reference import Reference
  - $from stainseg_monai.training.data.fields import mixed
  - $from stainseg_monai.training.processes import join_processes
  - $from stainseg_monai.training.processes import leave_processes
  - $from stainseg_monai.training.starting import starting_from
bundle: $Bundle(@bundle_root)
initial: $Bundle.find(@init) if @init else None
device: $join_processes(@device_name)
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
{% include "training/parts/labelled_fields.yaml" %}
reference_stain: $Reference.open(@reference or @bundle.reference_file)
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
network: $starting_from(@network_def, @initial).to(@device)
optimizer: {_target_: stainseg_monai.training.Muon, params: $@network.parameters(), lr: "@learning_rate"}
loss: {_target_: stainseg_monai.training.NucleiLoss}

train:
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: stainseg_monai.transforms.RandFieldCropd, size: "@crop_size", model_mpp: "$@bundle.settings['mpp']"}
      - {_target_: stainseg_monai.transforms.RandChromatind, prob: "@chromatin_prob"}
      - {_target_: stainseg_monai.transforms.RandStaind, strength: "@stain_strength"}
      - {_target_: stainseg_monai.transforms.RandHarshScannerd, prob: "@harsh_scanner_prob"}
      - {_target_: stainseg_monai.transforms.RandGlassd}
      - {_target_: stainseg_monai.transforms.RandScannerd}
      - {_target_: stainseg_monai.transforms.NucleiTargetsd}
{% include "training/parts/labelled_dataset.yaml" %}
  dataloader:
    _target_: stainseg_monai.training.CropLoader
    datasets: {labelled: "@train::dataset"}
    batch_sizes: {labelled: "@batch_size"}
    num_workers: "@num_workers"
  inferer: {_target_: SimpleInferer}
  handlers:
    - _target_: stainseg_monai.training.Checkpoints
      output_dir: "@output_dir"
      identity: ["@train::dataset::data", "@architecture", "@init", "@reference", "@mpp", "@seed", "@learning_rate", "@steps_per_epoch"]
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      output_dir: "@output_dir"
      network: "@network"
      reference: "@reference_stain"
      architecture: "@architecture"
      started_from: "@initial"
    - {_target_: stainseg_monai.training.Monitor, output_dir: "@output_dir"}
  trainer:
    _target_: stainseg_monai.training.SegmentationTrainer
    device: "@device"
    max_epochs: "@epochs"
    epoch_length: "@steps_per_epoch"
    budget: "@budget"
    train_data_loader: "@train::dataloader"
    network: "@network"
    optimizer: "@optimizer"
    loss_function: "@loss"
    inferer: "@train::inferer"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"

{% include "training/parts/nuclei_validation.yaml" %}

{% include "training/parts/lifecycle.yaml" %}
