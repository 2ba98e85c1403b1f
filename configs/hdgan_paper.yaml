# HDGAN at the paper's sizes, for a GPU: an overlay on bundles/stain_hdgan/configs/train.yaml.
model_mpp: 0.5
patch_microns: 320
crop_size: 512
averaged_window_px: 512
batch_size: 4
max_patches: 4000
architecture: {name: ResidualUNet, widths: [64, 128, 256, 512], blocks: 2}
discriminator: {width: 64, layers: 3, scales: 3, gradients: true}
loss_weights: {to_target: 1, to_source: 1, cycle: 10}
learning_rate: 0.0002
discriminator_learning_rate: 0.0002
epochs: 200
decay_from: 0.5
thickness: 1
