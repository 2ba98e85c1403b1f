device: $join_processes(@device_name)
start: {_target_: stainseg_monai.training.StartingModel, bundle: "@bundle", init: "@init", folder: "@folder"}
fields:
  _target_: stainseg_monai.training.LabelledFields
  sets: "@dataset_dir"
  validation: "@validation_share"
  test: "@test_share"
  shares: "@shares"
  mpp: "@mpp"
  default_mpp: "@default_mpp"
  classes: "@classes"
  as_in_format_1: $@folder.began_in_format_1
pseudo: {_target_: stainseg_monai.training.PseudoLabels, folder: "@pseudo_labels", test_images: $@fields.test_images}
reference_stain: $open_reference(@reference or @bundle.reference_file, @fields.train)
network_def: {_target_: stainseg_monai.networks.build_network, architecture: "@architecture"}
# What is trained: `architecture`, with the types that the labels and the starting model call for.
trained_architecture: $@start.architecture(@architecture, @train::dataset.classes, @types)
spec: $@start.spec(@trained_architecture, @network)
anchor: {_target_: stainseg_monai.training.Anchor, network: "@network", start: "@start", retention: "@retention"}
loss: {_target_: stainseg_monai.training.NucleiLoss}
type_loss: {_target_: stainseg_monai.training.TypeLoss}
