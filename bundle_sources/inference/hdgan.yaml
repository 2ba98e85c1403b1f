{% import "inference/shared.yaml" as shared with context %}
{% set fixed = {"normalizer": "@bundle", "reference": none} %}
{{ shared.settings(fixed) }}

{{ shared.first_steps() }}
postprocessing:
  _target_: Compose
  transforms:
    - {_target_: ScaleIntensityRanged, keys: pred, a_min: 0, a_max: 1, b_min: 0, b_max: 255, clip: true}
{{ shared.analysis(fixed) }}
