# Settings
bundle_root: .
dataset_dir: null          # a CSV manifest of slides or bags, with their labels and centres
output_dir: trained_mil    # becomes a bundle, with the comparison in test/; the same command resumes a run in it
train_centre: null         # with two centres, the first
test_centre: null          # and the other
positive: null             # the positive label, if its name does not tell
normalizers: reinhard,macenko,vahadane   # any that `stainseg run` takes; `none` is always tested
mpp: null                  # for images whose file or manifest row gives none
minutes: null              # a limit on the time of training; computing features and testing come on top
cache_dir: $str(@output_dir) + '/training/features'
resnet: timm/resnet18.a1_in1k   # a name on the Hugging Face hub, or a .safetensors file
patch_mpp: null            # if null, the training centre's own, but no finer than 0.5
patch_px: 224
max_patches: 1000          # of each slide
epochs: 12
steps_per_epoch: 25
batch_size: 16
learning_rate: 0.0005
weight_decay: 0.05
seed: 0
device_name: auto
architecture: {{ architecture | flow }}
seconds_spent: 0           # on start-up, before this config was read

imports:
  - $import monai
  - $import stainseg_monai
  - $import torch
  - $from stainseg_monai.mil.features import centre_spacing
  - $from stainseg_monai.mil.features import centre_stain
  - $from stainseg_monai.core.bundle import Bundle
  - $from stainseg_monai.networks.precision import pick_device
bundle: $Bundle(@bundle_root)
device: $pick_device(@device_name)
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
bags:
  _target_: stainseg_monai.mil.bags.CentreSplit
  manifest: "@dataset_dir"
  train_centre: "@train_centre"
  test_centre: "@test_centre"
  positive: "@positive"
patches:
  weights: "@resnet"
  mpp: $@patch_mpp or centre_spacing(@bags.train, @mpp)
  side_px: "@patch_px"
  most: "@max_patches"
reference_stain: $centre_stain(@bags.train, @bundle.reference_file)
features:
  _target_: stainseg_monai.mil.features.BagFeatures
  patches: "@patches"
  cache_dir: "@cache_dir"
  reference: "@reference_stain"
  device: "@device"
  mpp: "@mpp"
raw_features: $@features.under('none')
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
network: $@network_def.to(@device)
optimizer: $torch.optim.AdamW(@network.parameters(), @learning_rate, weight_decay=@weight_decay, fused=True)

train:
  dataset:
    _target_: stainseg_monai.mil.trainer.BagDataset
    bags: $@bags.train
    features: "@raw_features"
    positive: $@bags.classes[1]
    seed: "@seed"
  dataloader:
    _target_: stainseg_monai.training.CropLoader
    datasets: {bags: "@train::dataset"}
    batch_sizes: {bags: "@batch_size"}
  inferer: {_target_: SimpleInferer}
  handlers:
    - _target_: stainseg_monai.training.Checkpoints
      output_dir: "@output_dir"
      identity: ["$[[bag.name, bag.label, [part.image.resolve() for part in bag.parts]] for bag in @bags.train]", "$@bags.classes", "@patches", "@mpp", "@seed", "@learning_rate", "@steps_per_epoch"]
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      output_dir: "@output_dir"
      network: "@network"
      reference: "@reference_stain"
      architecture: "@architecture"
      settings: {patches: "@patches", classes: "$@bags.classes"}
    - {_target_: stainseg_monai.training.Monitor, output_dir: "@output_dir"}
  trainer:
    _target_: stainseg_monai.mil.trainer.MilTrainer
    device: "@device"
    max_epochs: "@epochs"
    epoch_length: "@steps_per_epoch"
    budget: "@budget"
    train_data_loader: "@train::dataloader"
    network: "@network"
    optimizer: "@optimizer"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"

validate:
  dataset:
    _target_: stainseg_monai.mil.trainer.BagDataset
    bags: $@bags.validation
    features: "@raw_features"
    positive: $@bags.classes[1]
  evaluator: {_target_: stainseg_monai.mil.trainer.BagEvaluator, device: "@device", dataset: "@validate::dataset", network: "@network"}

study:
  _target_: stainseg_monai.mil.study.CentreStudy
  bags: "@bags"
  features: "@features"
  normalizers: "@normalizers"
  output_dir: "@output_dir"

initialize:
  - $monai.utils.set_determinism(@seed)
  - "@budget"
  - "@study"   # a misnamed normalizer is refused before training
run:
  - $@train::trainer.run()
  - $print(@study.run())
