  dataset:
    _target_: stainseg_monai.training.CropDataset
    data: $mixed((@fields.train, 1 - @pseudo_share), (@pseudo.labelled, @pseudo_share))
    transform: "@train::preprocessing"
    mpp: "@mpp"
    standardization: $@start.standardization
    seed: "@seed"
