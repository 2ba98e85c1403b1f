"""Fields: the items of the training datasets.

A field has an `image` path and its `mpp`, and may have a `label` path, a `box` of the image, a sampling `weight`,
the name of its `set`, a `part` ("train" or "validation"), a saved stain to `restain_to`, and the flag
`model_labelled`.
"""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from pathlib import Path
from typing import Any

import numpy as np
from monai.utils import ensure_tuple

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.stain.density import SCANNER_GLASS
from stainseg_monai.stain.patches import tissue_boxes
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.transforms import LoadTiled

Field = dict[str, Any]

PATCH_MICRONS = 128  # the paper's 256 pixels, at the networks' spacing
_VALIDATION_STRIP = 0.2


def tissue_patches(
    paths: str | Path | Sequence[str | Path] | None, mpp: float | None, count: int, microns: float = PATCH_MICRONS
) -> list[Field]:
    """Up to `count` patches with tissue, spread evenly over tiles and slides."""
    entries = list_images(ensure_tuple(paths or ()))
    entries = [entries[index] for index in np.random.default_rng(0).permutation(len(entries))]
    patches: list[Field] = []
    for position, entry in enumerate(entries):
        if len(patches) == count:
            break
        with open_slide(entry.image) as slide:
            pixel_size = slide.pixel_size(entry.mpp or mpp)
            on_tissue = tissue_boxes(slide, round(microns / pixel_size.mean))
            allowance = -(-(count - len(patches)) // (len(entries) - position))
            image = str(entry.image.resolve())
            patches += [
                {"image": image, "mpp": entry.mpp or mpp, "box": list(box)} for box in islice(on_tissue, allowance)
            ]
    if entries and not patches:
        raise StainsegError(f"{paths}: no tissue was found; name H&E tiles or slides")
    return patches


def mixed(*groups: tuple[Sequence[Field], float]) -> list[Field]:
    """Join (fields, share) pairs, scaling the weights so that each group is drawn with its share."""
    totals = [sum(field.get("weight", 1.0) for field in fields) for fields, _ in groups]
    return [
        {**field, "weight": share * field.get("weight", 1.0) / total}
        for (fields, share), total in zip(groups, totals, strict=True)
        for field in fields
    ]


def load_fields(items: Iterable[Field], mpp: float | None = None) -> Iterator[Field]:
    """Read pixels and labels, opening a file once for each run of items from it."""
    loader = LoadTiled(mpp)
    for image, group in groupby(items, key=lambda item: item["image"]):
        with open_slide(image) as slide:
            for item in group:
                field = loader.read(slide, item)
                if "restain_to" in item:
                    field["image"] = _in_stain(field["image"], Reference.open(item["restain_to"]))
                yield _keep_part(field)


def _in_stain(rgb: np.ndarray, reference: Reference) -> np.ndarray:
    """Normalized by Vahadane's method, and lit as a scanner would."""
    sample = ColourSample.of(open_slide(rgb))
    colour_map = reference.colour_map(sample, "vahadane")
    brighter = np.maximum(SCANNER_GLASS / np.maximum(sample.glass, 1), 1)
    return ((colour_map(rgb) if colour_map else rgb) * brighter).clip(0, 255).astype(np.uint8)


def _keep_part(field: Field) -> Field:
    """Cut a field where a fifth of its nuclei lie to the right; that strip validates and the rest trains."""
    if "part" not in field:
        return field
    nuclei_per_column = np.cumsum((field["label"] > 0).sum(axis=0) + 1e-3)
    cut = max(1, int(np.searchsorted(nuclei_per_column, (1 - _VALIDATION_STRIP) * nuclei_per_column[-1])))
    columns = slice(cut) if field["part"] == "train" else slice(cut, None)
    return {**field, **{key: np.ascontiguousarray(field[key][:, columns]) for key in ("image", "label")}}
