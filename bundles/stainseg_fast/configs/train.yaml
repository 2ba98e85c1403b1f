# Settings
bundle_root: .
dataset_dir: null          # a folder with images/ and labels/, a manifest, or a list of those
output_dir: trained_fast   # becomes a bundle; the same command resumes a run in it
mpp: null                  # for images whose file or manifest row gives none
minutes: null              # a limit on wall-clock time; the schedule shrinks to fit
init: null                 # start from fast, fast-research or a bundle's folder
shares: null               # each set's part in training, by folder name; equal if null
epochs: 40
steps_per_epoch: 1000
batch_size: 8
crop_size: 128
learning_rate: 0.004
stain_strength: 1.0
num_workers: 0
seed: 0
device_name: auto
architecture: {name: FastNet, widths: [32, 64, 96]}

imports:
  - $import monai
  - $import stainseg_monai
  - $from stainseg_monai.io.bundle import Bundle
  - $from stainseg_monai.networks.loading import starting_from
  - $from stainseg_monai.networks.precision import pick_device
bundle: $Bundle(@bundle_root)
initial: $Bundle.find(@init) if @init else None
device: $pick_device(@device_name)
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes"}
fields: {_target_: stainseg_monai.training.LabelledFields, sets: "@dataset_dir", shares: "@shares"}
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
network: $starting_from(@network_def, @initial).to(@device)
optimizer: {_target_: stainseg_monai.training.Muon, params: $@network.parameters(), lr: "@learning_rate"}
loss: {_target_: stainseg_monai.training.NucleiLoss}

train:
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: stainseg_monai.transforms.RandFieldCropd, size: "@crop_size", model_mpp: "$@bundle.settings['mpp']"}
      - {_target_: stainseg_monai.transforms.RandStaind, strength: "@stain_strength"}
      - {_target_: stainseg_monai.transforms.RandGlassd}
      - {_target_: stainseg_monai.transforms.RandScannerd}
      - {_target_: stainseg_monai.transforms.NucleiTargetsd}
  dataset:
    _target_: stainseg_monai.training.CropDataset
    data: $@fields.train
    transform: "@train::preprocessing"
    mpp: "@mpp"
    seed: "@seed"
  dataloader:
    _target_: stainseg_monai.training.CropLoader
    dataset: "@train::dataset"
    batch_size: "@batch_size"
    num_workers: "@num_workers"
  inferer: {_target_: SimpleInferer}
  handlers:
    - _target_: stainseg_monai.training.Checkpoints
      output_dir: "@output_dir"
      identity: ["@train::dataset::data", "@architecture", "@init", "@mpp", "@seed", "@learning_rate", "@steps_per_epoch"]
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      output_dir: "@output_dir"
      network: "@network"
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

validate:
  preprocessing: {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: "$@bundle.settings['mpp']"}
  dataset:
    _target_: stainseg_monai.training.FieldDataset
    data: $@fields.validation
    transform: "@validate::preprocessing"
    mpp: "@mpp"
  inferer: {_target_: SimpleInferer}
  postprocessing: {_target_: stainseg_monai.transforms.DecodeNucleid, thresholds: "$@bundle.settings['thresholds']"}
  evaluator:
    _target_: stainseg_monai.training.NucleiEvaluator
    device: "@device"
    dataset: "@validate::dataset"
    network: "@network"
    inferer: "@validate::inferer"
    postprocessing: "@validate::postprocessing"

initialize:
  - $monai.utils.set_determinism(@seed)
  - "@budget"
run:
  - $@train::trainer.run()
