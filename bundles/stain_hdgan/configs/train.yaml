# Settings
bundle_root: .
dataset_dir: null          # a folder with source/ and target/, if those are not named apart
source_dir: $str(@dataset_dir) + '/source' if @dataset_dir else None   # tiles or slides in the stain to be changed
target_dir: $str(@dataset_dir) + '/target' if @dataset_dir else None   # and in the stain to reach
output_dir: trained_hdgan  # becomes a bundle, with the way back in reverse/; the same command resumes a run in it
mpp: null                  # µm per pixel, for every image that has none in a manifest
default_mpp: null          # the same, but only for images whose file records none
minutes: null              # a limit on wall-clock time; the schedule shrinks to fit
model_name: null           # the trained model's name in reports; if null, `trained-` and the start of its checksum
model_mpp: null            # the generator's spacing; if null, that of the coarser centre
validation_share: 0.15     # of each centre's patches
max_patches: 600           # of each centre, held in memory
patch_microns: 128
paired: true               # a source crop meets only target crops of its own density class
edge_threshold: null       # a slope, with white as 1; if null, each centre gets its own
thickness: 1.5             # augmentation: the most by which a pair's densities are scaled
epochs: 20
steps_per_epoch: 500
batch_size: 4
crop_size: 64
averaged_window_px: 0      # if not 0, the trained bundle runs on half-overlapping windows of this side
loss_weights: {to_target: 1, to_source: 1, cycle: 15}
learning_rate: 0.001
discriminator_learning_rate: 0.001
decay_from: 0.3
architecture: {name: ResidualUNet, widths: [8, 16], context_gain: 0.2, linear_skip: true}
discriminator: {width: 16, layers: 1, scales: 3, gradients: true}
mixed_precision: true
num_workers: 0
seed: 0
device_name: auto
seconds_spent: 0           # on start-up, before this config was read

imports:
  - $import monai
  - $import stainseg_monai
  - $import torch
  - $from stainseg_monai.bundle import open_bundle
  - $from stainseg_monai.training import GradientGuided
  - $from stainseg_monai.networks import build_network
  - $from stainseg_monai.training import coarser_spacing
  - $from stainseg_monai.training import join_processes
  - $from stainseg_monai.training import leave_processes
  - $from stainseg_monai.training import open_reference
  - $from stainseg_monai.training import tissue_patches
bundle: $open_bundle(@bundle_root)
folder: {_target_: stainseg_monai.training.RunFolder, path: "@output_dir"}
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
device: $join_processes(@device_name)
source_patches: $tissue_patches(@source_dir, @max_patches, @mpp, @default_mpp, @patch_microns)
target_patches: $tissue_patches(@target_dir, @max_patches, @mpp, @default_mpp, @patch_microns)
held_out_share: $0 if @folder.began_in_format_1 else @validation_share
# A run that a release before 0.4.0 began goes on with its own network, on the images as they were scanned.
is_older_run: $bool(@folder.bundle) and 'source_stain' not in @folder.bundle.settings
trained_architecture: $@folder.bundle.architecture if @is_older_run else @architecture
window_px: $@folder.bundle.spec.averaged_window_px if @is_older_run else @averaged_window_px
spacing: $@model_mpp or coarser_spacing(@source_patches, @target_patches)
pairing:
  _target_: stainseg_monai.training.DensityPairing
  source:
    _target_: stainseg_monai.training.Domain
    name: "@source_dir"
    data: "@source_patches"
    model_mpp: "@spacing"
    crop_size: "@crop_size"
    edge_threshold: "@edge_threshold"
    validation: "@held_out_share"
    one_stain: $not @is_older_run
  target:
    _target_: stainseg_monai.training.Domain
    name: "@target_dir"
    data: "@target_patches"
    model_mpp: "@spacing"
    crop_size: "@crop_size"
    edge_threshold: "@edge_threshold"
    validation: "@held_out_share"
    one_stain: $not @is_older_run
  paired: "@paired"
  seed: "@seed"
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@trained_architecture"}
network: $@network_def.to(@device)
reverse_network: $build_network(@trained_architecture).to(@device)
discriminators: "$torch.nn.ModuleDict({name: GradientGuided(**@discriminator) for name in ('source', 'target')}).to(@device)"
optimizer: $torch.optim.Adam([*@network.parameters(), *@reverse_network.parameters()], @learning_rate, (0.5, 0.999), fused=True)
discriminator_optimizer: $torch.optim.Adam(@discriminators.parameters(), @discriminator_learning_rate, (0.5, 0.999), fused=True)

train:
  dataset: {_target_: stainseg_monai.training.PairedCrops, pairing: "@pairing", side: source, thickness: "@thickness"}
  target: {_target_: stainseg_monai.training.PairedCrops, pairing: "@pairing", side: target, thickness: "@thickness"}
  dataloader:
    _target_: stainseg_monai.training.CropLoader
    datasets: {source: "@train::dataset", target: "@train::target"}
    batch_sizes: {source: "@batch_size", target: "@batch_size"}
    num_workers: "@num_workers"
  inferer: {_target_: SimpleInferer}
  handlers:
    - _target_: stainseg_monai.training.Checkpoints
      folder: "@folder"
      settings:
        spacing: "@spacing"
        validation_share: "@validation_share"
        paired: "@paired"
        edge_threshold: "@edge_threshold"
        thickness: "@thickness"
        steps_per_epoch: "@steps_per_epoch"
        batch_size: "@batch_size"
        crop_size: "@crop_size"
        loss_weights: "@loss_weights"
        learning_rate: "@learning_rate"
        discriminator_learning_rate: "@discriminator_learning_rate"
        decay_from: "@decay_from"
        discriminator: "@discriminator"
        seed: "@seed"
        architecture: "@trained_architecture"
        averaged_window_px: "@window_px"
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      folder: "@folder"
      name: "@model_name"
      network: "@network"
      reference: $open_reference(@target_dir or @bundle.reference_file, @target_patches)
      architecture: "@trained_architecture"
      settings: {mpp: "@spacing", averaged_window_px: "@window_px", source_stain: "$@pairing.domains['source'].stain"}
    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      folder: "@folder"
      subfolder: reverse
      name: $@model_name and str(@model_name) + '-reverse'
      network: "@reverse_network"
      reference: $open_reference(@source_dir or @bundle.reference_file, @source_patches)
      architecture: "@trained_architecture"
      settings: {mpp: "@spacing", averaged_window_px: "@window_px", source_stain: "$@pairing.domains['target'].stain"}
    - {_target_: stainseg_monai.training.Monitor, folder: "@folder"}
    - {_target_: stainseg_monai.training.ColourStart, pairing: "@pairing"}
  trainer:
    _target_: stainseg_monai.training.AdversarialTrainer
    device: "@device"
    max_epochs: "@epochs"
    epoch_length: "@steps_per_epoch"
    budget: "@budget"
    train_data_loader: "@train::dataloader"
    decay_from: "@decay_from"
    mixed: "@mixed_precision"
    to_target: "@network"
    to_source: "@reverse_network"
    discriminators: "@discriminators"
    generator_optimizer: "@optimizer"
    discriminator_optimizer: "@discriminator_optimizer"
    weights: "@loss_weights"
    validator: "@validate::evaluator"
    train_handlers: "@train::handlers"

validate:
  evaluator:
    _target_: stainseg_monai.training.StyleEvaluator
    device: "@device"
    pairing: "@pairing"
    generators: {to_target: "@network", to_source: "@reverse_network"}

initialize:
  - "@budget"
run:
  - "@bundle"
  - $monai.utils.set_determinism(@seed)
  - $@train::trainer.run()
finalize:
  - $@train::trainer.print_verdict()
  - $leave_processes()
