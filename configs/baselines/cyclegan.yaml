# For `train teacher`: plain CycleGAN, with no skips and no nuclei branch. Use the result as --normalizer.
architecture: {name: AttCycle, decoders: [stain], skips: none}
loss_weights: {to_target: 1, to_source: 1, cycle: 10, restore: 0}
