# For `train teacher`: skips, with no attention gates.
architecture: {name: AttCycle, skips: plain}
