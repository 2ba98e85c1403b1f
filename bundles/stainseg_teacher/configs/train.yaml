# Settings
bundle_root: .
dataset_dir: null          # a folder with images/ and labels/, a manifest, or a list of those
output_dir: trained_teacher  # becomes a bundle; the same command resumes a run in it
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
unlabelled_dir: null       # tiles or slides in the source stains
reference: null            # images in the target stain; if null, source patches that `guided` maps to this bundle's
max_patches: 600           # of each of those two, held in memory
keep_stain: false          # go on from init's restaining, or that of the generator named here, not from the identity
imagenet: null             # the names of ImageNet weights to start from
epochs: 24
steps_per_epoch: 250
batch_sizes: {labelled: 6, source: 2, target: 2}
loss_weights: {to_target: 2, to_source: 1, cycle: 15, nuclei: 20, restore: 60}
cycle_every: 1             # the steps between train the generator on the labelled crops alone, at a third of the cost
restore_every: 1           # one in this many of those steps also has the restoring loss
restyle_strength: 1.5      # how far a target crop's stain is disturbed for that loss
discriminator: {width: 24, layers: 2}
discriminator_learning_rate: 0.0005
crop_size: 128
learning_rate: 0.004
stain_strength: 1.0
chromatin_prob: 0.35
max_zoom: 1.3              # crops are enlarged or reduced by up to this factor
painting_prob: 0.0         # the share of crops that get a cluster of made-up nuclei
palette_prob: 0.0          # the share of crops that take the colours of an unlabelled patch
num_workers: 0
seed: 0
device_name: auto
architecture: {name: AttCycle, widths: [32, 64, 96], types: [epithelial, immune, stromal]}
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
  - $from stainseg_monai.training import tissue_patches
  - $from stainseg_monai.training import PatchGAN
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
unlabelled: $tissue_patches(@unlabelled_dir, @max_patches, @mpp, @default_mpp, test_images=@fields.test_images)
in_target_stain: >-
  $tissue_patches(@reference, @max_patches, @mpp, @default_mpp) if @reference
  else [dict(field, restain_to=str(@bundle.reference_file)) for field in (@unlabelled + @fields.train)[::8]]
palettes: $palettes_of(@unlabelled if @palette_prob else [])
network: $@start.network(@trained_architecture, @keep_stain, @imagenet).to(@device)
reverse_network: $@start.network(without_types(@trained_architecture), False, @imagenet).to(@device)
discriminators: "$torch.nn.ModuleDict({name: PatchGAN(**@discriminator) for name in ('source', 'target')}).to(@device)"
generator_parameters: $[*@network.parameters(), *@reverse_network.parameters()]
optimizer: {_target_: stainseg_monai.training.Muon, params: "@generator_parameters", lr: "@learning_rate"}
discriminator_optimizer: $torch.optim.Adam(@discriminators.parameters(), @discriminator_learning_rate, (0.5, 0.999))

train:
  preprocessing:
    _target_: Compose
    transforms:
      - {_target_: stainseg_monai.transforms.RandFieldCropd, size: "@crop_size", model_mpp: $@start.mpp, scale: "@max_zoom"}
      - {_target_: stainseg_monai.transforms.RandChromatind, prob: "@chromatin_prob"}
      - {_target_: stainseg_monai.transforms.RandNucleid, prob: "@painting_prob"}
      - {_target_: stainseg_monai.transforms.RandPaletted, palettes: "@palettes", prob: "@palette_prob"}
      - {_target_: stainseg_monai.transforms.RandStaind, strength: "@stain_strength"}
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
        - {_target_: stainseg_monai.transforms.RandPaletted, palettes: "@palettes", prob: "@palette_prob", into: restyled}
        - {_target_: stainseg_monai.transforms.RandStaind, keys: restyled, strength: "@restyle_strength"}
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
        keep_stain: "@keep_stain"
        imagenet: "@imagenet"
        batch_sizes: "@batch_sizes"
        loss_weights: "@loss_weights"
        cycle_every: "@cycle_every"
        restore_every: "@restore_every"
        restyle_strength: "@restyle_strength"
        discriminator: "@discriminator"
        discriminator_learning_rate: "@discriminator_learning_rate"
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
    cycle_every: "@cycle_every"
    restore_every: "@restore_every"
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
