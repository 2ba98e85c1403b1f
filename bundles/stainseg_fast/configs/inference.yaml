# Settings, as `stainseg run` takes them
bundle_root: .  # the folder above configs/
dataset_dir: null  # an image, a slide, a folder of them or a CSV manifest
output_dir: out
weights: model.pt  # a file in models/
normalizer: null  # guided (the default), macenko, vahadane, reinhard, none, a .cube file, hdgan, or a bundle that restains.
reference: null  # an image, slide or folder whose stain to match; by default the model's.
device_name: auto  # auto, cpu, cuda, or a numbered CUDA device.
tile_size: null  # the side of a tile in pixels; it affects speed and memory only.
precision: auto  # auto for the fastest number format, or f32.
workers: null  # how many tiles to work on at once; by default one for each processor core, as far as memory allows.
quality: standard  # standard, or high for test-time augmentation, which is a little more accurate and about four times as slow.
mpp: null  # µm per pixel, in place of what the files record.
default_mpp: null  # µm per pixel, only for files that record none.
outputs: null  # any of normalized,geojson,table,regions,report (the default) and parquet,anndata,asap,labels,nifti,cube,tissue,dicom.
region: null  # a QuPath, ASAP or ImageScope annotation, or a mask; only the nuclei within it count.
scheduler: null  # the address of a Dask scheduler, whose workers then share the inputs.
architecture: {name: FastNet, widths: '${''fast_lean.pt'': [16, 48, 80]}.get(@weights, [32, 64, 96])', types: [epithelial, immune, stromal]}
thresholds: {}  # any of the decoder's, in place of those in metadata.json

imports:
  - $from stainseg_monai.bundle import list_inputs
  - $from stainseg_monai.bundle import load_weights
  - $from stainseg_monai.bundle import open_bundle
  - $from stainseg_monai.bundle import pick_device
bundle: $open_bundle(@bundle_root, @weights)
facts: $@bundle.facts  # from metadata.json
device: $pick_device(@device_name)

# These steps run on each tile of `run`, and also take one image by itself.
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
network: $load_weights(@network_def, @bundle).to(@device)
preprocessing:
  _target_: Compose
  transforms:
    - {_target_: stainseg_monai.transforms.LoadImageRGBd, keys: image, mpp: "@mpp", default_mpp: "@default_mpp"}
    - _target_: stainseg_monai.transforms.ToModelGridd
      keys: image
      model_mpp: $@facts['mpp']
      mpp: $@mpp or @default_mpp
      stride_px: $@facts['stride_px']
      standardization: $@facts['standardization']
inferer: {_target_: SimpleInferer}
postprocessing:
  _target_: Compose
  transforms:
    - _target_: stainseg_monai.transforms.DecodeNucleid
      keys: pred
      thresholds: "${**@facts['thresholds'], **@thresholds}"
      channels: $@facts['channels']
steps:
  _target_: stainseg_monai.bundle.Steps
  network: "@network"
  preprocessing: "@preprocessing"
  inferer: "@inferer"
  postprocessing: "@postprocessing"

# `run` streams inputs of any size through those steps, and writes what `stainseg run` writes.
options:
  _target_: stainseg_monai.Options
  model: "@bundle"
  normalizer: "@normalizer"
  reference: "@reference"
  device: "$str(@device)"
  tile_size: "@tile_size"
  precision: "@precision"
  workers: "@workers"
  quality: "@quality"
  mpp: "@mpp"
  default_mpp: "@default_mpp"
  outputs: "@outputs"
  region: "@region"
  scheduler: "@scheduler"
analyzer: $@steps.analyzer(@bundle, @options)
dataset:
  _target_: Dataset
  data: $list_inputs(@dataset_dir, @output_dir)
  transform: "@preprocessing"
evaluator:
  _target_: stainseg_monai.bundle.SlideEvaluator
  analyzer: "@analyzer"
  dataset: "@dataset"
  output_dir: "@output_dir"
run:
  - "@bundle"
  - $@evaluator.run()
