# HDGAN without density pairing: an overlay on bundles/stain_hdgan.
paired: false
