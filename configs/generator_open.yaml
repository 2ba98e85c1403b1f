# The recipe of the shipped teacher and student: an overlay on their train.yaml.
data_root: ../shared/data
shares: {nuinsseg: 0.6, tnbc: 0.3, dsb2018: 0.1}
dataset_dir: $[@data_root + '/nuclei/' + name for name in @shares]
unlabelled_dir: $[@data_root + '/stain/camelyon16/' + centre for centre in ('radboud', 'utrecht')]
mpp: 0.25
init: fast
learning_rate: 0.0015
chromatin_prob: 0
