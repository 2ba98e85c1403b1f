{% from "training/parts/macros.yaml" import checkpoints, imports %}
# Settings
{% include "training/parts/labelled_settings.yaml" %}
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
architecture: {{ architecture | flow }}
seconds_spent: 0           # on start-up, before this config was read

{{ imports("training.join_processes training.leave_processes training.mixed training.open_reference training.palettes_of training.reference_digest training.without_types training.tissue_patches training.PatchGAN").rstrip() }}
{% include "training/parts/labelled_fields.yaml" %}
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
{{ checkpoints("retention keep_last types steps_per_epoch crop_size learning_rate stain_strength chromatin_prob max_zoom painting_prob palette_prob seed keep_stain imagenet batch_sizes loss_weights cycle_every restore_every restyle_strength discriminator discriminator_learning_rate",
  {"init": "$@start.identity", "reference": "$reference_digest(@reference)", "architecture": "$without_types(@architecture)"}).rstrip() }}
{% include "training/parts/nuclei_handlers.yaml" %}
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

{% include "training/parts/nuclei_validation.yaml" %}

{% include "training/parts/lifecycle.yaml" %}
