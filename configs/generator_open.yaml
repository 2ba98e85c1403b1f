# The recipe of the shipped teacher and student, from open data only: an overlay on their train.yaml.
data_root: ../shared/data
shares: {nuinsseg: 0.4, tnbc: 0.6}
dataset_dir: $[@data_root + '/nuclei/' + name for name in @shares]
patch_counts:
  types/brca_m2c/index.csv: 120
  unlabelled/brecahad/index.csv: 25
  unlabelled/midogpp/index.csv: 50
  stain/camelyon16/radboud: 20
  stain/camelyon16/utrecht: 20
  stain/camelyon17: 17
unlabelled: $[patch for path, count in @patch_counts.items() for patch in tissue_patches(@data_root + '/' + path, count, 0.25)]
all_tissue: $@unlabelled + [dict(field, weight=1) for field in @fields.train[::10]]
in_target_stain: $[dict(field, restain_to=str(@bundle.reference_file)) for field in @all_tissue]
palettes: $palettes_of(@all_tissue)
mpp: 0.25
validation_share: 0.05
# All that comes from `init` is frozen, so the gates or the transformer, and the stain decoder, are what learns.
retention: .inf
keep_last: true
epochs: 1
steps_per_epoch: 2400
crop_size: 96
batch_sizes: {labelled: 1, source: 1, target: 4}
cycle_every: 25
learning_rate: 0.003
palette_prob: 0.8
restyle_strength: 0.9
chromatin_prob: 0
