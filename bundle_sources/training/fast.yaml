{% from "training/parts/macros.yaml" import checkpoints, imports %}
# Settings
{% include "training/parts/labelled_settings.yaml" %}
reference: null            # the stain that the trained bundle normalizes to; this bundle's if null
epochs: 40
steps_per_epoch: 1000
batch_size: 8
crop_size: 128
learning_rate: 0.004
stain_strength: 1.0
chromatin_prob: 0.35
max_zoom: 1.3              # crops are enlarged or reduced by up to this factor
painting_prob: 0.0         # the share of crops that get a cluster of made-up nuclei
palette_prob: 0.0          # the share of crops that take the colours of a model-labelled patch
harsh_scanner_prob: 0.0
num_workers: 0
seed: 0
device_name: auto
architecture: {{ architecture | flow }}
seconds_spent: 0           # on start-up, before this config was read

{{ imports("training.join_processes training.leave_processes training.mixed training.open_reference training.palettes_of training.reference_digest training.without_types").rstrip() }}
{% include "training/parts/labelled_fields.yaml" %}
palettes: $palettes_of(@pseudo.labelled if @palette_prob else [], @start.standardization)
network: $@start.network(@trained_architecture).to(@device)
optimizer: {_target_: stainseg_monai.training.Muon, params: $@network.parameters(), lr: "@learning_rate"}

train:
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: stainseg_monai.transforms.RandFieldCropd, size: "@crop_size", model_mpp: $@start.mpp, scale: "@max_zoom"}
      - {_target_: stainseg_monai.transforms.RandChromatind, prob: "@chromatin_prob"}
      - {_target_: stainseg_monai.transforms.RandNucleid, prob: "@painting_prob"}
      - {_target_: stainseg_monai.transforms.RandPaletted, palettes: "@palettes", prob: "@palette_prob"}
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
{{ checkpoints("retention keep_last types steps_per_epoch crop_size learning_rate stain_strength chromatin_prob max_zoom painting_prob palette_prob seed batch_size harsh_scanner_prob",
  {"init": "$@start.identity", "reference": "$reference_digest(@reference)", "architecture": "$without_types(@architecture)"}).rstrip() }}
{% include "training/parts/nuclei_handlers.yaml" %}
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
    type_loss: "@type_loss"
    anchor: "@anchor"
    keep_last: "@keep_last"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"

{% include "training/parts/nuclei_validation.yaml" %}

{% include "training/parts/lifecycle.yaml" %}
