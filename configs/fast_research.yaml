# The recipe of the shipped `fast-research` weights: an overlay on bundles/stainseg_fast/configs/train.yaml.
data_root: ../shared/data/nuclei
shares: {monuseg: 0.47, consep: 0.18, nuinsseg: 0.22, tnbc: 0.1, dsb2018: 0.03}
dataset_dir: $[@data_root + '/' + name for name in @shares]
chromatin_prob: 0
