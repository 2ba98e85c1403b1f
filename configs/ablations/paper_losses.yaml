# For `train teacher` or `train student`: the paper's losses alone.
loss_weights: {to_target: 2, to_source: 1, cycle: 15, nuclei: 20, restore: 0}
