# For `train student`: ResNet-50 and twelve transformer layers from ImageNet, on the paper's schedule. Meant for a GPU.
architecture:
  name: TransCycle
  resnet50: true
  widths: [64, 128, 256, 384]
  convs: 2
  window_px: 256
  width: 768
  layers: 12
  heads: 12
  expansion: 4
  position_grid: 14
imagenet: {resnet: timm/resnet50.a1_in1k, vit: google/vit-base-patch16-224}
crop_size: 256
batch_sizes: {labelled: 8, source: 8, target: 16}
loss_weights: {to_target: 2, to_source: 1, cycle: 15, nuclei: 20, restore: 0}
cycle_every: 1
painting_prob: 0
palette_prob: 0
discriminator: {width: 64, layers: 3}
optimizer: $torch.optim.Adam(@generator_parameters, @learning_rate, (0.5, 0.999))
learning_rate: 0.0002
discriminator_learning_rate: 0.0002
epochs: 200
steps_per_epoch: 250
max_patches: 5000
num_workers: 4
init: null
