"""Group slides by the style of their stain."""

from dataclasses import dataclass

import numpy as np
from sklearn.mixture import GaussianMixture

from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.sampling import ColourSample

_COLOURS = ("red", "green", "blue")
FEATURES = (
    *(f"{stain}_{colour}" for stain in ("hematoxylin", "eosin") for colour in _COLOURS),
    *("hematoxylin_peak", "eosin_peak"),
    *(f"density_{statistic}_{colour}" for statistic in ("mean", "spread") for colour in _COLOURS),
)
# One unit is a difference that is just visible. The slides' own spread would blow up noise where all are alike.
_UNITS = np.array([0.05] * 6 + [0.4] * 2 + [0.15] * 6)
_AXES, _MAX_STYLES, _SLIDES_PER_STYLE = 3, 8, 2


def style_features(sample: ColourSample) -> np.ndarray:
    """The sparse-NMF stain matrix and optical-density statistics, in the order of `FEATURES`."""
    density = to_density(sample.stained, sample.glass)
    fit = METHODS["vahadane"].describe(density)
    return np.concatenate([fit["stains"].ravel(), fit["peaks"], density.mean(axis=0), density.std(axis=0)])


@dataclass(frozen=True)
class Styles:
    style: np.ndarray  # each slide's, from 1 for the commonest
    distance: np.ndarray  # each slide's from the middle of its style
    position: np.ndarray  # N×2, on the first principal axes
    bic: dict[int, float]  # by number of styles

    @property
    def suggested_reference(self) -> int:
        """The most typical slide of the commonest style, which the fewest slides have to move far to match."""
        return int(np.lexsort((self.distance, self.style))[0])

    @classmethod
    def cluster(cls, features: np.ndarray) -> "Styles":
        """A Gaussian mixture on the principal axes of N×F features, sized by BIC."""
        centred = (features - features.mean(axis=0)) / _UNITS
        points = centred @ np.linalg.eigh(centred.T @ centred)[1][:, : -_AXES - 1 : -1]
        if len(points) == 1:
            return cls(np.ones(1, int), np.zeros(1), points[:, :2], {})
        largest = min(_MAX_STYLES, len(points) // _SLIDES_PER_STYLE, len(np.unique(points.round(6), axis=0)))
        mixtures = {
            count: GaussianMixture(count, covariance_type="diag", reg_covar=0.25, n_init=5, random_state=0).fit(points)
            for count in range(1, largest + 1)
        }
        bic = {count: float(mixture.bic(points)) for count, mixture in mixtures.items()}
        best = mixtures[min(bic, key=bic.__getitem__)]
        component = best.predict(points)
        rank = np.argsort(np.argsort(-np.bincount(component), kind="stable"))
        return cls(rank[component] + 1, np.linalg.norm(points - best.means_[component], axis=1), points[:, :2], bic)
