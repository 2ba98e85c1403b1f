fields:
  _target_: stainseg_monai.training.LabelledFields
  sets: "@dataset_dir"
  validation: "@validation_share"
  test: "@test_share"
  shares: "@shares"
pseudo: {_target_: stainseg_monai.training.PseudoLabels, folder: "@pseudo_labels"}
