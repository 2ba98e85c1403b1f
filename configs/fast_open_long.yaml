# The second stage of `fast`, on top of fast_open.yaml, with --init naming the first stage's bundle.
shares: {nuinsseg: 0.58, tnbc: 0.34, dsb2018: 0.08}
learning_rate: 0.003
seed: 1
chromatin_prob: 0.3
harsh_scanner_prob: 0.25
pseudo_share: 0.2
epochs: 100
retention: 0
