    - _target_: stainseg_monai.training.BundleWriter
      bundle: "@bundle"
      folder: "@folder"
      network: "@network"
      reference: "@reference_stain"
      architecture: "@trained_architecture"
      start: "@start"
      name: "@model_name"
    - {_target_: stainseg_monai.training.Monitor, folder: "@folder"}
