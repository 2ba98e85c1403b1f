# Plain CycleGAN, as an overlay on bundles/stain_hdgan: no skips, one scale, no gradients, no pairing.
architecture: {name: ResidualUNet, widths: [16, 32], blocks: 2, skips: false}
discriminator: {width: 16, layers: 2, scales: 1, gradients: false}
paired: false
