# What each shipped bundle is made of: the template of each config, and its own part of metadata.json.
common:
  schema: https://project-monai.github.io/schema/meta_schema_20240725.json
  monai_version: 1.6.2
  pytorch_version: 2.13.0
  numpy_version: 2.4.6
  task: Stain normalization and nuclei instance segmentation in H&E
  authors: The stainseg maintainers
  copyright: Code under Apache-2.0; each set of weights states its own licence under stainseg.weights.
  data_source: See the model card, docs/README.md.
  data_type: PNG, JPEG, TIFF, OME-TIFF and whole-slide formats
  image_classes: Brightfield RGB of H&E, scaled to 0-1
  label_classes: Instance ids, with 0 for background
  pred_classes: >-
    Logits of nucleus and of nucleus centre, the offset to the centre in units of 8 pixels, and then any logits of
    types and any restained image, as channel_def names them
  intended_use: Research. This is no approved medical device.
  network_data_format:
    inputs:
      image:
        type: image
        format: RGB
        modality: histopathology
        num_channels: 3
        spatial_shape: [16*n, 16*n]
        dtype: float32
        value_range: [0, 1]
        is_patch_data: true
        channel_def: {"0": red, "1": green, "2": blue}
    outputs:
      pred:
        type: image
        format: segmentation
        spatial_shape: [16*n, 16*n]
        dtype: float32
        value_range: []
        is_patch_data: true

bundles:
  stainseg_fast:
    configs: {inference: inference/nuclei.yaml, evaluate: inference/evaluate.yaml, train: training/fast.yaml}
    metadata:
      description: >-
        A compact U-Net that finds every nucleus in an H&E tile or whole slide, with a colour map that normalizes the
        stain.
      changelog:
        0.1.0: First release.
        0.2.0: New weights. Inference takes a region, a quality, a precision and a scheduler.
        0.3.0: New weights. Format 2, in which the standard keys run on each tile.
        0.4.0: Adds fast_lean.pt, the weights of a narrower network.

  stainseg_teacher:
    configs: &generator_configs
      {inference: inference/nuclei.yaml, evaluate: inference/evaluate.yaml, train: training/generator.yaml}
    metadata:
      description: >-
        3SGAN's teacher, AttCycle: an attention-gated U-Net that restains an H&E image and finds its nuclei in one pass.
      changelog: &generator_changelog
        0.1.0: First release.
        0.2.0: Inference takes a region, a quality, a precision and a scheduler.
        0.3.0: Format 2, in which the standard keys run on each tile.
        0.4.0: New weights, which give types and restain to the guided normalizer's stain.

  stainseg_student:
    configs: *generator_configs
    metadata:
      description: >-
        3SGAN's student, TransCycle: a U-Net with a transformer that restains an H&E image and finds its nuclei in one
        pass.
      changelog: *generator_changelog

  stain_hdgan:
    configs: {inference: inference/hdgan.yaml, train: training/hdgan.yaml}
    metadata:
      task: Stain transfer between two labs
      description: >-
        HDGAN's generator: a residual U-Net that turns one lab's H&E stain into another's, learnt without labels.
      changelog:
        0.2.0: First release.
        0.3.0: Format 2, in which the standard keys run on each tile.
        0.4.0: New weights. A colour map first takes the input to the stain that the generator learnt from.
      label_classes: "None: training is unpaired and unlabelled"
      pred_classes: The restained image

  slide_mil:
    configs: {inference: training/mil_inference.yaml, train: training/mil.yaml}
    metadata:
      task: Binary classification of H&E slides by multiple-instance learning
      description: >-
        MI-Net, MIL-RNN, Att-MIL and CLAM on ResNet-18 features, to measure what a stain normalizer does for a
        classifier at another centre.
      changelog: {0.2.0: First release., 0.3.0: Format 2.}
      data_source: "None: this bundle has no weights until it is trained."
      image_classes: A row of ResNet-18 features for each patch of a bag
      label_classes: One of two labels for each bag
      pred_classes: Each model's logit of the positive label
      network_data_format:
        inputs:
          image:
            type: tuples
            format: features
            modality: histopathology
            num_channels: 1
            spatial_shape: [512]
            dtype: float32
            value_range: []
            is_patch_data: false
            channel_def: {"0": a patch; a bag has any number of them}
        outputs:
          pred:
            type: tuples
            format: classification
            num_channels: 4
            spatial_shape: []
            dtype: float32
            value_range: []
            is_patch_data: false
            channel_def: {"0": MI-Net, "1": MIL-RNN, "2": Att-MIL, "3": CLAM}
      stainseg:
        architecture: {name: MilModels}
        patches: {weights: timm/resnet18.a1_in1k, mpp: 0.5, side_px: 224, most: 1000}
        classes: [negative, positive]
