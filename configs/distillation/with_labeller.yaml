# A fast network from random weights, taught by a labeller, from open data only. It is sized for a GPU, where the
# bank alone takes 14 GB. Paths start from --data.
types: [epithelial, immune, stromal]
thresholds: {foreground: 0.5, centre: 0.25, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}
standardization: hematoxylin_floor
sets:
  nuinsseg: {path: nuclei/nuinsseg}
  tnbc: {path: nuclei/tnbc}
  dsb2018: {path: nuclei/dsb2018}
  brca_m2c: {path: types/brca_m2c, classes: {1: immune, 2: epithelial, 3: stromal}}
  camelyon16: {path: stain/camelyon16, mpp: 0.25}
  midog21: {path: unlabelled/midog21/index.csv}
  midogpp: {path: unlabelled/midogpp/index.csv}
  brecahad: {path: unlabelled/brecahad/index.csv}
labeller:
  shares: {nuinsseg: 0.46, tnbc: 0.2, dsb2018: 0.04, brca_m2c: 0.3}
  seconds: 180
bank:
  shares: {nuinsseg: 0.15, tnbc: 0.07, dsb2018: 0.01, brca_m2c: 0.35, camelyon16: 0.13, midog21: 0.07, midogpp: 0.12, brecahad: 0.1}
  habits: [any, tnbc]
teaching:
  seconds: 200
