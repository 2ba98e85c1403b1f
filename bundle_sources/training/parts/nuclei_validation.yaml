validate:
  preprocessing: {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: "$@bundle.settings['mpp']"}
  dataset:
    _target_: stainseg_monai.training.FieldDataset
    data: $@fields.validation
    transform: "@validate::preprocessing"
    mpp: "@mpp"
  inferer: {_target_: SimpleInferer}
  postprocessing: {_target_: stainseg_monai.transforms.DecodeNucleid, thresholds: "$@bundle.settings['thresholds']"}
  evaluator:
    _target_: stainseg_monai.training.FieldEvaluator
    device: "@device"
    dataset: "@validate::dataset"
    network: "@network"
    inferer: "@validate::inferer"
    postprocessing: "@validate::postprocessing"
