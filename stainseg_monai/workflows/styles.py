"""`stainseg styles`: a table and a picture of a cohort's stain styles."""

import json
import logging
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps
from tqdm import tqdm

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import Guard, opens_with
from stainseg_monai.io.listing import distinct_names, each_scene, list_images
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.io.sources import files_of
from stainseg_monai.io.tables import table_bytes
from stainseg_monai.stain.patches import candidate_patches
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.styles import FEATURES, Styles, style_features
from stainseg_monai.stain.tissue import is_hematoxylin_or_eosin

logger = logging.getLogger(__name__)

_PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#555555", "#8c6d31")
_SWATCH, _SWATCHES, _PLOT, _MARGIN = 96, 6, 520, 30
_IS_OURS = opens_with(b"image,style,suggested_reference", b'{\n  "format": 1,\n  "styles"')


def survey_styles(inputs: Iterable[str | Path], output_dir: Path) -> tuple[int, Path]:
    """Write styles.csv, styles.png and styles.json; returns the number of styles and the suggested reference.

    The files name each slide without the folders above it, which may name a patient.
    """
    picture, table, record = (output_dir / f"styles.{suffix}" for suffix in ("png", "csv", "json"))
    sources = list(each_scene(list_images(inputs, leave_out=output_dir)))

    def is_legacy(file: Path) -> bool:
        return record.is_file() and _IS_OURS(record if file == picture else file)

    # An earlier picture of ours lies among the slides if the output folder is theirs.
    if Guard(is_legacy=is_legacy).wrote(picture):
        sources = [source for source in sources if source.image.resolve() != picture.resolve()]
    guard = Guard(files_of(sources), is_legacy)
    guard.check(picture, table, record)
    surveyed, features, swatches = [], [], []
    for source in tqdm(sources, unit="slide", disable=None):
        with source.open() as slide:
            if (sample := ColourSample.of(slide)).is_blank:
                logger.warning("%s: shows no H&E, so it is left out", source.image)
                continue
            surveyed.append(source)
            features.append(style_features(sample))
            swatches.append(_swatch(slide))
    if not surveyed:
        raise StainsegError("no input shows H&E; name images or slides with tissue")
    styles, names = Styles.cluster(np.array(features)), distinct_names(source.image for source in sources)
    count, reference = int(styles.style.max()), surveyed[styles.suggested_reference]
    rows = [
        [names[each.image], int(style), each is reference, *np.round([distance, *values], 4).tolist(), each.scene_name]
        for each, style, distance, values in zip(surveyed, styles.style, styles.distance, features, strict=True)
    ]
    with guard.replacing(picture) as scratch:
        _picture(styles, swatches).save(scratch)
    guard.write(table, table_bytes(["image", "style", "suggested_reference", "distance", *FEATURES, "scene"], rows))
    summary = {"format": 2, "styles": count, "suggested_reference": names[reference.image], "bic": styles.bic}
    guard.write(record, json.dumps(summary, indent=2).encode())
    return count, reference.image


def _swatch(slide: Slide) -> Image.Image:
    patches = [slide.read(box) for box in islice(candidate_patches(slide, 320), 8)] or [
        np.full((1, 1, 3), 255, np.uint8)
    ]
    fullest = max(patches, key=lambda patch: is_hematoxylin_or_eosin(patch[::8, ::8]).mean())
    return ImageOps.fit(Image.fromarray(fullest), (_SWATCH, _SWATCH))


def _picture(styles: Styles, swatches: list[Image.Image]) -> Image.Image:
    """The slides on their first two principal axes, beside the most typical ones of each style."""
    row_height, left = _SWATCH + 32, _PLOT + 2 * _MARGIN
    size = (
        left + _SWATCHES * (_SWATCH + 4) + _MARGIN,
        max(_PLOT + 20, int(styles.style.max()) * row_height) + 2 * _MARGIN,
    )
    picture = Image.new("RGB", size, "white")
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(15)
    draw.rectangle((_MARGIN, _MARGIN, _MARGIN + _PLOT, _MARGIN + _PLOT), outline="#bbbbbb")
    draw.text((_MARGIN, 8), "Slides on the two main axes of stain variation", "black", font)
    draw.text((_MARGIN, _MARGIN + _PLOT + 8), "Ringed: the suggested reference", "black", font)
    centred = styles.position - (styles.position.min(axis=0) + styles.position.max(axis=0)) / 2
    places = centred / max(np.abs(centred).max(), 1.0) * 0.46 * _PLOT + _MARGIN + _PLOT / 2
    for place, style in zip(places.tolist(), styles.style, strict=True):
        draw.circle(place, 5, _PALETTE[style - 1], "white")
    draw.circle(places[styles.suggested_reference].tolist(), 11, outline="black", width=2)
    for style in range(1, styles.style.max() + 1):
        members, top = np.flatnonzero(styles.style == style), _MARGIN + (style - 1) * row_height
        draw.text((left, top - 22), f"Style {style}: {len(members)} of {len(swatches)}", _PALETTE[style - 1], font)
        for column, member in enumerate(members[np.argsort(styles.distance[members])][:_SWATCHES]):
            picture.paste(swatches[member], (left + column * (_SWATCH + 4), top))
    return picture
