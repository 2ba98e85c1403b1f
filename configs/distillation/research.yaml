# The recipe of the shipped `fast-research` weights, for non-commercial use only. Paths start from --data.
types: [epithelial, immune, stromal]
init: shipped:fast-research
init_share: 0.25
thresholds: {foreground: 0.4, centre: 0.2, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}
standardization: hematoxylin_floor
sets:
  monuseg: {path: nuclei/monuseg}
  consep: {path: nuclei/consep, classes: {2: immune, 3: epithelial, 4: stromal}}
  nuinsseg: {path: nuclei/nuinsseg}
  tnbc: {path: nuclei/tnbc}
  brca_m2c: {path: types/brca_m2c, classes: {1: immune, 2: epithelial, 3: stromal}}
  crchisto: {path: types/crchisto, classes: {1: epithelial, 2: immune, 3: stromal}}
  monusac: {path: types/monusac, classes: {1: epithelial, 2: immune, 3: immune, 4: immune}}
tuning:
  shares: {monuseg: 0.3, consep: 0.34, nuinsseg: 0.1, tnbc: 0.06, brca_m2c: 0.09, crchisto: 0.08, monusac: 0.03}
  seconds: 3600
  batch_size: 8
  learning_rate: 0.0015
  strength: 0.8
  type_weight: 0.3
