# The configs of the bundles in release 0.2.0. `stainseg upgrade` compares with them to find a user's edits.
# They are a record, so never change them.
slide_mil:
  inference:
    bundle_root: .
    dataset_dir: null
    output_dir: out
    mpp: null
    normalizer: none
    device_name: auto
    architecture: {name: MilModels}
    imports: [$import stainseg_monai, $from stainseg_monai.analysis.centre_study import list_bags, $from stainseg_monai.io.bundle import Bundle, $from stainseg_monai.networks.precision import pick_device, $from stainseg_monai.stain.reference import Reference]
    bundle: $Bundle(str(@bundle_root))
    device: $pick_device(@device_name)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    features: {_target_: stainseg_monai.analysis.bag_features.BagFeatures, patches: '$@bundle.settings[''patches'']', cache_dir: $str(@output_dir) + '/features', reference: $Reference.open(@bundle.reference_file), device: '@device', mpp: '@mpp'}
    preprocessing: $@features.under(@normalizer)
    dataset: {_target_: Dataset, data: '$list_bags(str(@dataset_dir)) if @dataset_dir else []', transform: '@preprocessing'}
    inferer: {_target_: SimpleInferer}
    postprocessing: {_target_: Activationsd, keys: pred, sigmoid: true}
    evaluator: {_target_: stainseg_monai.analysis.centre_study.BagPredictions, bundle: '@bundle', bags: $@dataset.data, features: '@preprocessing', output_dir: $str(@output_dir)}
    run: [$@evaluator.run()]
  train:
    bundle_root: .
    dataset_dir: null
    output_dir: trained_mil
    train_centre: null
    test_centre: null
    positive: null
    normalizers: reinhard,macenko,vahadane
    mpp: null
    minutes: null
    cache_dir: $str(@output_dir) + '/training/features'
    resnet: timm/resnet18.a1_in1k
    patch_mpp: null
    patch_px: 224
    max_patches: 1000
    epochs: 12
    steps_per_epoch: 25
    batch_size: 16
    learning_rate: 0.0005
    weight_decay: 0.05
    seed: 0
    device_name: auto
    architecture: {name: MilModels}
    seconds_spent: 0
    imports: [$import monai, $import stainseg_monai, $import torch, $from stainseg_monai.analysis.bag_features import centre_spacing, $from stainseg_monai.analysis.bag_features import centre_stain, $from stainseg_monai.io.bundle import Bundle, $from stainseg_monai.networks.precision import pick_device]
    bundle: $Bundle(@bundle_root)
    device: $pick_device(@device_name)
    budget: &id001 {_target_: stainseg_monai.training.Budget, minutes: '@minutes', seconds_spent: '@seconds_spent'}
    bags: {_target_: stainseg_monai.io.bags.CentreSplit, manifest: '@dataset_dir', train_centre: '@train_centre', test_centre: '@test_centre', positive: '@positive'}
    patches: {weights: '@resnet', mpp: '$@patch_mpp or centre_spacing(@bags.train, @mpp)', side_px: '@patch_px', most: '@max_patches'}
    reference_stain: $centre_stain(@bags.train, @bundle.reference_file)
    features: {_target_: stainseg_monai.analysis.bag_features.BagFeatures, patches: '@patches', cache_dir: '@cache_dir', reference: '@reference_stain', device: '@device', mpp: '@mpp'}
    raw_features: $@features.under('none')
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $@network_def.to(@device)
    optimizer: $torch.optim.AdamW(@network.parameters(), @learning_rate, weight_decay=@weight_decay, fused=True)
    train:
      dataset: {_target_: stainseg_monai.training.BagDataset, bags: $@bags.train, features: '@raw_features', positive: '$@bags.classes[1]', seed: '@seed'}
      dataloader:
        _target_: stainseg_monai.training.CropLoader
        datasets: {bags: '@train::dataset'}
        batch_sizes: {bags: '@batch_size'}
      inferer: {_target_: SimpleInferer}
      handlers:
      - _target_: stainseg_monai.training.Checkpoints
        output_dir: '@output_dir'
        identity: ['$[[bag.name, bag.label, [part.image.resolve() for part in bag.parts]] for bag in @bags.train]', $@bags.classes, '@patches', '@mpp', '@seed', '@learning_rate', '@steps_per_epoch']
      - _target_: stainseg_monai.training.BundleWriter
        bundle: '@bundle'
        output_dir: '@output_dir'
        network: '@network'
        reference: '@reference_stain'
        architecture: '@architecture'
        settings: {patches: '@patches', classes: $@bags.classes}
      - {_target_: stainseg_monai.training.Monitor, output_dir: '@output_dir'}
      trainer: {_target_: stainseg_monai.training.MilTrainer, device: '@device', max_epochs: '@epochs', epoch_length: '@steps_per_epoch', budget: '@budget', train_data_loader: '@train::dataloader', network: '@network', optimizer: '@optimizer', validator: '@validate::evaluator', train_handlers: '@train::handlers'}
    validate:
      dataset: {_target_: stainseg_monai.training.BagDataset, bags: $@bags.validation, features: '@raw_features', positive: '$@bags.classes[1]'}
      evaluator: {_target_: stainseg_monai.training.BagEvaluator, device: '@device', dataset: '@validate::dataset', network: '@network'}
    study: {_target_: stainseg_monai.analysis.centre_study.CentreStudy, bags: '@bags', features: '@features', normalizers: '@normalizers', output_dir: '@output_dir'}
    initialize: [$monai.utils.set_determinism(@seed), '@budget', '@study']
    run: ['$@train::trainer.run()', $print(@study.run())]
stain_hdgan:
  inference:
    bundle_root: .
    dataset_dir: null
    output_dir: out
    mpp: null
    model: fast
    outputs: null
    region: null
    quality: standard
    precision: auto
    tile_size: null
    scheduler: null
    device_name: auto
    architecture:
      name: ResidualUNet
      widths: [16, 24, 32]
      context_gain: 0.2
    imports: &id002 [$import stainseg_monai, $from stainseg_monai.analysis.batch import list_items, $from stainseg_monai.io.bundle import Bundle, $from stainseg_monai.networks.loading import load_network, $from stainseg_monai.networks.precision import pick_device]
    bundle: $Bundle(str(@bundle_root))
    device: $pick_device(@device_name)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $load_network(@bundle).to(@device)
    preprocessing: &id003
      _target_: Compose
      transforms:
      - {_target_: stainseg_monai.transforms.LoadTiled, mpp: '@mpp'}
      - {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: '$@bundle.settings[''mpp'']'}
    dataset: &id004 {_target_: Dataset, data: '$list_items(str(@dataset_dir)) if @dataset_dir else []', transform: '@preprocessing'}
    inferer: {_target_: SimpleInferer}
    postprocessing:
      _target_: Compose
      transforms:
      - {_target_: ScaleIntensityRanged, keys: pred, a_min: 0, a_max: 1, b_min: 0, b_max: 255, clip: true}
    analyzer: {_target_: stainseg_monai.analysis.analyzer.Analyzer, model: '@model', normalizer: '@bundle', device: '@device', tile_size: '@tile_size', quality: '@quality', precision: '@precision'}
    evaluator: &id005 {_target_: stainseg_monai.analysis.batch.Batch, analyzer: '@analyzer', items: $@dataset.data, output_dir: $str(@output_dir), mpp: '@mpp', outputs: '@outputs', region: '@region', scheduler: '@scheduler'}
    run: [$@evaluator.run()]
  train:
    bundle_root: .
    dataset_dir: null
    source_dir: $str(@dataset_dir) + '/source' if @dataset_dir else None
    target_dir: $str(@dataset_dir) + '/target' if @dataset_dir else None
    output_dir: trained_hdgan
    mpp: null
    model_mpp: null
    minutes: null
    max_patches: 600
    patch_microns: 128
    paired: true
    edge_threshold: null
    thickness: 1.5
    epochs: 20
    steps_per_epoch: 500
    batch_size: 4
    crop_size: 64
    averaged_window_px: 256
    loss_weights: {to_target: 1, to_source: 1, cycle: 15}
    learning_rate: 0.001
    discriminator_learning_rate: 0.001
    decay_from: 0.3
    architecture:
      name: ResidualUNet
      widths: [16, 24, 32]
      context_gain: 0.2
    discriminator: {width: 16, layers: 1, scales: 3, gradients: true}
    mixed_precision: true
    num_workers: 0
    seed: 0
    device_name: auto
    seconds_spent: 0
    imports: [$import monai, $import stainseg_monai, $import torch, $from stainseg_monai.io.bundle import Bundle, $from stainseg_monai.networks import build_network, $from stainseg_monai.networks.discriminator import GradientGuided, $from stainseg_monai.stain.reference import Reference, $from stainseg_monai.training.domains import coarser_spacing, $from stainseg_monai.training.fields import tissue_patches, $from stainseg_monai.training.processes import join_processes, $from stainseg_monai.training.processes import leave_processes]
    bundle: $Bundle(@bundle_root)
    device: $join_processes(@device_name)
    budget: *id001
    source_patches: $tissue_patches(@source_dir, @mpp, @max_patches, @patch_microns)
    target_patches: $tissue_patches(@target_dir, @mpp, @max_patches, @patch_microns)
    spacing: $@model_mpp or coarser_spacing(@source_patches, @target_patches)
    pairing:
      _target_: stainseg_monai.training.DensityPairing
      source: {_target_: stainseg_monai.training.Domain, name: '@source_dir', data: '@source_patches', model_mpp: '@spacing', crop_size: '@crop_size', edge_threshold: '@edge_threshold'}
      target: {_target_: stainseg_monai.training.Domain, name: '@target_dir', data: '@target_patches', model_mpp: '@spacing', crop_size: '@crop_size', edge_threshold: '@edge_threshold'}
      paired: '@paired'
      seed: '@seed'
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $@network_def.to(@device)
    reverse_network: $build_network(@architecture).to(@device)
    discriminators: '$torch.nn.ModuleDict({name: GradientGuided(**@discriminator) for name in (''source'', ''target'')}).to(@device)'
    optimizer: $torch.optim.Adam([*@network.parameters(), *@reverse_network.parameters()], @learning_rate, (0.5, 0.999), fused=True)
    discriminator_optimizer: $torch.optim.Adam(@discriminators.parameters(), @discriminator_learning_rate, (0.5, 0.999), fused=True)
    train:
      dataset: {_target_: stainseg_monai.training.PairedCrops, pairing: '@pairing', side: source, thickness: '@thickness'}
      target: {_target_: stainseg_monai.training.PairedCrops, pairing: '@pairing', side: target, thickness: '@thickness'}
      dataloader:
        _target_: stainseg_monai.training.CropLoader
        datasets: {source: '@train::dataset', target: '@train::target'}
        batch_sizes: {source: '@batch_size', target: '@batch_size'}
        num_workers: '@num_workers'
      inferer: {_target_: SimpleInferer}
      handlers:
      - _target_: stainseg_monai.training.Checkpoints
        output_dir: '@output_dir'
        identity: ['@source_patches', '@target_patches', '@architecture', '@discriminator', '@paired', '@spacing', '@crop_size', '@seed', '@learning_rate', '@steps_per_epoch']
      - _target_: stainseg_monai.training.BundleWriter
        bundle: '@bundle'
        output_dir: '@output_dir'
        network: '@network'
        reference: $Reference.open(@target_dir or @bundle.reference_file)
        architecture: '@architecture'
        settings: {mpp: '@spacing', averaged_window_px: '@averaged_window_px'}
      - {_target_: stainseg_monai.training.BundleWriter, bundle: '@bundle', output_dir: $str(@output_dir) + '/reverse', network: '@reverse_network', reference: $Reference.open(@source_dir or @bundle.reference_file), architecture: '@architecture', settings: '%train::handlers::1::settings'}
      - {_target_: stainseg_monai.training.Monitor, output_dir: '@output_dir'}
      trainer: {_target_: stainseg_monai.training.AdversarialTrainer, device: '@device', max_epochs: '@epochs', epoch_length: '@steps_per_epoch', budget: '@budget', train_data_loader: '@train::dataloader', decay_from: '@decay_from', mixed: '@mixed_precision', to_target: '@network', to_source: '@reverse_network', discriminators: '@discriminators', generator_optimizer: '@optimizer', discriminator_optimizer: '@discriminator_optimizer', weights: '@loss_weights', validator: '@validate::evaluator', train_handlers: '@train::handlers'}
    validate:
      evaluator:
        _target_: stainseg_monai.training.StyleEvaluator
        device: '@device'
        pairing: '@pairing'
        generators: {to_target: '@network', to_source: '@reverse_network'}
    initialize: [$monai.utils.set_determinism(@seed), '@budget']
    run: ['$@train::trainer.run()']
    finalize: [$leave_processes()]
stainseg_fast:
  evaluate: &id007
    bundle_root: .
    dataset_dir: labelled
    output_dir: out
    split: null
    mpp: null
    weights: model.pt
    device: auto
    imports: [$import pathlib, $from stainseg_monai import Analyzer, $from stainseg_monai.analysis.evaluation import score_model, $from stainseg_monai.io.bundle import Bundle]
    analyzer: $Analyzer(Bundle(str(@bundle_root), @weights), 'none', device=@device)
    scores: $score_model(@analyzer, str(@dataset_dir), @split, @mpp)
    run: [$print(@scores), $@scores.save(pathlib.Path(str(@output_dir)) / 'scores.csv')]
  inference:
    bundle_root: .
    dataset_dir: null
    output_dir: out
    mpp: null
    weights: model.pt
    normalizer: null
    reference: null
    outputs: null
    region: null
    quality: standard
    precision: auto
    tile_size: null
    scheduler: null
    device_name: auto
    architecture:
      name: FastNet
      widths: [32, 64, 96]
    imports: *id002
    bundle: $Bundle(str(@bundle_root), @weights)
    device: $pick_device(@device_name)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $load_network(@bundle).to(@device)
    preprocessing: *id003
    dataset: *id004
    inferer: {_target_: SimpleInferer}
    postprocessing: &id008
      _target_: Compose
      transforms:
      - &id006 {_target_: stainseg_monai.transforms.DecodeNucleid, thresholds: '$@bundle.settings[''thresholds'']'}
    analyzer: &id009 {_target_: stainseg_monai.analysis.analyzer.Analyzer, model: '@bundle', normalizer: '@normalizer', reference: '@reference', device: '@device', tile_size: '@tile_size', quality: '@quality', precision: '@precision'}
    evaluator: *id005
    run: [$@evaluator.run()]
  train:
    bundle_root: .
    dataset_dir: null
    output_dir: trained_fast
    mpp: null
    minutes: null
    init: null
    reference: null
    pseudo_labels: null
    pseudo_share: 0.6
    validation_share: 0.1
    test_share: 0.0
    shares: null
    epochs: 40
    steps_per_epoch: 1000
    batch_size: 8
    crop_size: 128
    learning_rate: 0.004
    stain_strength: 1.0
    chromatin_prob: 0.35
    harsh_scanner_prob: 0.0
    num_workers: 0
    seed: 0
    device_name: auto
    architecture:
      name: FastNet
      widths: [32, 64, 96]
    seconds_spent: 0
    imports: [$import monai, $import stainseg_monai, $from stainseg_monai.io.bundle import Bundle, $from stainseg_monai.stain.reference import Reference, $from stainseg_monai.training.fields import mixed, $from stainseg_monai.training.processes import join_processes, $from stainseg_monai.training.processes import leave_processes, $from stainseg_monai.training.starting import starting_from]
    bundle: $Bundle(@bundle_root)
    initial: $Bundle.find(@init) if @init else None
    device: $join_processes(@device_name)
    budget: *id001
    fields: &id011 {_target_: stainseg_monai.training.LabelledFields, sets: '@dataset_dir', validation: '@validation_share', test: '@test_share', shares: '@shares'}
    pseudo: {_target_: stainseg_monai.training.PseudoLabels, folder: '@pseudo_labels'}
    reference_stain: $Reference.open(@reference or @bundle.reference_file)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $starting_from(@network_def, @initial).to(@device)
    optimizer: {_target_: stainseg_monai.training.Muon, params: $@network.parameters(), lr: '@learning_rate'}
    loss: {_target_: stainseg_monai.training.NucleiLoss}
    train:
      preprocessing:
        _target_: Compose
        transforms:
        - &id012 {_target_: stainseg_monai.transforms.RandFieldCropd, size: '@crop_size', model_mpp: '$@bundle.settings[''mpp'']'}
        - {_target_: stainseg_monai.transforms.RandChromatind, prob: '@chromatin_prob'}
        - {_target_: stainseg_monai.transforms.RandStaind, strength: '@stain_strength'}
        - {_target_: stainseg_monai.transforms.RandHarshScannerd, prob: '@harsh_scanner_prob'}
        - {_target_: stainseg_monai.transforms.RandGlassd}
        - {_target_: stainseg_monai.transforms.RandScannerd}
        - {_target_: stainseg_monai.transforms.NucleiTargetsd}
      dataset: &id013 {_target_: stainseg_monai.training.CropDataset, data: '$mixed((@fields.train, 1 - @pseudo_share), (@pseudo.labelled, @pseudo_share))', transform: '@train::preprocessing', mpp: '@mpp', seed: '@seed'}
      dataloader:
        _target_: stainseg_monai.training.CropLoader
        datasets: {labelled: '@train::dataset'}
        batch_sizes: {labelled: '@batch_size'}
        num_workers: '@num_workers'
      inferer: {_target_: SimpleInferer}
      handlers:
      - _target_: stainseg_monai.training.Checkpoints
        output_dir: '@output_dir'
        identity: ['@train::dataset::data', '@architecture', '@init', '@reference', '@mpp', '@seed', '@learning_rate', '@steps_per_epoch']
      - &id014 {_target_: stainseg_monai.training.BundleWriter, bundle: '@bundle', output_dir: '@output_dir', network: '@network', reference: '@reference_stain', architecture: '@architecture', started_from: '@initial'}
      - {_target_: stainseg_monai.training.Monitor, output_dir: '@output_dir'}
      trainer: {_target_: stainseg_monai.training.SegmentationTrainer, device: '@device', max_epochs: '@epochs', epoch_length: '@steps_per_epoch', budget: '@budget', train_data_loader: '@train::dataloader', network: '@network', optimizer: '@optimizer', loss_function: '@loss', inferer: '@train::inferer', validator: '@validate::evaluator', train_handlers: '@train::handlers'}
    validate:
      preprocessing: {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: '$@bundle.settings[''mpp'']'}
      dataset: &id015 {_target_: stainseg_monai.training.FieldDataset, data: $@fields.validation, transform: '@validate::preprocessing', mpp: '@mpp'}
      inferer: {_target_: SimpleInferer}
      postprocessing: *id006
      evaluator: {_target_: stainseg_monai.training.FieldEvaluator, device: '@device', dataset: '@validate::dataset', network: '@network', inferer: '@validate::inferer', postprocessing: '@validate::postprocessing'}
    initialize: [$monai.utils.set_determinism(@seed), '@budget']
    run: ['$@train::trainer.run()']
    finalize: [$leave_processes()]
stainseg_student:
  evaluate: *id007
  inference:
    bundle_root: .
    dataset_dir: null
    output_dir: out
    mpp: null
    weights: model.pt
    normalizer: null
    reference: null
    outputs: null
    region: null
    quality: standard
    precision: auto
    tile_size: null
    scheduler: null
    device_name: auto
    architecture: &id010
      name: TransCycle
      widths: [32, 64, 96]
      window_px: 128
      width: 64
      layers: 2
      heads: 2
    imports: *id002
    bundle: $Bundle(str(@bundle_root), @weights)
    device: $pick_device(@device_name)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $load_network(@bundle).to(@device)
    preprocessing: *id003
    dataset: *id004
    inferer: {_target_: SimpleInferer}
    postprocessing: *id008
    analyzer: *id009
    evaluator: *id005
    run: [$@evaluator.run()]
  train:
    bundle_root: .
    dataset_dir: null
    output_dir: trained_student
    mpp: null
    minutes: null
    init: null
    unlabelled_dir: null
    reference: null
    max_patches: 600
    keep_stain: false
    imagenet: null
    pseudo_labels: null
    pseudo_share: 0.6
    validation_share: 0.1
    test_share: 0.0
    shares: null
    epochs: 24
    steps_per_epoch: 250
    batch_sizes: {labelled: 6, source: 2, target: 2}
    loss_weights: {to_target: 2, to_source: 1, cycle: 15, nuclei: 20, restore: 60}
    discriminator: {width: 24, layers: 2}
    discriminator_learning_rate: 0.0005
    crop_size: 128
    learning_rate: 0.004
    stain_strength: 1.0
    chromatin_prob: 0.35
    num_workers: 0
    seed: 0
    device_name: auto
    architecture: *id010
    seconds_spent: 0
    imports: &id016 [$import monai, $import stainseg_monai, $import torch, $from stainseg_monai.networks import build_network, $from stainseg_monai.networks.discriminator import PatchGAN, $from stainseg_monai.io.bundle import Bundle, $from stainseg_monai.stain.reference import Reference, $from stainseg_monai.training.fields import mixed, $from stainseg_monai.training.fields import tissue_patches, $from stainseg_monai.training.processes import join_processes, $from stainseg_monai.training.processes import leave_processes, $from stainseg_monai.training.starting import starting_from]
    bundle: $Bundle(@bundle_root)
    initial: $Bundle.find(@init) if @init else None
    device: $join_processes(@device_name)
    budget: *id001
    fields: *id011
    pseudo: {_target_: stainseg_monai.training.PseudoLabels, folder: '@pseudo_labels'}
    unlabelled: $tissue_patches(@unlabelled_dir, @mpp, @max_patches)
    in_target_stain: $tissue_patches(@reference, @mpp, @max_patches) if @reference else [dict(field, restain_to=str(@bundle.reference_file)) for field in (@unlabelled + @fields.train)[::8]]
    reference_stain: $Reference.open(@reference or @bundle.reference_file)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $starting_from(@network_def, @initial, @keep_stain, @imagenet).to(@device)
    reverse_network: $starting_from(build_network(@architecture), @initial, False, @imagenet).to(@device)
    discriminators: '$torch.nn.ModuleDict({name: PatchGAN(**@discriminator) for name in (''source'', ''target'')}).to(@device)'
    generator_parameters: $[*@network.parameters(), *@reverse_network.parameters()]
    optimizer: &id017 {_target_: stainseg_monai.training.Muon, params: '@generator_parameters', lr: '@learning_rate'}
    discriminator_optimizer: $torch.optim.Adam(@discriminators.parameters(), @discriminator_learning_rate, (0.5, 0.999))
    loss: {_target_: stainseg_monai.training.NucleiLoss}
    train: &id018
      preprocessing:
        _target_: Compose
        transforms:
        - *id012
        - {_target_: stainseg_monai.transforms.RandChromatind, prob: '@chromatin_prob'}
        - {_target_: stainseg_monai.transforms.RandStaind, strength: '@stain_strength'}
        - {_target_: stainseg_monai.transforms.RandGlassd}
        - {_target_: stainseg_monai.transforms.RandScannerd}
        - {_target_: stainseg_monai.transforms.NucleiTargetsd}
      dataset: *id013
      source:
        _target_: stainseg_monai.training.CropDataset
        data: $mixed((@fields.train, 1), (@pseudo.labelled, 1), (@unlabelled, 2))
        transform:
          _target_: Compose
          transforms:
          - '%train::preprocessing::transforms::0'
          - {_target_: stainseg_monai.transforms.RandStaind, prob: 0.2, strength: 0.5}
          - {_target_: stainseg_monai.transforms.NucleiTargetsd}
        mpp: '@mpp'
        seed: $@seed + 1000
      target:
        _target_: stainseg_monai.training.CropDataset
        data: $mixed((@in_target_stain, 3), (@pseudo.restained, 1))
        transform:
          _target_: Compose
          transforms:
          - '%train::preprocessing::transforms::0'
          - {_target_: stainseg_monai.transforms.RandStaind, strength: 1.5, into: restyled}
          - {_target_: stainseg_monai.transforms.NucleiTargetsd}
        mpp: '@mpp'
        seed: $@seed + 2000
      dataloader:
        _target_: stainseg_monai.training.CropLoader
        datasets: {labelled: '@train::dataset', source: '@train::source', target: '@train::target'}
        batch_sizes: '@batch_sizes'
        num_workers: '@num_workers'
      inferer: {_target_: SimpleInferer}
      handlers:
      - _target_: stainseg_monai.training.Checkpoints
        output_dir: '@output_dir'
        identity: ['@train::dataset::data', '@unlabelled', '@architecture', '@init', '@reference', '@mpp', '@seed', '@learning_rate', '@steps_per_epoch']
      - *id014
      - {_target_: stainseg_monai.training.Monitor, output_dir: '@output_dir'}
      trainer: {_target_: stainseg_monai.training.AdversarialTrainer, device: '@device', max_epochs: '@epochs', epoch_length: '@steps_per_epoch', budget: '@budget', train_data_loader: '@train::dataloader', decay_from: 0.5, to_target: '@network', to_source: '@reverse_network', discriminators: '@discriminators', generator_optimizer: '@optimizer', discriminator_optimizer: '@discriminator_optimizer', nuclei_loss: '@loss', weights: '@loss_weights', validator: '@validate::evaluator', train_handlers: '@train::handlers'}
    validate: &id019
      preprocessing: {_target_: stainseg_monai.transforms.ToModelGridd, model_mpp: '$@bundle.settings[''mpp'']'}
      dataset: *id015
      inferer: {_target_: SimpleInferer}
      postprocessing: *id006
      evaluator: {_target_: stainseg_monai.training.FieldEvaluator, device: '@device', dataset: '@validate::dataset', network: '@network', inferer: '@validate::inferer', postprocessing: '@validate::postprocessing', reference: '@reference_stain'}
    initialize: [$monai.utils.set_determinism(@seed), '@budget']
    run: ['$@train::trainer.run()']
    finalize: [$leave_processes()]
stainseg_teacher:
  evaluate: *id007
  inference:
    bundle_root: .
    dataset_dir: null
    output_dir: out
    mpp: null
    weights: model.pt
    normalizer: null
    reference: null
    outputs: null
    region: null
    quality: standard
    precision: auto
    tile_size: null
    scheduler: null
    device_name: auto
    architecture:
      name: AttCycle
      widths: [32, 64, 96]
    imports: *id002
    bundle: $Bundle(str(@bundle_root), @weights)
    device: $pick_device(@device_name)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $load_network(@bundle).to(@device)
    preprocessing: *id003
    dataset: *id004
    inferer: {_target_: SimpleInferer}
    postprocessing: *id008
    analyzer: *id009
    evaluator: *id005
    run: [$@evaluator.run()]
  train:
    bundle_root: .
    dataset_dir: null
    output_dir: trained_teacher
    mpp: null
    minutes: null
    init: null
    unlabelled_dir: null
    reference: null
    max_patches: 600
    keep_stain: false
    imagenet: null
    pseudo_labels: null
    pseudo_share: 0.6
    validation_share: 0.1
    test_share: 0.0
    shares: null
    epochs: 24
    steps_per_epoch: 250
    batch_sizes: {labelled: 6, source: 2, target: 2}
    loss_weights: {to_target: 2, to_source: 1, cycle: 15, nuclei: 20, restore: 60}
    discriminator: {width: 24, layers: 2}
    discriminator_learning_rate: 0.0005
    crop_size: 128
    learning_rate: 0.004
    stain_strength: 1.0
    chromatin_prob: 0.35
    num_workers: 0
    seed: 0
    device_name: auto
    architecture:
      name: AttCycle
      widths: [32, 64, 96]
    seconds_spent: 0
    imports: *id016
    bundle: $Bundle(@bundle_root)
    initial: $Bundle.find(@init) if @init else None
    device: $join_processes(@device_name)
    budget: *id001
    fields: *id011
    pseudo: {_target_: stainseg_monai.training.PseudoLabels, folder: '@pseudo_labels'}
    unlabelled: $tissue_patches(@unlabelled_dir, @mpp, @max_patches)
    in_target_stain: $tissue_patches(@reference, @mpp, @max_patches) if @reference else [dict(field, restain_to=str(@bundle.reference_file)) for field in (@unlabelled + @fields.train)[::8]]
    reference_stain: $Reference.open(@reference or @bundle.reference_file)
    network_def: {_target_: stainseg_monai.networks.build_network, architecture: '@architecture'}
    network: $starting_from(@network_def, @initial, @keep_stain, @imagenet).to(@device)
    reverse_network: $starting_from(build_network(@architecture), @initial, False, @imagenet).to(@device)
    discriminators: '$torch.nn.ModuleDict({name: PatchGAN(**@discriminator) for name in (''source'', ''target'')}).to(@device)'
    generator_parameters: $[*@network.parameters(), *@reverse_network.parameters()]
    optimizer: *id017
    discriminator_optimizer: $torch.optim.Adam(@discriminators.parameters(), @discriminator_learning_rate, (0.5, 0.999))
    loss: {_target_: stainseg_monai.training.NucleiLoss}
    train: *id018
    validate: *id019
    initialize: [$monai.utils.set_determinism(@seed), '@budget']
    run: ['$@train::trainer.run()']
    finalize: [$leave_processes()]
