"""Pictures and SVG for the report, which holds them all within itself."""

import base64
from typing import Any

import cv2
import imagecodecs
import numpy as np
import orjson
import shapely

_MIN_DENSITY_SCALE = 500
_DENSITY_ZOOM, _MIN_DENSITY_SIDE = 5, 64


def data_url(pixels: np.ndarray) -> str:
    """RGB pixels as JPEG, or RGBA pixels as PNG."""
    pixels = np.ascontiguousarray(pixels)
    if pixels.shape[2] == 4:
        return "data:image/png;base64," + base64.b64encode(imagecodecs.png_encode(pixels)).decode()
    return "data:image/jpeg;base64," + base64.b64encode(imagecodecs.jpeg8_encode(pixels, level=88)).decode()


def svg_path(lines: list[np.ndarray]) -> str:
    """The path through each n×2 array of points."""
    points = orjson.dumps(lines, option=orjson.OPT_SERIALIZE_NUMPY)
    return points.replace(b"[[", b"M").translate(None, b"[]").replace(b",M", b"M").decode()


def svg_path_of(lines: shapely.Geometry) -> str:
    return svg_path([shapely.get_coordinates(line).round(1) for line in shapely.get_parts(lines) if not line.is_empty])


def scale_bar(width_um: float) -> dict[str, Any]:
    """A round length near a fifth of the picture's width."""
    power = 10 ** np.floor(np.log10(width_um / 4))
    length = max(step * power for step in (1, 2, 5) if step * power <= width_um / 4 * 1.001)
    label = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
    return {"percent": 100 * length / width_um, "label": label}


def density_map(per_mm2: np.ndarray) -> dict[str, Any]:
    """A picture, the density at the top of its scale, and that scale's colours."""
    density = cv2.GaussianBlur(per_mm2, (0, 0), 1.0)
    top = max(1, int(np.ceil(density.max() / _MIN_DENSITY_SCALE))) * _MIN_DENSITY_SCALE
    zoom = max(_DENSITY_ZOOM, _MIN_DENSITY_SIDE / max(density.shape))  # the browser does the rest
    levels = cv2.resize(density / top, None, fx=zoom, fy=zoom)
    colours = cv2.applyColorMap(np.rint(levels * 255).astype(np.uint8), cv2.COLORMAP_VIRIDIS)[..., ::-1]
    ramp = cv2.applyColorMap(np.linspace(0, 255, 9).astype(np.uint8), cv2.COLORMAP_VIRIDIS).reshape(-1, 3)
    return {"image": data_url(colours), "top": top, "ramp": ",".join(f"#{bytes(bgr[::-1]).hex()}" for bgr in ramp)}
