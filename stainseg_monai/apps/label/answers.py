"""The files that clients get. MONAI Label's own writers escape nothing, and change colours at each start."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from xml.sax.saxutils import quoteattr

import numpy as np
import orjson
import tifffile
from PIL import Image

from stainseg_monai.analysis.outputs.image_sinks import write_nifti
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.nuclei.asap import ASAP_START, asap_annotations, asap_end
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.types import class_colours

MASK_FORMATS = (".tif", ".png", ".nii.gz")


def asap_xml(nuclei: Nuclei, types: Sequence[str], model: str, description: str, box: Box) -> bytes:
    """QuPath's extension takes each annotation's name as its class."""
    header = {"Name": "stainseg", "Description": description, "Model": model}
    header |= dict(zip("XYWH", map(str, (box.left, box.top, box.width, box.height)), strict=True))
    opening = f"<Annotations {' '.join(f'{key}={quoteattr(value)}' for key, value in header.items())}>\n"
    colours = class_colours(types)
    return ASAP_START + opening.encode() + asap_annotations(nuclei, colours) + asap_end(colours)


def dsa_json(nuclei: Nuclei, types: Sequence[str], model: str, description: str, box: Box) -> bytes:
    """An annotation for the Digital Slide Archive, whose points have a z."""
    line = {"type": "polyline", "closed": True, "lineWidth": 2}
    styles = [
        {**line, "group": name, "label": {"value": name}, "lineColor": colour}
        for name, colour in class_colours(types).items()
    ]
    rings = replace(nuclei, vertices=np.pad(nuclei.vertices, ((0, 0), (0, 1)))).rings()
    elements = [{**styles[kind], "points": ring} for kind, ring in zip(nuclei.types, rings, strict=True)]
    name = f"{model} at {box.left},{box.top} ({box.width}×{box.height})"
    document = {"name": name, "description": description, "elements": elements}
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


def plain_json(nuclei: Nuclei, types: Sequence[str]) -> dict[str, Any]:
    """`outlines` and, from a model with types, each one's `type` and `type_confidence`."""
    answer: dict[str, Any] = {"outlines": [ring.tolist() for ring in nuclei.rings()]}
    if types:
        answer["type"] = np.array(types)[nuclei.types].tolist()
        answer["type_confidence"] = nuclei["type_confidence"].round(3).tolist()
    return answer


def write_image(path: Path, pixels: np.ndarray) -> None:
    """H×W uint32 ids, or H×W×3 uint8 colours, in the format that the suffix names."""
    is_mask = pixels.ndim == 2
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, compression="zlib")
    elif path.suffix == ".png":
        if is_mask and pixels.max() >= 2**16:
            raise StainsegError(f"a PNG cannot hold the ids of {pixels.max()} nuclei; ask for .tif")
        Image.fromarray(pixels.astype(np.uint16) if is_mask else pixels).save(path, compress_level=1)
    elif is_mask:
        write_nifti(path, pixels, PixelSize(1, 1), unit="unknown")
    else:
        raise StainsegError("the restained view comes as .png or .tif; set result_extension to one of them")
