"""A result's regions, and the tissue that it left out."""

import io
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from PIL import Image, ImageColor

from stainseg_monai.analysis.outputs.summaries import Summary
from stainseg_monai.apps.viewer.replies import Reply
from stainseg_monai.stain.survey import EXCLUDED

_LEFT_OUT = {"ink": ("Ink", "#ff3b30"), "blur": ("Out of focus", "#ff9500"), "fold": ("Folded", "#00b7ff")}


def left_out_areas(summary: Summary) -> list[dict[str, Any]]:
    return [
        {"title": title, "colour": colour, "mm2": area}
        for reason, (title, colour) in _LEFT_OUT.items()
        if (area := summary.get("quality", {}).get(f"{reason}_mm2"))
    ]


def left_out_picture(tissue_mask: Path) -> Reply:
    """The mask with a palette that colours what was left out, and is transparent elsewhere."""
    palette = np.zeros((256, 4), np.uint8)
    for reason, (_, colour) in _LEFT_OUT.items():
        palette[EXCLUDED[reason]] = ImageColor.getcolor(colour, "RGBA")
    picture = Image.open(tissue_mask).convert("L")
    picture.putpalette(palette.tobytes(), "RGBA")
    picture.save(png := io.BytesIO(), "PNG", compress_level=1)
    return Reply(png.getvalue(), "image/png")


def read_regions(shapes: Path, summary: Summary) -> list[dict[str, Any]]:
    """Each region's name, class and geometry, with its count of nuclei if the summary has it."""
    counts = {row["region"]: row["nuclei"] for row in summary.get("regions", [])}
    regions = []
    for feature in orjson.loads(shapes.read_bytes())["features"]:
        name, kind = feature["properties"].get("name", ""), feature["properties"].get("classification", {}).get("name")
        regions.append({"name": name, "kind": kind, "nuclei": counts.get(name), "geometry": feature["geometry"]})
    return regions
