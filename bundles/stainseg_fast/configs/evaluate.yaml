# Settings, as `stainseg evaluate` takes them
bundle_root: .  # the folder above configs/
dataset_dir: labelled  # a folder with images/ and labels/, or a CSV manifest
output_dir: out  # gets scores.csv
split: null  # the manifest's test rows, or all rows if it has none
mpp: null
weights: model.pt
device: auto

imports:
  - $from stainseg_monai.bundle import open_bundle
  - $from stainseg_monai.bundle import write_scores
bundle: $open_bundle(@bundle_root, @weights)
analyzer: {_target_: stainseg_monai.Analyzer, model: "@bundle", normalizer: none, device: "@device"}
run:
  - "@bundle"
  - $write_scores(@analyzer, @dataset_dir, @output_dir, @split, @mpp)
