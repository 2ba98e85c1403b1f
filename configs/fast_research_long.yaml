# The third stage of `fast-research`, on top of fast_research.yaml, with --init naming the second stage's bundle.
shares: {monuseg: 0.44, consep: 0.26, nuinsseg: 0.19, tnbc: 0.09, dsb2018: 0.02}
learning_rate: 0.003
seed: 2
stain_strength: 0.7
chromatin_prob: 0.15
epochs: 100
harsh_scanner_prob: 0.15
retention: 0
