{# The parts that the inference configs share. `fixed` holds the options that a bundle sets itself. #}
{% macro settings(fixed) %}
# Settings, as `stainseg run` takes them
bundle_root: .  # the folder above configs/
dataset_dir: null  # an image, a slide, a folder of them or a CSV manifest
output_dir: out
weights: model.pt  # a file in models/
{% for key, option in options.items() if key not in fixed %}
{{ "device_name" if key == "device" else key }}: {{ option.default | flow }}  # {{ option.help }}
{% endfor %}
architecture: {{ architecture_by_weights | flow }}
{%- endmacro %}

{% macro first_steps() %}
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
{%- endmacro %}

{% macro analysis(fixed) %}
steps:
  _target_: stainseg_monai.bundle.Steps
  network: "@network"
  preprocessing: "@preprocessing"
  inferer: "@inferer"
  postprocessing: "@postprocessing"

# `run` streams inputs of any size through those steps, and writes what `stainseg run` writes.
options:
  _target_: stainseg_monai.Options
{% for key in options if key not in fixed or fixed[key] %}
  {{ key }}: "{{ fixed.get(key, "$str(@device)" if key == "device" else "@" ~ key) }}"
{% endfor %}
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
{%- endmacro %}
