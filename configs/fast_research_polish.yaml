# The second stage of `fast-research`, on top of fast_research.yaml, with --init naming the first stage's bundle.
learning_rate: 0.002
seed: 1
stain_strength: 0.6
retention: 0
