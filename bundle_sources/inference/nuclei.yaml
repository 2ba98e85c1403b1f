{% import "inference/shared.yaml" as shared with context %}
{% set fixed = {"model": "@bundle"} %}
{{ shared.settings(fixed) }}
thresholds: {}  # any of the decoder's, in place of those in metadata.json

{{ shared.first_steps() }}
postprocessing:
  _target_: Compose
  transforms:
    - _target_: stainseg_monai.transforms.DecodeNucleid
      keys: pred
      thresholds: "${**@facts['thresholds'], **@thresholds}"
      channels: $@facts['channels']
{{ shared.analysis(fixed) }}
