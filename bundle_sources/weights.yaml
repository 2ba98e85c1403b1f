# The facts of each shipped set of weights. After a change, run `python -m bundle_sources.generate`.
#
# `name`, `licence` and `data` say where the weights come from. Every other key goes into the `stainseg` section of
# metadata.json, and may differ between two sets in one bundle. Types are an argument of the architecture, as in
# {name: FastNet, widths: [32, 64, 96], types: [epithelial, immune, stromal]}. The channels, `window_px`, `stride_px`
# and `halo_px` follow from the architecture; a `halo_px` stated here wins.
stainseg_fast:
  model.pt:
    name: fast
    licence: CC BY 4.0
    data: NuInsSeg, TNBC, DSB 2018, BRCA-M2C, CAMELYON16
    architecture: {name: FastNet, widths: [32, 64, 96], types: [epithelial, immune, stromal]}
    mpp: 0.5
    standardization: hematoxylin_floor
    thresholds: {foreground: 0.4, centre: 0.2, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}
  fast_lean.pt:  # MONAI Label's stock app loads the file with the shortest name, which must be model.pt
    name: fast-lean
    licence: CC BY 4.0
    data: NuInsSeg, TNBC, DSB 2018, BRCA-M2C, CAMELYON16, BreCaHAD, MIDOG
    architecture: {name: FastNet, widths: [16, 48, 80], types: [epithelial, immune, stromal]}
    mpp: 0.5
    standardization: hematoxylin_floor
    thresholds: {foreground: 0.45, centre: 0.33, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}
  research.pt:
    name: fast-research
    licence: CC BY-NC-SA 4.0 (non-commercial use only)
    data: NuInsSeg, TNBC, DSB 2018, BRCA-M2C, MoNuSeg, CoNSeP, CRCHisto, MoNuSAC
    architecture: {name: FastNet, widths: [32, 64, 96], types: [epithelial, immune, stromal]}
    mpp: 0.5
    standardization: hematoxylin_floor
    thresholds: {foreground: 0.4, centre: 0.2, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}

stainseg_teacher:
  model.pt:
    name: teacher
    licence: CC BY 4.0
    data: NuInsSeg, TNBC, DSB 2018, BRCA-M2C, CAMELYON16, CAMELYON17, BreCaHAD, MIDOG++
    architecture: {name: AttCycle, widths: [32, 64, 96], types: [epithelial, immune, stromal]}
    mpp: 0.5
    thresholds: {foreground: 0.4, centre: 0.2, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}

stainseg_student:
  model.pt:
    name: student
    licence: CC BY 4.0
    data: NuInsSeg, TNBC, DSB 2018, BRCA-M2C, CAMELYON16, CAMELYON17, BreCaHAD, MIDOG++
    architecture: {name: TransCycle, widths: [32, 64, 96], window_px: 128, width: 64, layers: 2, heads: 2, types: [epithelial, immune, stromal]}
    mpp: 0.5
    thresholds: {foreground: 0.4, centre: 0.2, seed_radius_px: 3, reach_px: 6.0, min_area_um2: 4.0}

stain_hdgan:
  model.pt:
    name: hdgan
    licence: CC0 1.0
    data: CAMELYON16, Radboud to Utrecht
    architecture: {name: ResidualUNet, widths: [8, 16], context_gain: 0.2, linear_skip: true}
    mpp: 0.25
    source_stain: {density: [0.5402, 0.8779, 0.5796], glass: [250.5, 245.0, 244.0], hue_spread: 0.0456}
