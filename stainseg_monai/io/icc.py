"""The one colour policy: pixels are converted to sRGB by their file's ICC profile, or else taken to be sRGB."""

import io
from functools import cache, lru_cache

import numpy as np
from PIL import Image, ImageCms

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.lookup import ColourTable, lattice

_NODES = 52  # every fifth level, so that each node is a whole 8-bit colour


@cache
def srgb_profile() -> bytes:
    profile = bytearray(ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes())
    profile[24:36] = np.array([2000, 1, 1, 0, 0, 0], ">u2").tobytes()  # its date, or equal results would differ
    return bytes(profile)


def picture_in_srgb(picture: Image.Image, profile: bytes, name: str) -> Image.Image:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        intent = ImageCms.Intent(ImageCms.getDefaultIntent(source))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), picture.mode, "RGB", intent)
    except (OSError, ValueError, ImageCms.PyCMSError) as error:
        raise StainsegError(f"{name}: its ICC profile is damaged or not for {picture.mode} pixels") from error
    return transform.apply(picture)


@lru_cache(4)
def table_to_srgb(profile: bytes) -> ColourTable | None:
    """A lookup table from the profile's colours to sRGB, or None if they differ by at most two grey levels."""
    colours = np.rint(lattice(_NODES)).astype(np.uint8)
    converted = np.asarray(picture_in_srgb(Image.fromarray(colours[None]), profile, "an image"))[0].astype(np.float32)
    return ColourTable(converted) if np.abs(converted - colours).max() > 2 else None
