# HDGAN without gradient channels: an overlay on bundles/stain_hdgan.
discriminator::gradients: false
