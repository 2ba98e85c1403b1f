# Settings
bundle_root: .
dataset_dir: null     # a slide, a folder of them, or a CSV manifest of slides or bags
output_dir: out       # gets predictions.csv, and the cached features
mpp: null             # µm per pixel, for every image that has none in a manifest
default_mpp: null     # the same, but only for images whose file records none
normalizer: none      # any that `stainseg run` takes; the reference is the training centre's stain
device_name: auto
architecture: {name: MilModels}

imports:
  - $import stainseg_monai
  - $from stainseg_monai.bundle import Reference
  - $from stainseg_monai.bundle import open_bundle
  - $from stainseg_monai.bundle import pick_device
  - $from stainseg_monai.mil import list_bags
bundle: $open_bundle(@bundle_root)
device: $pick_device(@device_name)
network_def: {_target_: stainseg_monai.mil.build_classifiers, architecture: "@architecture"}
features:
  _target_: stainseg_monai.mil.BagFeatures
  patches: $@bundle.settings['patches']
  network: "@network_def"
  cache_dir: $str(@output_dir) + '/features'
  reference: $Reference.open(@bundle.reference_file)
  device: "@device"
  bundle_root: $@bundle.root
  weights_root: $@bundle.root
preprocessing: $@features.under(@normalizer)
dataset:
  _target_: Dataset
  data: $list_bags(str(@dataset_dir), @mpp, @default_mpp) if @dataset_dir else []
  transform: "@preprocessing"
inferer: {_target_: SimpleInferer}
postprocessing: {_target_: Activationsd, keys: pred, sigmoid: true}
evaluator:
  _target_: stainseg_monai.mil.BagPredictions
  bundle: "@bundle"
  bags: $@dataset.data
  features: "@preprocessing"
  output_dir: $str(@output_dir)
run:
  - "@bundle"
  - $@evaluator.run()
