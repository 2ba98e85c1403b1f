# Settings, as `stainseg run` takes them
bundle_root: .
dataset_dir: null     # an image, a slide, a folder of them or a CSV manifest
output_dir: out
mpp: null
weights: model.pt     # a file in models/
normalizer: null
reference: null
outputs: null
region: null
quality: standard
precision: auto
tile_size: null
scheduler: null
device_name: auto
architecture: {{ architecture | flow }}

imports:
  - $import stainseg_monai
  - $from stainseg_monai.cohort.batch import list_items
  - $from stainseg_monai.core.bundle import Bundle
  - $from stainseg_monai.networks.loading import load_network
  - $from stainseg_monai.networks.precision import pick_device
bundle: $Bundle(str(@bundle_root), @weights)
device: $pick_device(@device_name)

# The standard keys take one tile through the steps that the analyzer takes.
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
network: $load_network(@bundle).to(@device)
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: stainseg_monai.transforms.LoadTiled, mpp: "@mpp"}
    - {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: "$@bundle.settings['mpp']"}
dataset:
  _target_: Dataset
  data: $list_items(str(@dataset_dir)) if @dataset_dir else []
  transform: "@preprocessing"
inferer: {_target_: SimpleInferer}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: stainseg_monai.transforms.DecodeNucleid, thresholds: "$@bundle.settings['thresholds']"}

# `run` streams inputs of any size through the analyzer itself.
analyzer:
  _target_: stainseg_monai.analysis.analyzer.Analyzer
  model: "@bundle"
  normalizer: "@normalizer"
  reference: "@reference"
  device: "@device"
  tile_size: "@tile_size"
  quality: "@quality"
  precision: "@precision"
evaluator:
  _target_: stainseg_monai.cohort.batch.Batch
  analyzer: "@analyzer"
  items: $@dataset.data
  output_dir: $str(@output_dir)
  mpp: "@mpp"
  outputs: "@outputs"
  region: "@region"
  scheduler: "@scheduler"
run:
  - $@evaluator.run()
