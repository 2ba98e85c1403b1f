"""TIFF, OME-TIFF, ImageJ and Aperio files, decoded straight from their stored tiles or strips."""

import threading
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import tifffile
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, PLANARCONFIG

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.slides.integrity import ENDS_WITH_MARKER, UNFINISHED, lacks_end_marker
from stainseg_monai.io.slides.levels import TiledLevel
from stainseg_monai.io.slides.metadata import Description, page_title, tiff_descriptions
from stainseg_monai.io.slides.orientation import Orientation
from stainseg_monai.io.slides.pixels import Channel, check_depth, not_colour, onto_white, rgb_channels
from stainseg_monai.io.slides.refusals import needs_converting
from stainseg_monai.io.slides.scenes import is_photo_title
from stainseg_monai.io.slides.slide import check_untiled_size, damaged
from stainseg_monai.io.slides.stacks import Stack, is_reduction, plane_indices


def is_plain_colour(page: tifffile.TiffPage) -> bool:
    """Whether the page decodes to RGB samples or grey planes, with no conversion of ours."""
    jpeg_ycbcr = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    jpeg_ycbcr &= page.planarconfig == PLANARCONFIG.CONTIG or _is_mislabelled_rgb(page)
    is_plain = jpeg_ycbcr or page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK)
    return is_plain and page.compression not in (COMPRESSION.APERIO_JP2000_YCBC, COMPRESSION.OJPEG)


def _is_mislabelled_rgb(page: tifffile.TiffPage) -> bool:
    """Bio-Formats tags all JPEG as YCbCr, even separate red, green and blue planes, which tifffile then refuses."""
    is_planar_jpeg = page.planarconfig == PLANARCONFIG.SEPARATE and page.compression == COMPRESSION.JPEG
    return is_planar_jpeg and page.photometric == PHOTOMETRIC.YCBCR and page.parent.is_ome


def rare_colour_stack(name: str) -> StainsegError:
    return needs_converting(Path(name), "holds several pages or focal planes, in a colour space other than RGB")


def tiff_stacks(name: str, tiff: tifffile.TiffFile) -> list[Stack]:
    """The images in the file. No pixel is decoded."""
    lock = threading.Lock()
    described = zip(tiff.series, tiff_descriptions(tiff), strict=True)
    stacks = [_stack(name, series, description, lock) for series, description in described]
    if tiff.is_ome:
        return stacks
    # A photo's resolution tags are often copied from the scan. But a scanner that tiles its scan tiles no photo.
    largest_tiled = max(stack.levels[0].area * stack.is_tiled for stack in stacks)
    return [stack for stack in stacks if stack.is_tiled or stack.levels[0].area > largest_tiled]


def _stack(name: str, series: tifffile.TiffPageSeries, description: Description, lock: threading.Lock) -> Stack:
    page = series.keyframe
    reduced = [
        level
        for level in series.levels[1:]
        if is_reduction(_bounds(level.keyframe), _bounds(page))
        and is_plain_colour(level.keyframe)
        and _plane_count(level) == _plane_count(series)
        and not is_photo_title(page_title(level.keyframe))
    ]
    levels = [series, *sorted(reduced, key=lambda level: -level.size)]
    source = _Source(name, levels, description.channels, lock)
    fields = [
        [partial(_Level, source, planes.tolist()) for planes in field]
        for field in plane_indices(*_plane_axes(series))
        if series.kind == "ome" or not _is_photo_page(series, int(field[0, 0]))
    ]
    return Stack(
        description.title if series.kind == "ome" or not fields or _plane_count(series) == 1 else "",
        [_bounds(level.keyframe) for level in levels],
        description.pixel_size,
        fields,
        measures_depth=page.bitspersample == 16,
        is_tiled=page.is_tiled,
        icc_profile=page.iccprofile,
        orientation=Orientation.of_tag(page.tags.valueof("Orientation")),
        scanned=_stored_tiles_box(page),
        header=page,
    )


def _bounds(page: tifffile.TiffPage) -> Box:
    return Box(0, 0, page.imagewidth, page.imagelength)


def _plane_count(series: tifffile.TiffPageSeries) -> int:
    return series.size // series.keyframe.size * series.keyframe.imagedepth


def _is_photo_page(series: tifffile.TiffPageSeries, plane: int) -> bool:
    """tifffile joins pages of one size into a series, even if one of them is a photo."""
    if len(series.pages) != _plane_count(series) or len(series.pages) == 1:
        return False
    return is_photo_title(page_title(series.pages[plane].aspage()))


def _plane_axes(series: tifffile.TiffPageSeries) -> tuple[str, list[int]]:
    """The names and sizes of the dimensions along which the series' 2D planes lie."""
    axes, shape = "", list[int]()
    for axis, size in zip(series.axes, series.shape, strict=True):
        if size > 1 and np.prod(shape) < _plane_count(series):
            axes, shape = axes + axis, [*shape, size]
    if series.keyframe.samplesperpixel == 1 and axes in ("I", "Q", "S") and is_plain_colour(series.keyframe):
        axes = "C"  # grey pages along an axis that has no name
    return axes, shape


def _stored_tiles_box(page: tifffile.TiffPage) -> Box | None:
    """The bounds that OpenSlide gives a plain TIFF with absent tiles, and to which QuPath crops it."""
    if not page.is_tiled or page.parent.is_ome or page.is_svs or all(page.databytecounts):
        return None
    columns, rows = -(-page.imagewidth // page.tilewidth), -(-page.imagelength // page.tilelength)
    places = np.argwhere(np.reshape(page.databytecounts[: rows * columns], (rows, columns)))[:, ::-1]
    if not len(places):
        return None
    corners = np.multiply([places.min(axis=0), places.max(axis=0) + 1], (page.tilewidth, page.tilelength))
    return Box(*corners.ravel().tolist()).clip(_bounds(page))


@dataclass
class _Source:
    """What the levels and planes of one image share. The lock guards the file's position."""

    name: str
    levels: list[tifffile.TiffPageSeries]
    channels: list[Channel]
    lock: threading.Lock


class _Level(TiledLevel):
    """One plane of RGB samples, or three planes of one colour each. `planes` has an index for each channel."""

    def __init__(self, source: _Source, planes: list[int], level: int) -> None:
        self._name, self._lock, series = source.name, source.lock, source.levels[level]
        self._layout = layout = series.keyframe
        self._order = None
        if not is_plain_colour(layout):
            raise rare_colour_stack(self._name)
        if layout.samplesperpixel == 1:
            planes = [planes[index] for index in rgb_channels(self._name, len(planes), source.channels)]
        elif layout.samplesperpixel < 3:
            raise not_colour(self._name)
        else:
            planes = planes[:1]
            if layout.photometric == PHOTOMETRIC.MINISBLACK or len(source.channels) == layout.samplesperpixel == 3:
                self._order = rgb_channels(self._name, layout.samplesperpixel, source.channels)
        check_depth(self._name, layout.dtype)
        tile = (layout.tilewidth, layout.tilelength) if layout.is_tiled else (layout.imagewidth, layout.rowsperstrip)
        check_untiled_size(self._name, *(tile if layout.is_tiled else _bounds(layout)[2:]))
        super().__init__(_bounds(layout), tile)
        self.unused_bits = 16 - layout.bitspersample
        self._decoder, self._has_marker = layout.decode, layout.compression in ENDS_WITH_MARKER
        self._is_mislabelled = _is_mislabelled_rgb(layout)
        self._columns = -(-layout.imagewidth // tile[0])
        tiles = self._columns * -(-layout.imagelength // tile[1])
        # Each part of a tile lies in a page, from an index in that page's tiles on, and some bytes further on.
        self._parts = []
        for number, depth in (divmod(plane, layout.imagedepth) for plane in planes):
            # ImageJ describes only the first page of a large file. The pixels of the others follow it.
            page, shift = (layout, number * layout.nbytes) if series.is_truncated else (series.pages[number], 0)
            if not any(page.databytecounts):
                raise damaged(self._name, "it stores no pixels")
            self._parts += [
                (page, (part * layout.imagedepth + depth) * tiles, shift) for part in range(layout.shaped[0])
            ]

    def _samples(self, column: int, row: int) -> np.ndarray | None:
        index, parts = row * self._columns + column, []
        for page, first, shift in self._parts:
            if not page.databytecounts[first + index]:
                return None
            parts.append(self._decode(page, first + index, shift))
        samples = parts[0] if len(parts) == 1 else np.concatenate(parts, axis=2)
        return samples[..., self._order] if self._order else samples

    def _opaque(self, samples: np.ndarray) -> np.ndarray:
        extra = self._layout.extrasamples[0] if self._layout.extrasamples else None
        if samples.shape[2] > 3 and extra in (EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA):
            return onto_white(samples, premultiplied=extra == EXTRASAMPLE.ASSOCALPHA)
        return samples[..., :3]

    def _decode(self, page: tifffile.TiffPage, index: int, shift: int) -> np.ndarray:
        with self._lock:
            file = page.parent.filehandle
            file.open()  # another file of a multi-file OME-TIFF starts out closed
            file.seek(page.dataoffsets[index] + shift)
            encoded = file.read(page.databytecounts[index])
        if self._has_marker and lacks_end_marker(encoded):
            raise damaged(self._name, f"tile {index}: {UNFINISHED}")
        try:
            if self._is_mislabelled:
                return imagecodecs.jpeg_decode(encoded, tables=page.jpegtables)[..., None]
            return self._decoder(encoded, index, jpegtables=page.jpegtables)[0][0]
        except NotImplementedError as error:
            raise StainsegError(
                f"{self._name}: cannot be decoded ({error}); save it as RGB with JPEG or LZW"
            ) from error
        except (ValueError, RuntimeError) as error:
            raise damaged(self._name, f"tile {index}: {error}") from error
