validate:
  preprocessing: {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: $@spec.mpp, stride_px: $@spec.stride_px}
  dataset:
    _target_: stainseg_monai.training.FieldDataset
    data: $@fields.validation
    transform: "@validate::preprocessing"
    mpp: "@mpp"
    standardization: $@start.standardization
  inferer: {_target_: SimpleInferer}
  postprocessing: {_target_: stainseg_monai.transforms.DecodeNucleid, thresholds: $@spec.thresholds, channels: $@spec.channels}
  evaluator:
    _target_: stainseg_monai.training.FieldEvaluator
    device: "@device"
    dataset: "@validate::dataset"
    network: "@network"
    inferer: "@validate::inferer"
    postprocessing: "@validate::postprocessing"
    reference: "@reference_stain"
    start: "@start"
    training_fields: $@train::dataset.data
