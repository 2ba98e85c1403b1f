# For `train teacher`: two decoders, with no skips.
architecture: {name: AttCycle, skips: none}
