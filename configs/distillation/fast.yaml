# The recipe of the shipped `fast` weights, from open data only. Paths start from --data.
types: [epithelial, immune, stromal]
init: shipped:fast
init_share: 0.25
thresholds: {foreground: 0.4, centre: 0.2, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}
standardization: hematoxylin_floor
sets:
  nuinsseg: {path: nuclei/nuinsseg}
  tnbc: {path: nuclei/tnbc}
  dsb2018: {path: nuclei/dsb2018}
  brca_m2c: {path: types/brca_m2c, classes: {1: immune, 2: epithelial, 3: stromal}}
tuning:
  shares: {nuinsseg: 0.36, tnbc: 0.24, dsb2018: 0.03, brca_m2c: 0.37}
  seconds: 2580
  batch_size: 8
  learning_rate: 0.0015
  strength: 1.0
  type_weight: 0.3
