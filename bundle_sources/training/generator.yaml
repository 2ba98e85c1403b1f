# Settings
bundle_root: .
dataset_dir: null          # a folder with images/ and labels/, a manifest, or a list of those
output_dir: trained_{{ name.removeprefix("stainseg_") }}  # becomes a bundle; the same command resumes a run in it
mpp: null                  # for images whose file or manifest row gives none
minutes: null              # a limit on wall-clock time; the schedule shrinks to fit
init: null                 # start from a shipped model or a bundle's folder
unlabelled_dir: null       # tiles or slides in the source stains
reference: null            # images in the target stain; if null, source patches mapped to this bundle's
max_patches: 600           # of each of those two, held in memory
keep_stain: false          # go on from init's restaining, not from the identity
imagenet: null             # the names of ImageNet weights to start from
pseudo_labels: null        # a folder that `stainseg pseudolabel` wrote
pseudo_share: 0.6          # their part in training
validation_share: 0.1      # of the patients
test_share: 0.0
shares: null               # each set's part in training, by folder name; equal if null
epochs: 24
steps_per_epoch: 250
batch_sizes: {labelled: 6, source: 2, target: 2}
loss_weights: {to_target: 2, to_source: 1, cycle: 15, nuclei: 20, restore: 60}
discriminator: {width: 24, layers: 2}
discriminator_learning_rate: 0.0005
crop_size: 128
learning_rate: 0.004
stain_strength: 1.0
chromatin_prob: 0.35
num_workers: 0
seed: 0
device_name: auto
architecture: {{ architecture | flow }}
seconds_spent: 0           # on start-up, before this config was read

imports:
  - $import monai
  - $import stainseg_monai
  - $import torch
  - $from stainseg_monai.networks import build_network
  - $from stainseg_monai.networks.discriminator import PatchGAN
  - $from stainseg_monai.core.bundle import Bundle
  - $from stainseg_monai.stain.reference import Reference
  - $from stainseg_monai.training.data.fields import mixed
  - $from stainseg_monai.training.data.fields import tissue_patches
  - $from stainseg_monai.training.processes import join_processes
  - $from stainseg_monai.training.processes import leave_processes
  - $from stainseg_monai.training.starting import starting_from
bundle: $Bundle(@bundle_root)
initial: $Bundle.find(@init) if @init else None
device: $join_processes(@device_name)
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
{% include "training/parts/labelled_fields.yaml" %}
unlabelled: $tissue_patches(@unlabelled_dir, @mpp, @max_patches)
in_target_stain: >-
  $tissue_patches(@reference, @mpp, @max_patches) if @reference
  else [dict(field, restain_to=str(@bundle.reference_file)) for field in (@unlabelled + @fields.train)[::8]]
reference_stain: $Reference.open(@reference or @bundle.reference_file)
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
network: $starting_from(@network_def, @initial, @keep_stain, @imagenet).to(@device)
reverse_network: $starting_from(build_network(@architecture), @initial, False, @imagenet).to(@device)
discriminators: "$torch.nn.ModuleDict({name: PatchGAN(**@discriminator) for name in ('source', 'target')}).to(@device)"
generator_parameters: $[*@network.parameters(), *@reverse_network.parameters()]
optimizer: {_target_: stainseg_monai.training.Muon, params: "@generator_parameters", lr: "@learning_rate"}
discriminator_optimizer: $torch.optim.Adam(@discriminators.parameters(), @discriminator_learning_rate, (0.5, 0.999))
loss: {_target_: stainseg_monai.training.NucleiLoss}

train:
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: stainseg_monai.transforms.RandFieldCropd, size: "@crop_size", model_mpp: "$@bundle.settings['mpp']"}
      - {_target_: stainseg_monai.transforms.RandChromatind, prob: "@chromatin_prob"}
      - {_target_: stainseg_monai.transforms.RandStaind, strength: "@stain_strength"}
      - {_target_: stainseg_monai.transforms.RandGlassd}
      - {_target_: stainseg_monai.transforms.RandScannerd}
      - {_target_: stainseg_monai.transforms.NucleiTargetsd}
{% include "training/parts/labelled_dataset.yaml" %}
  source:
    _target_: stainseg_monai.training.CropDataset
    data: $mixed((@fields.train, 1), (@pseudo.labelled, 1), (@unlabelled, 2))
    transform:
      _target_: Compose
      transforms:
        - "%train::preprocessing::transforms::0"
        - {_target_: stainseg_monai.transforms.RandStaind, prob: 0.2, strength: 0.5}
        - {_target_: stainseg_monai.transforms.NucleiTargetsd}
    mpp: "@mpp"
    seed: $@seed + 1000
  target:
    _target_: stainseg_monai.training.CropDataset
    data: $mixed((@in_target_stain, 3), (@pseudo.restained, 1))
    transform:
      _target_: Compose
      transforms:
        - "%train::preprocessing::transforms::0"
        - {_target_: stainseg_monai.transforms.RandStaind, strength: 1.5, into: restyled}
        - {_target_: stainseg_monai.transforms.NucleiTargetsd}
    mpp: "@mpp"
    seed: $@seed + 2000
  dataloader:
    _target_: stainseg_monai.training.CropLoader
    datasets: {labelled: "@train::dataset", source: "@train::source", target: "@train::target"}
    batch_sizes: "@batch_sizes"
    num_workers: "@num_workers"
  inferer: {_target_: SimpleInferer}
  handlers:
    - _target_: stainseg_monai.training.Checkpoints
      output_dir: "@output_dir"
      identity: ["@train::dataset::data", "@unlabelled", "@architecture", "@init", "@reference", "@mpp", "@seed", "@learning_rate", "@steps_per_epoch"]
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      output_dir: "@output_dir"
      network: "@network"
      reference: "@reference_stain"
      architecture: "@architecture"
      started_from: "@initial"
    - {_target_: stainseg_monai.training.Monitor, output_dir: "@output_dir"}
  trainer:
    _target_: stainseg_monai.training.AdversarialTrainer
    device: "@device"
    max_epochs: "@epochs"
    epoch_length: "@steps_per_epoch"
    budget: "@budget"
    train_data_loader: "@train::dataloader"
    decay_from: 0.5
    to_target: "@network"
    to_source: "@reverse_network"
    discriminators: "@discriminators"
    generator_optimizer: "@optimizer"
    discriminator_optimizer: "@discriminator_optimizer"
    nuclei_loss: "@loss"
    weights: "@loss_weights"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"

{% include "training/parts/nuclei_validation.yaml" %}
    reference: "@reference_stain"

{% include "training/parts/lifecycle.yaml" %}
