"""Flag the slides that stand out from their cohort. Medians are used, which the outliers themselves do not move."""

from typing import Any

import numpy as np

from stainseg_monai.stain.flags import FLAGS

ODD_STAIN, LITTLE_TISSUE, HIGH_DENSITY, LOW_DENSITY = "odd stain", "little tissue", "high density", "low density"
EXPLANATIONS = {
    **FLAGS,
    ODD_STAIN: "The tissue's colour is far from that of the other slides. Check its outlines in the report.",
    LITTLE_TISSUE: "It has at most a fifth of the cohort's median tissue area, so its measures are less certain.",
    HIGH_DENSITY: "It has far more nuclei per mm² than the others. Check the pixel size, and what tissue it shows.",
    LOW_DENSITY: "It has far fewer nuclei per mm² than the others. Check the pixel size, the focus and the tissue.",
}

_ODD_STAIN_TIMES_TYPICAL, _ODD_STAIN_AT_LEAST = 3, 10.0
_LITTLE_TISSUE_SHARE = 0.2
_DENSITY_SLIDES, _DENSITY_DEVIATIONS, _DENSITY_FACTOR = 5, 3, 2
_MAD_TO_DEVIATION = 1.4826


def flag_outliers(rows: list[dict[str, Any]]) -> None:
    """Add to each analysed row's `flags`, and give it its `stain_distance`."""
    _flag_stains([row for row in rows if row["tissue_colour_lab"]])
    typical_tissue = np.median([row["tissue_mm2"] for row in rows if row["tissue_mm2"]] or [0])
    for row in rows:
        if row["tissue_mm2"] <= _LITTLE_TISSUE_SHARE * typical_tissue:
            row["flags"].append(LITTLE_TISSUE)
    _flag_densities([row for row in rows if row["nuclei_per_mm2"] is not None])


def _flag_stains(rows: list[dict[str, Any]]) -> None:
    if len(rows) > 2:
        colours = np.array([row["tissue_colour_lab"] for row in rows])
        distances = np.linalg.norm(colours - np.median(colours, axis=0), axis=1)
        limit = max(_ODD_STAIN_AT_LEAST, _ODD_STAIN_TIMES_TYPICAL * np.median(distances))
        for row, distance in zip(rows, distances, strict=True):
            row["stain_distance"] = round(float(distance), 1)
            if distance > limit:
                row["flags"].append(ODD_STAIN)


def _flag_densities(rows: list[dict[str, Any]]) -> None:
    """On a logarithmic scale, since a wrong pixel size multiplies a density."""
    if len(rows) >= _DENSITY_SLIDES:
        offsets = np.log1p([row["nuclei_per_mm2"] for row in rows])
        offsets -= np.median(offsets)
        limit = max(np.log(_DENSITY_FACTOR), _DENSITY_DEVIATIONS * _MAD_TO_DEVIATION * np.median(np.abs(offsets)))
        for row, offset in zip(rows, offsets, strict=True):
            if abs(offset) > limit:
                row["flags"].append(HIGH_DENSITY if offset > 0 else LOW_DENSITY)
