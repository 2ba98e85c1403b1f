# The first of the two runs that made the shipped `fast-lean` weights, from open data. Paths start from --data.
types: [epithelial, immune, stromal]
init: shipped:fast
widths: [16, 48, 80]
thresholds: {foreground: 0.45, centre: 0.33, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}
standardization: hematoxylin_floor
sets:
  nuinsseg: {path: nuclei/nuinsseg}
  tnbc: {path: nuclei/tnbc}
  dsb2018: {path: nuclei/dsb2018}
  brca_m2c: {path: types/brca_m2c, classes: {1: immune, 2: epithelial, 3: stromal}, outlined_by: shipped:fast}
  brecahad: {path: unlabelled/brecahad/index.csv, labelled: false, outlined_by: shipped:fast}
  camelyon16: {path: stain/camelyon16, mpp: 0.25, labelled: false}
  midog21: {path: unlabelled/midog21/index.csv, labelled: false}
  midogpp: {path: unlabelled/midogpp/index.csv, labelled: false}
tuning:
  shares: {nuinsseg: 0.28, tnbc: 0.15, dsb2018: 0.02, brca_m2c: 0.37, brecahad: 0.04, camelyon16: 0.06, midog21: 0.03, midogpp: 0.05}
  teacher: shipped:fast
  seconds: 4320
  batch_size: 8
  learning_rate: 0.003
  strength: 1.0
  crowding: 0.1
  type_weight: 0.7
