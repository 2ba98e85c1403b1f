# For `train teacher`: no nuclei branch. Use the result as --normalizer.
architecture: {name: AttCycle, decoders: [stain]}
