# Settings
bundle_root: .
dataset_dir: null          # a folder with images/ and labels/, a manifest, or a list of those
output_dir: trained_fast  # becomes a bundle; the same command resumes a run in it
mpp: null                  # µm per pixel, for every image that has none in a manifest
default_mpp: null          # the same, but only for images whose file records none
minutes: null              # a limit on wall-clock time; the schedule shrinks to fit
model_name: null           # the trained model's name in reports; if null, `trained-` and the start of its checksum
init: null                 # start from a shipped model or a bundle's folder
retention: 10              # how strongly the weights are drawn back to init's, against forgetting; 0 is not at all, .inf freezes
keep_last: false           # keep the last weights, and not the best on validation
classes: null              # new names for the labels' classes, as in 1=immune,2=epithelial, or a file of them
types: null                # the types to learn; if null, init's, or the labels' classes if any is new to it
pseudo_labels: null        # a folder that `stainseg pseudolabel` wrote
pseudo_share: 0.6          # their part in training
validation_share: 0.1      # of the patients
test_share: 0.0
shares: null               # each set's part in training, by folder name; equal if null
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
architecture: {name: FastNet, widths: [32, 64, 96], types: [epithelial, immune, stromal]}
seconds_spent: 0           # on start-up, before this config was read

imports:
  - $import monai
  - $import stainseg_monai
  - $import torch
  - $from stainseg_monai.bundle import open_bundle
  - $from stainseg_monai.training import join_processes
  - $from stainseg_monai.training import leave_processes
  - $from stainseg_monai.training import mixed
  - $from stainseg_monai.training import open_reference
  - $from stainseg_monai.training import palettes_of
  - $from stainseg_monai.training import reference_digest
  - $from stainseg_monai.training import without_types
bundle: $open_bundle(@bundle_root)
folder: {_target_: stainseg_monai.training.RunFolder, path: "@output_dir"}
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
device: $join_processes(@device_name)
start: {_target_: stainseg_monai.training.StartingModel, bundle: "@bundle", init: "@init", folder: "@folder"}
fields:
  _target_: stainseg_monai.training.LabelledFields
  sets: "@dataset_dir"
  validation: "@validation_share"
  test: "@test_share"
  shares: "@shares"
  mpp: "@mpp"
  default_mpp: "@default_mpp"
  classes: "@classes"
  as_in_format_1: $@folder.began_in_format_1
pseudo: {_target_: stainseg_monai.training.PseudoLabels, folder: "@pseudo_labels", test_images: $@fields.test_images}
reference_stain: $open_reference(@reference or @bundle.reference_file, @fields.train)
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
# What is trained: `architecture`, with the types that the labels and the starting model call for.
trained_architecture: $@start.architecture(@architecture, @train::dataset.classes, @types)
spec: $@start.spec(@trained_architecture, @network)
anchor: {_target_: stainseg_monai.training.Anchor, network: "@network", start: "@start", retention: "@retention"}
loss: {_target_: stainseg_monai.training.NucleiLoss}
type_loss: {_target_: stainseg_monai.training.TypeLoss}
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
  dataset:
    _target_: stainseg_monai.training.CropDataset
    data: $mixed((@fields.train, 1 - @pseudo_share), (@pseudo.labelled, @pseudo_share))
    transform: "@train::preprocessing"
    mpp: "@mpp"
    standardization: $@start.standardization
    seed: "@seed"
  dataloader:
    _target_: stainseg_monai.training.CropLoader
    datasets: {labelled: "@train::dataset"}
    batch_sizes: {labelled: "@batch_size"}
    num_workers: "@num_workers"
  inferer: {_target_: SimpleInferer}
  handlers:
    - _target_: stainseg_monai.training.Checkpoints
      folder: "@folder"
      settings:
        retention: "@retention"
        keep_last: "@keep_last"
        types: "@types"
        steps_per_epoch: "@steps_per_epoch"
        crop_size: "@crop_size"
        learning_rate: "@learning_rate"
        stain_strength: "@stain_strength"
        chromatin_prob: "@chromatin_prob"
        max_zoom: "@max_zoom"
        painting_prob: "@painting_prob"
        palette_prob: "@palette_prob"
        seed: "@seed"
        batch_size: "@batch_size"
        harsh_scanner_prob: "@harsh_scanner_prob"
        init: $@start.identity
        reference: $reference_digest(@reference)
        architecture: $without_types(@architecture)
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      folder: "@folder"
      network: "@network"
      reference: "@reference_stain"
      architecture: "@trained_architecture"
      start: "@start"
      name: "@model_name"
    - {_target_: stainseg_monai.training.Monitor, folder: "@folder"}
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

validate:
  preprocessing: {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: $@spec.mpp, stride_px: $@spec.stride_px}
  dataset:
    _target_: stainseg_monai.training.FieldDataset
    data: $@fields.validation
    transform: "@validate::preprocessing"
    mpp: "@mpp"
    standardization: $@start.standardization
  inferer: {_target_: SimpleInferer}
  postprocessing: {_target_: stainseg_monai.transforms.DecodeNucleid, thresholds: $@spec.thresholds, channels: $@spec.channels}
  evaluator:
    _target_: stainseg_monai.training.FieldEvaluator
    device: "@device"
    dataset: "@validate::dataset"
    network: "@network"
    inferer: "@validate::inferer"
    postprocessing: "@validate::postprocessing"
    reference: "@reference_stain"
    start: "@start"
    training_fields: $@train::dataset.data

initialize:
  - "@budget"
run:
  - "@bundle"
  - $monai.utils.set_determinism(@seed)
  - $@train::trainer.run()
finalize:
  - $@train::trainer.print_verdict()
  - $leave_processes()
