# Settings
bundle_root: .
dataset_dir: null     # a slide, a folder of them, or a CSV manifest of slides or bags
output_dir: out       # gets predictions.csv, and the cached features
mpp: null
normalizer: none      # any that `stainseg run` takes; the reference is the training centre's stain
device_name: auto
architecture: {name: MilModels}

imports:
  - $import stainseg_monai
  - $from stainseg_monai.mil.study import list_bags
  - $from stainseg_monai.core.bundle import Bundle
  - $from stainseg_monai.networks.precision import pick_device
  - $from stainseg_monai.stain.reference import Reference
bundle: $Bundle(str(@bundle_root))
device: $pick_device(@device_name)
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
features:
  _target_: stainseg_monai.mil.features.BagFeatures
  patches: $@bundle.settings['patches']
  cache_dir: $str(@output_dir) + '/features'
  reference: $Reference.open(@bundle.reference_file)
  device: "@device"
  mpp: "@mpp"
preprocessing: $@features.under(@normalizer)
dataset:
  _target_: Dataset
  data: $list_bags(str(@dataset_dir)) if @dataset_dir else []
  transform: "@preprocessing"
inferer: {_target_: SimpleInferer}
postprocessing: {_target_: Activationsd, keys: pred, sigmoid: true}
evaluator:
  _target_: stainseg_monai.mil.study.BagPredictions
  bundle: "@bundle"
  bags: $@dataset.data
  features: "@preprocessing"
  output_dir: $str(@output_dir)
run:
  - $@evaluator.run()
