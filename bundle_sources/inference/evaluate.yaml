# Settings, as `stainseg evaluate` takes them
bundle_root: .
dataset_dir: labelled   # a folder with images/ and labels/, or a CSV manifest
output_dir: out         # gets scores.csv
split: null             # the manifest's test rows, or all rows if it has none
mpp: null
weights: model.pt
device: auto

imports:
  - $import pathlib
  - $from stainseg_monai import Analyzer
  - $from stainseg_monai.workflows.evaluation import score_model
  - $from stainseg_monai.core.bundle import Bundle
analyzer: $Analyzer(Bundle(str(@bundle_root), @weights), 'none', device=@device)
scores: $score_model(@analyzer, str(@dataset_dir), @split, @mpp)
run:
  - $print(@scores)
  - $@scores.save(pathlib.Path(str(@output_dir)) / 'scores.csv')
