# The recipe of the shipped `fast` weights: an overlay on bundles/stainseg_fast/configs/train.yaml.
data_root: ../shared/data/nuclei
shares: {nuinsseg: 0.6, tnbc: 0.3, dsb2018: 0.1}
dataset_dir: $[@data_root + '/' + name for name in @shares]
chromatin_prob: 0
