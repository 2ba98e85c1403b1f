"""TIFF, OME-TIFF and Aperio slides, decoded straight from their stored tiles or strips."""

import threading
from functools import lru_cache
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, RESUNIT

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.slide import (
    MAX_OVERVIEW_PIXELS,
    Slide,
    check_untiled_size,
    not_colour,
    onto_white,
    to_eight_bits,
    unused_bits,
)

_MICRONS_PER_UNIT = {RESUNIT.INCH: 25400, RESUNIT.CENTIMETER: 1e4, RESUNIT.MILLIMETER: 1e3, RESUNIT.MICROMETER: 1}
_MICRONS_PER_NAME = {"µm": 1, "um": 1, "micron": 1, "\\u00B5m": 1, "nm": 1e-3, "mm": 1e3, "cm": 1e4, "m": 1e6}
_CACHED_PIXELS, _CACHED_ROWS = 10_000_000, 4500
_CELLS_FOR_DEPTH = 24


def is_plain_colour(page: tifffile.TiffPage) -> bool:
    """Whether the page decodes to upright RGB samples or grey planes, with no conversion of ours."""
    jpeg_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    return (
        (jpeg_ycbcr or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK))
        and page.compression not in (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.OJPEG)
        and page.tags.valueof("Orientation", 1) == 1
    )


def tiff_pixel_size(tiff: tifffile.TiffFile) -> PixelSize | None:
    page = tiff.pages.first
    if tiff.is_ome:
        pixels = ElementTree.fromstring(tiff.ome_metadata).find(".//{*}Pixels")
        if pixels is not None and "PhysicalSizeX" in pixels.attrib:
            unit = _MICRONS_PER_NAME.get(pixels.get("PhysicalSizeXUnit", "µm"))
            x = pixels.attrib["PhysicalSizeX"]
            return PixelSize(float(x) * unit, float(pixels.get("PhysicalSizeY", x)) * unit) if unit else None
    if tiff.is_svs and (mpp := tifffile.tifffile.svs_description_metadata(page.description).get("MPP")):
        return PixelSize(*[float(str(mpp).replace(",", "."))] * 2)
    unit = _MICRONS_PER_UNIT.get(page.resolutionunit)
    if tiff.is_imagej:
        unit = _MICRONS_PER_NAME.get(tiff.imagej_metadata.get("unit"), unit)
    if unit is None or "XResolution" not in page.tags or 0 in page.resolution:
        return None
    return PixelSize(unit / page.resolution[0], unit / page.resolution[1])


class _Level:
    """One resolution: a page of RGB samples, or three pages of one colour each."""

    def __init__(self, name: str, series: tifffile.TiffPageSeries, lock: threading.Lock) -> None:
        self._name, self._lock = name, lock
        self._page = page = series.keyframe
        if page.samplesperpixel >= 3 and (page.photometric != PHOTOMETRIC.MINISBLACK or page.samplesperpixel == 3):
            self._pages = [series.pages[0]]
        elif page.samplesperpixel == 1 and series.shape[:-2] == (3,) and page.dtype == np.uint8:
            self._pages = list(series.pages)
        else:
            raise not_colour(name)
        if page.dtype not in (np.uint8, np.uint16):
            raise StainsegError(f"{name}: pixels are {page.dtype}; save the image with 8 or 16 bits a channel")
        for stored in self._pages:
            if np.max(np.add(stored.dataoffsets, stored.databytecounts)) > stored.parent.filehandle.size:
                raise StainsegError(f"{name}: the file is truncated; copy it again")
        self.bounds = Box(0, 0, page.imagewidth, page.imagelength)
        self._cell = (page.tilewidth, page.tilelength) if page.is_tiled else (page.imagewidth, page.rowsperstrip)
        check_untiled_size(name, *(self._cell if page.is_tiled else (page.imagewidth, page.imagelength)))
        self._columns = -(-page.imagewidth // self._cell[0])
        self._cells_per_plane = len(page.dataoffsets) // page.shaped[0]
        self._decoder = page.decode
        # Neighbouring windows share their edge tiles, and a whole row of windows shares its strips.
        cached = _CACHED_PIXELS // (self._cell[0] * self._cell[1]) if page.is_tiled else _CACHED_ROWS // self._cell[1]
        self._cached_cell = lru_cache(cached + 1)(self._read_cell)
        self._unused_bits = 16 - page.bitspersample
        if page.bitspersample == 16:
            spread = np.unique(np.linspace(0, self._cells_per_plane - 1, _CELLS_FOR_DEPTH).astype(int)).tolist()
            cells = (self._samples(index) for index in spread)
            self._unused_bits = unused_bits(max((c[..., :3].max() for c in cells if c is not None), default=0) or 65535)

    def read(self, box: Box) -> np.ndarray:
        rgb = np.empty((*box.shape, 3), np.uint8)
        width, height = self._cell
        for cell in box.cells(width, height):
            part = cell.clip(box)
            pixels = self._cached_cell(cell.top // height * self._columns + cell.left // width)
            rgb[part.within(box)] = 255 if pixels is None else pixels[part.within(cell)]
        return rgb

    def _samples(self, index: int) -> np.ndarray | None:
        planes = [
            self._decode(page, index + plane * self._cells_per_plane)
            for page in self._pages
            for plane in range(self._page.shaped[0])
        ]
        stored = [plane for plane in planes if plane is not None]
        if len(stored) < len(planes):
            return None
        return stored[0] if len(stored) == 1 else np.concatenate(stored, axis=2)

    def _read_cell(self, index: int) -> np.ndarray | None:
        if (samples := self._samples(index)) is None:
            return None
        if samples.dtype == np.uint16:
            samples = to_eight_bits(samples, self._unused_bits)
        extra = self._page.extrasamples[0] if self._page.extrasamples else None
        if samples.shape[2] > 3 and extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
            return onto_white(samples, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
        return samples[..., :3]

    def _decode(self, page: tifffile.TiffPage, index: int) -> np.ndarray | None:
        if not page.databytecounts[index]:
            return None
        with self._lock:
            page.parent.filehandle.seek(page.dataoffsets[index])
            encoded = page.parent.filehandle.read(page.databytecounts[index])
        try:
            return self._decoder(encoded, index, jpegtables=page.jpegtables)[0][0]
        except (ValueError, RuntimeError) as error:
            raise StainsegError(f"{self._name}: stored tile {index} is damaged ({error}); copy it again") from error


class TiffSlide(Slide):
    def __init__(self, path: Path, tiff: tifffile.TiffFile) -> None:
        self._tiff, self._lock = tiff, threading.Lock()
        self._base = _Level(str(path), tiff.series[0], self._lock)
        profile = tiff.series[0].keyframe.iccprofile
        super().__init__(str(path), self._base.bounds.width, self._base.bounds.height, tiff_pixel_size(tiff), profile)

    def _read(self, box: Box) -> np.ndarray:
        return self._base.read(box)

    def _overview(self) -> np.ndarray | None:
        coarsest = _Level(self.name, self._tiff.series[0].levels[-1], self._lock)
        return coarsest.read(coarsest.bounds) if coarsest.bounds.area <= MAX_OVERVIEW_PIXELS else None

    def close(self) -> None:
        self._tiff.close()
