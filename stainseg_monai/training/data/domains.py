"""The two centres of an unpaired run, and crops of theirs that are paired by gradient density."""

import logging
from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np
from torch.utils.data import Dataset

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.io.sources import Source, files_of
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import SCANNER_GLASS
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.source_stain import SourceStain, Stain, UnlikeSourceError
from stainseg_monai.stain.tissue import is_tissue
from stainseg_monai.training.data.fields import Field, as_field, load_fields
from stainseg_monai.training.data.fingerprints import digest_of_fields
from stainseg_monai.training.data.splits import MIN_UNITS
from stainseg_monai.transforms.gradients import DENSITY_CLASSES, GradientDensity, density_class, edge_strength
from stainseg_monai.transforms.layout import to_channels

logger = logging.getLogger(__name__)

_EDGE_SHARE_OF_TISSUE = 0.4
_MIN_CROPS_IN_CLASS = 4
_STEPS_PER_SIDE = 4
_GLASS = SCANNER_GLASS / 255


def coarser_spacing(*centres: Sequence[Field]) -> float:
    """The finest spacing that both centres have detail for."""
    sizes = [[field["pixel_size"].mean for field in load_fields(patches[:16])] for patches in centres if patches]
    return round(max((float(np.median(centre)) for centre in sizes), default=0.5), 4)


class Domain:
    """One centre's patches at the network's spacing, and the density class of each crop that they offer.

    Args:
        name: what messages call the centre.
        data: its patches, as `tissue_patches` lists them.
        model_mpp: the generator's µm per pixel.
        crop_size: the side of a crop, in the generator's pixels.
        edge_threshold: the slope from which a pixel is an edge. By default the steepest 40% of this centre's tissue
            are, so that a softer scanner or a paler stain does not move the same tissue into another class.
        validation: the share of the patches to hold out, if there are three or more.
        one_stain: whether each image is first taken to the centre's typical stain, as it is when the generator runs.
    """

    def __init__(
        self,
        name: str | Path | None,
        data: Sequence[Field],
        model_mpp: float,
        crop_size: int,
        edge_threshold: float | None = None,
        validation: float = 0.0,
        one_stain: bool = False,
    ) -> None:
        self.name, self.data, self.model_mpp, self.crop_size = name, list(map(as_field, data)), model_mpp, crop_size
        self._edge_threshold, self._validation, self._one_stain = edge_threshold, validation, one_stain

    @property
    def stain(self) -> dict[str, Any] | None:
        """The stain that all the patches are taken to, as a bundle's metadata states it."""
        return self._source.stain.to_plain() if self._one_stain and self.data else None

    @property
    def glass(self) -> np.ndarray:
        """The usual RGB colour of the centre's glass."""
        return np.array(self._source.stain.glass)

    @cached_property
    def _samples(self) -> dict[Source, ColourSample]:
        """As in a run, the colours are those of the whole image, not of the patch."""
        samples = {}
        for source in dict.fromkeys(field["source"] for field in self.data):
            with source.open() as slide:
                samples[source] = ColourSample.of(slide)
        return samples

    @cached_property
    def _source(self) -> SourceStain:
        samples = [sample for sample in self._samples.values() if not sample.is_blank]
        if not samples:
            raise StainsegError(f"{self.name}: no image is in the colours of H&E; name H&E tiles or slides")
        return SourceStain(Stain.typical(samples))

    @cached_property
    def _loaded(self) -> list[Field]:
        if not self.data:
            raise StainsegError("no images to learn from; set source_dir and target_dir")
        loaded, left_out = [], []
        for source, fields in groupby(load_fields(self.data), key=lambda field: field["source"]):
            try:
                to_source = self._source.colour_map(self._samples[source], "") if self._one_stain else None
            except UnlikeSourceError:
                left_out.append(source.image)
                continue
            loaded += [{"image": self._prepared(field, to_source), "digest": field["digest"]} for field in fields]
        if left_out:
            logger.warning("Leaving out %d images unlike the rest in stain, such as %s", len(left_out), left_out[0])
        return loaded

    @property
    def digest(self) -> str:
        return digest_of_fields(self._loaded)

    @property
    def held_out(self) -> int:
        """How many of the patches, the first ones, validate and never train."""
        count = len(self.patches)
        return max(1, round(self._validation * count)) if self._validation and count >= MIN_UNITS else 0

    @cached_property
    def patches(self) -> list[np.ndarray]:
        patches = [field["image"] for field in self._loaded]
        if not (large := [patch for patch in patches if min(patch.shape[:2]) >= self.crop_size]):
            raise StainsegError(
                f"{self.name}: no image is {self.crop_size} pixels wide and high at {self.model_mpp:g} µm/px; "
                "give larger images, or lower crop_size with --config"
            )
        return large

    @cached_property
    def crops_by_class(self) -> list[np.ndarray]:
        """For each class, the training crops, as rows of (patch, top, left)."""
        return [crops[crops[:, 0] >= self.held_out] for crops in self._all_crops]

    @cached_property
    def validation_crops(self) -> list[np.ndarray]:
        """The same for the held-out patches. Where they lack a class, all their crops stand in for it."""
        if not self.held_out:
            return self.crops_by_class
        own = [crops[crops[:, 0] < self.held_out] for crops in self._all_crops]
        return [crops if len(crops) else np.concatenate(own) for crops in own]

    @cached_property
    def _all_crops(self) -> list[np.ndarray]:
        measure, side = GradientDensity(self._edge_threshold or self._own_threshold()), self.crop_size
        rows, stride = [], side // _STEPS_PER_SIDE
        for index, patch in enumerate(self.patches):
            classes = density_class(measure.of_windows(to_channels(patch), side, stride)).numpy()
            rows.append(np.stack([classes, np.full_like(classes, index), *stride * np.indices(classes.shape)], axis=-1))
        table = np.concatenate([block.reshape(-1, 4) for block in rows])
        return [table[table[:, 0] == kind, 1:] for kind in range(len(DENSITY_CLASSES))]

    def _prepared(self, field: Field, to_source: ColourMap | None) -> np.ndarray:
        rgb = to_source(field["image"]) if to_source else field["image"]
        return ModelGrid.over(field["pixel_size"], self.model_mpp).to_model(rgb)

    def _own_threshold(self) -> float:
        slopes = [edge_strength(to_channels(patch)).numpy()[is_tissue(patch)][::7] for patch in self.patches]
        return float(np.quantile(np.concatenate(slopes), 1 - _EDGE_SHARE_OF_TISSUE))


class DensityPairing:
    """Draws crops so that crop number `index` has the same density class at both centres.

    Args:
        source: the centre whose stain is to be changed.
        target: the centre whose stain is to be reached.
        paired: if false, each centre's crops are drawn whatever their class.
        seed: sets the order of crops.
    """

    def __init__(self, source: Domain, target: Domain, paired: bool = True, seed: int = 0) -> None:
        self.domains, self.paired, self.seed = {"source": source, "target": target}, paired, seed

    @cached_property
    def class_shares(self) -> np.ndarray | None:
        """The geometric mean of the centres' shares. A class that one lacks is left out: it has nothing to become."""
        counts = np.array([list(map(len, domain.crops_by_class)) for domain in self.domains.values()])
        for name, row in zip(self.domains, counts, strict=True):
            logger.info("Crops of the %s: %s", name, ", ".join(map("{} {}".format, row, DENSITY_CLASSES)))
        if not self.paired:
            return None
        is_common = (counts >= _MIN_CROPS_IN_CLASS).all(axis=0)
        if not is_common.any():
            logger.warning("The centres share no density class, so crops are not paired")
            return None
        for kind in np.flatnonzero(counts.any(axis=0) & ~is_common):
            logger.warning("One centre lacks %s crops, so neither's are used", DENSITY_CLASSES[kind])
        shares = np.sqrt((counts / counts.sum(axis=1, keepdims=True)).prod(axis=0)) * is_common
        return shares / shares.sum()

    def crop(self, side: str, index: int, for_validation: bool = False) -> np.ndarray:
        """H×W×3 uint8, turned and flipped but not resampled: its sharpness is part of the style."""
        domain, shares = self.domains[side], self.class_shares
        if shares is None:
            shares = np.array(list(map(len, domain.crops_by_class))) / sum(map(len, domain.crops_by_class))
        by_class = domain.validation_crops if for_validation else domain.crops_by_class
        places = by_class[np.random.default_rng([self.seed, index]).choice(len(shares), p=shares)]
        random = np.random.default_rng([self.seed, index, 1 + (side == "target")])
        patch, top, left = places[random.integers(len(places))]
        crop = domain.patches[patch][top : top + domain.crop_size, left : left + domain.crop_size]
        return np.rot90(crop, int(random.integers(4)))[:: random.choice([-1, 1])]


class PairedCrops(Dataset):
    """One side of an endless and repeatable stream of pairs of crops.

    Args:
        pairing: draws the pairs.
        side: `source` or `target`.
        thickness: both crops of a pair have their densities scaled alike by up to this factor, as if cut thicker or
            thinner. A few cases then stand for the darker and paler ones that the generator will meet.
    """

    def __init__(self, pairing: DensityPairing, side: str, thickness: float = 1.0) -> None:
        self.thickness = thickness
        self.pairing, self.side, self.data = pairing, side, pairing.domains[side].data

    @property
    def digest(self) -> str:
        return self.pairing.domains[self.side].digest

    @property
    def files(self) -> list[Path]:
        return files_of({field["source"] for field in self.data})

    @property
    def description(self) -> str:
        return " and ".join(f"{len(domain.data)} {side} patches" for side, domain in self.pairing.domains.items())

    def __len__(self) -> int:
        return len(self.data)

    def __getitem__(self, index: int) -> Field:
        scale = self.thickness ** np.random.default_rng([self.pairing.seed, index, 3]).uniform(-1, 1)
        return {"image": _GLASS * (to_channels(self.pairing.crop(self.side, index)) / _GLASS) ** float(scale)}
