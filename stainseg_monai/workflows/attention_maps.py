"""`stainseg attention`: a network's attention, drawn over tiles."""

import hashlib
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import cv2
import numpy as np
import torch

from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.grid import ModelGrid
from stainseg_monai.core.ownership import Guard, opens_with
from stainseg_monai.io.images_like import write_picture
from stainseg_monai.io.listing import by_stem, file_stem
from stainseg_monai.io.sources import Source, files_of
from stainseg_monai.networks.attention import attention_maps
from stainseg_monai.networks.loading import load_network
from stainseg_monai.transforms.layout import to_channels

_MAX_MODEL_PIXELS = 2048**2
_END_BYTES, _SEAL_BYTES = 12, 85  # the chunk that ends a PNG, and our text chunk before it


def draw_attention(sources: Sequence[Source], output_dir: Path, model: str) -> Iterator[Path]:
    """Write a heat map for each tile and layer, each stretched over its own range, and yield their paths."""
    by_stem(source.image for source in sources)  # refuses two tiles whose pictures would share a name
    bundle = Bundle.find(model)
    network, model_mpp = load_network(bundle), bundle.spec.mpp
    # The pictures hold their own checksums, so that the folder holds nothing else. 0.2.0's have only their names.
    guard = Guard(files_of(sources), is_legacy=opens_with(b"\x89PNG"), is_sealed=_is_sealed)
    for source in sources:
        rgb, pixel_size = _read_tile(source, model_mpp)
        grid = ModelGrid.over(pixel_size, model_mpp)
        image = torch.from_numpy(to_channels(grid.to_model(rgb)))
        if not (maps := attention_maps(network, image)):
            raise StainsegError(f"{model}: this network has no attention; use --model teacher or student")
        for name, coarse in maps.items():
            plane = grid.to_image(cv2.resize(coarse.numpy(), image.shape[:0:-1]))
            levels = cv2.normalize(plane[: rgb.shape[0], : rgb.shape[1]], None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
            heat = np.ascontiguousarray(cv2.applyColorMap(levels, cv2.COLORMAP_TURBO)[..., ::-1])
            with guard.replacing(file := output_dir / f"{file_stem(source.image)}_{name}.png") as scratch:
                write_picture(scratch, cv2.addWeighted(rgb, 0.5, heat, 0.5, 0), None)
                scratch.write_bytes(_seal(scratch.read_bytes()))
            yield file


def _read_tile(source: Source, model_mpp: float) -> tuple[np.ndarray, PixelSize]:
    with source.open() as slide:
        pixel_size = source.pixel_size(slide)
        if slide.bounds.area * pixel_size.area > _MAX_MODEL_PIXELS * model_mpp**2:
            raise StainsegError(f"{source.image}: heat maps are for tiles of up to about 1 mm²; crop it")
        return slide.read(slide.bounds), pixel_size


def _seal(png: bytes) -> bytes:
    """Add a text chunk with the checksum of the file without it."""
    text = b"stainseg\0" + hashlib.sha256(png).hexdigest().encode()
    chunk = len(text).to_bytes(4) + b"tEXt" + text + zlib.crc32(b"tEXt" + text).to_bytes(4)
    return png[:-_END_BYTES] + chunk + png[-_END_BYTES:]


def _is_sealed(path: Path) -> bool:
    png = path.read_bytes()
    return png == _seal(png[: -_END_BYTES - _SEAL_BYTES] + png[-_END_BYTES:])
