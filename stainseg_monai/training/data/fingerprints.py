"""Know images and other inputs by their content, whatever their files are called and wherever they lie."""

import hashlib
import json
from collections.abc import Iterable
from functools import lru_cache
from itertools import product
from pathlib import Path
from typing import Any

from stainseg_monai.core.geometry import Box
from stainseg_monai.core.ownership import checksum
from stainseg_monai.io.listing import list_images
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.io.sources import Source

_READ_WHOLE_BELOW = 17_000_000
_PROBES_PER_SIDE, _PROBE_PX = 12, 32


def digest_of(value: Any) -> str:
    """A short hash of plain data."""
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:32]


def digest_of_fields(fields: Iterable[dict[str, Any]]) -> str:
    """Changes with any pixel, label, pixel size or weight of these loaded fields, but not with their order."""
    return digest_of(sorted(f"{field['digest']} {field.get('weight', 1.0):.6g}" for field in fields))


def image_digest(slide: Slide) -> str:
    """A hash of the decoded pixels, so that a lossless copy in another format has the same one.

    A large slide is known by its size, its overview and a grid of small probes.
    """
    height, width = slide.bounds.shape
    digest, boxes = hashlib.sha256(f"{width}x{height}".encode()), [slide.bounds]
    if slide.bounds.area > _READ_WHOLE_BELOW:
        shares = [(step + 0.5) / _PROBES_PER_SIDE for step in range(_PROBES_PER_SIDE)]
        corners = [(int(across * width), int(down * height)) for across, down in product(shares, shares)]
        boxes = [Box(x, y, x + _PROBE_PX, y + _PROBE_PX).clip(slide.bounds) for x, y in corners]
        if (overview := slide.overview()) is not None:
            digest.update(overview.tobytes())
    for box in boxes:
        digest.update(slide.read(box).tobytes())
    return digest.hexdigest()[:32]


def source_digest(source: Source) -> str:
    """The `image_digest` of a source. It is worked out once for as long as the file is unchanged."""
    status = source.image.stat()
    return _stamped_digest(source.image.resolve(), source.scene or 0, status.st_size, status.st_ctime_ns)


@lru_cache(maxsize=100_000)
def _stamped_digest(image: Path, scene: int, *_: int) -> str:
    with open_slide(image, scene) as slide:
        return image_digest(slide)


def reference_digest(reference: str | Path | None) -> str | None:
    """Identifies what `--reference` names: a saved stain, or images."""
    if reference is None:
        return None
    if Path(reference).suffix.lower() == ".json":
        return checksum(Path(reference))
    return digest_of(sorted(source_digest(source) for source in list_images(reference)))
