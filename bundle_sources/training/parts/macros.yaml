{# A run is resumed only if the top-level settings in `names`, and the entries in `others`, are unchanged. #}
{% macro checkpoints(names, others) %}
    - _target_: stainseg_monai.training.Checkpoints
      folder: "@folder"
      settings:
{% for name in names.split() %}
        {{ name }}: "@{{ name }}"
{% endfor %}
{% for name, value in others.items() %}
        {{ name }}: {{ value }}
{% endfor %}
{% endmacro %}

{% macro imports(names) %}
imports:
  - $import monai
  - $import stainseg_monai
  - $import torch
  - $from stainseg_monai.bundle import open_bundle
{% for name in names.split() %}
  - $from stainseg_monai.{{ name.rpartition(".")[0] }} import {{ name.rpartition(".")[2] }}
{% endfor %}
bundle: $open_bundle(@bundle_root)
folder: {_target_: stainseg_monai.training.RunFolder, path: "@output_dir"}
budget: {_target_: stainseg_monai.training.Budget, minutes: "@minutes", seconds_spent: "@seconds_spent"}
{% endmacro %}
