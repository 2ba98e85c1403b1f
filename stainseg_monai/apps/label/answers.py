"""The files that clients get. MONAI Label's own writers escape nothing, and change colours at each start."""

from pathlib import Path
from xml.sax.saxutils import quoteattr

import nibabel
import numpy as np
import orjson
import tifffile
from PIL import Image

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box

CLASS, COLOUR = "Nuclei", "#00e676"
MASK_FORMATS = (".tif", ".png", ".nii.gz")


def asap_xml(outlines: list[np.ndarray], model: str, description: str, box: Box) -> bytes:
    header = {"Name": "stainseg", "Description": description, "Model": model}
    header |= dict(zip("XYWH", map(str, (box.left, box.top, box.width, box.height)), strict=True))
    opening = f'<Annotation Name="{CLASS}" Type="Polygon" PartOfGroup="{CLASS}" Color="{COLOUR}"><Coordinates>'
    # As text, since a tree of this many elements is slow to build.
    points = [f'<Coordinate Order="{n}" X="%.1f" Y="%.1f"/>' for n in range(max(map(len, outlines), default=0))]
    lines = [
        '<?xml version="1.0" encoding="UTF-8"?>\n<ASAP_Annotations>',
        f"<Annotations {' '.join(f'{key}={quoteattr(value)}' for key, value in header.items())}>",
        *(
            opening + "".join(points[: len(ring)]) % tuple(ring.ravel().tolist()) + "</Coordinates></Annotation>"
            for ring in outlines
        ),
        "</Annotations>\n<AnnotationGroups>",
        f'<Group Name="{CLASS}" PartOfGroup="None" Color="{COLOUR}"><Attributes/></Group>',
        "</AnnotationGroups>\n</ASAP_Annotations>\n",
    ]
    return "\n".join(lines).encode()


def dsa_json(outlines: list[np.ndarray], model: str, description: str, box: Box) -> bytes:
    """An annotation for the Digital Slide Archive, whose points have a z."""
    style = {"type": "polyline", "closed": True, "group": CLASS, "label": {"value": CLASS}, "lineColor": COLOUR}
    elements = [{**style, "lineWidth": 2, "points": np.column_stack([ring, np.zeros(len(ring))])} for ring in outlines]
    name = f"{model} at {box.left},{box.top} ({box.width}×{box.height})"
    document = {"name": name, "description": description, "elements": elements}
    return orjson.dumps(document, option=orjson.OPT_SERIALIZE_NUMPY)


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
        nibabel.save(nibabel.Nifti1Image(pixels.T, np.eye(4)), path)
    else:
        raise StainsegError("the restained view comes as .png or .tif; set result_extension to one of them")
