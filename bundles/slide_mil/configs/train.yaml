# Settings
bundle_root: .
dataset_dir: null          # a CSV manifest of slides or bags, with their labels and centres
output_dir: trained_mil    # becomes a bundle, with the comparison in test/; the same command resumes a run in it
train_centre: null         # with two centres, the first
test_centre: null          # and the other
positive: null             # the positive label, if its name does not tell
normalizers: guided,reinhard,macenko,vahadane   # any that `stainseg run` takes; `none` is always tested
mpp: null                  # µm per pixel, for every image that has none in the manifest
default_mpp: null          # the same, but only for images whose file records none
model_name: null           # the trained model's name; if null, `trained-` and the start of its checksum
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
tuning_steps: 60           # for the extractors of TSML-MIL and IMIL, in each round
tuning_rounds: 3           # of IMIL
seed: 0
device_name: auto
architecture: {name: MilModels}
seconds_spent: 0           # on start-up, before this config was read

imports:
  - $import monai
  - $import stainseg_monai
  - $import torch
  - $from stainseg_monai.bundle import open_bundle
  - $from stainseg_monai.bundle import pick_device
  - $from stainseg_monai.mil import centre_spacing
  - $from stainseg_monai.mil import centre_stain
bundle: $open_bundle(@bundle_root)
folder: {_target_: stainseg_monai.training.RunFolder, path: "@output_dir"}
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
device: $pick_device(@device_name)
bags:
  _target_: stainseg_monai.mil.CentreSplit
  manifest: "@dataset_dir"
  train_centre: "@train_centre"
  test_centre: "@test_centre"
  positive: "@positive"
  mpp: "@mpp"
  default_mpp: "@default_mpp"
patches:
  weights: "@resnet"
  mpp: $@patch_mpp or centre_spacing(@bags.train)
  side_px: "@patch_px"
  most: "@max_patches"
reference_stain: $centre_stain(@bags.train, @bundle.reference_file)
features:
  _target_: stainseg_monai.mil.BagFeatures
  patches: "@patches"
  network: "@network_def"
  cache_dir: "@cache_dir"
  reference: "@reference_stain"
  device: "@device"
  bundle_root: $@folder.path
raw_features: $@features.under('none')
network_def: {_target_: stainseg_monai.mil.build_classifiers, architecture: "@architecture"}
network: $@network_def.to(@device)
optimizer: $torch.optim.AdamW(@network.parameters(), @learning_rate, weight_decay=@weight_decay, fused=True)

train:
  dataset:
    _target_: stainseg_monai.mil.BagDataset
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
      folder: "@folder"
      settings:
        steps_per_epoch: "@steps_per_epoch"
        batch_size: "@batch_size"
        learning_rate: "@learning_rate"
        weight_decay: "@weight_decay"
        tuning_steps: "@tuning_steps"
        tuning_rounds: "@tuning_rounds"
        architecture: "@architecture"
        seed: "@seed"
        patches: $@features.identity
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      folder: "@folder"
      name: "@model_name"
      files: $@features.stored_files
      network: "@network"
      reference: "@reference_stain"
      architecture: "@architecture"
      settings: {patches: $@features.stored_patches, classes: "$@bags.classes"}
    - {_target_: stainseg_monai.training.Monitor, folder: "@folder"}
  trainer:
    _target_: stainseg_monai.mil.MilTrainer
    device: "@device"
    max_epochs: "@epochs"
    epoch_length: "@steps_per_epoch"
    budget: "@budget"
    train_data_loader: "@train::dataloader"
    network: "@network"
    optimizer: "@optimizer"
    tuning:
      _target_: stainseg_monai.mil.ExtractorTuning
      bags: $@bags.train
      positive: $@bags.classes[1]
      features: "@raw_features"
      folder: "@folder"
      steps: "@tuning_steps"
      rounds: "@tuning_rounds"
      seed: "@seed"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"

validate:
  dataset:
    _target_: stainseg_monai.mil.BagDataset
    bags: $@bags.validation
    features: "@raw_features"
    positive: $@bags.classes[1]
  evaluator: {_target_: stainseg_monai.mil.BagEvaluator, device: "@device", dataset: "@validate::dataset", network: "@network"}

study:
  _target_: stainseg_monai.mil.CentreStudy
  bags: "@bags"
  features: "@features"
  normalizers: "@normalizers"
  folder: "@folder"

initialize:
  - "@budget"
run:
  - "@bundle"
  - $monai.utils.set_determinism(@seed)
  - "@study"   # a misnamed normalizer is refused before training
  - $@train::trainer.run()
  - $print(@study.run())
finalize:
  - $@train::trainer.print_verdict()
