"""A DICOM whole-slide series, read through wsidicom."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import lru_cache
from typing import cast

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_fragments
from pydicom.uid import JPEG2000TransferSyntaxes, JPEGTransferSyntaxes
from wsidicom.file import WsiDicomFileSource
from wsidicom.file.io import WsiDicomReader
from wsidicom.geometry import Point
from wsidicom.instance import TileType, WsiDicomImageData

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.dicom.encoding import FRAGMENT_HEAD_BYTES
from stainseg_monai.io.dicom.series import Instance, Series, first_item, read_header, several_regions
from stainseg_monai.io.slides.slide import MAX_OVERVIEW_PIXELS, Slide, check_untiled_size

_CACHED_PIXELS = 10_000_000
_END_OF_FRAGMENTS = bytes.fromhex("feffdde0 00000000")
# Only these codecs turn luminance and chrominance back into RGB.
_SYNTAXES_FOR = {
    **dict.fromkeys(("YBR_FULL", "YBR_FULL_422"), JPEGTransferSyntaxes),
    **dict.fromkeys(("YBR_ICT", "YBR_RCT"), JPEG2000TransferSyntaxes),
}
_SAME_PLACE_MM = 0.02


class DicomSlide(Slide):
    """`header` is that of the finest level, and `parts` are the files that hold it."""

    def __init__(self, series: Series, name: str) -> None:
        self._levels = series.levels(name)
        self._base = _Level(name, self._levels[0])
        self.header, self.parts, self.spacing_mm = self._base.header, self._base.parts, self._base.spacing_mm
        profile = first_item(self.header, "OpticalPathSequence").get("ICCProfile")
        super().__init__(name, self._base.bounds.width, self._base.bounds.height, self._base.pixel_size, profile)

    def _read(self, box: Box) -> np.ndarray:
        return self._base.read(box)

    def _overview(self) -> np.ndarray | None:
        if Box(0, 0, *self._levels[-1][0].size or ()).area > MAX_OVERVIEW_PIXELS:
            return None
        coarsest = _Level(self.name, self._levels[-1])
        try:
            return coarsest.read(coarsest.bounds) if coarsest.shows_all_of(self._base) else None
        finally:
            coarsest.close()

    def close(self) -> None:
        self._base.close()


class _Level:
    """One resolution, at its middle focal plane. Its tiles may be spread over several files, and some may be absent."""

    def __init__(self, name: str, files: list[Instance]) -> None:
        self._name = name
        with self._as_our_errors(), ExitStack() as cleanup:
            headers = {file.uid: read_header(file.path) for file in files}
            for header in headers.values():
                self._check_encoding(header)
            self._source = cleanup.enter_context(WsiDicomFileSource.open([file.path for file in files]))
            self._check_whole(len(files))
            self._choose_plane(headers)
            cleanup.pop_all()
        # Neighbouring windows share their edge tiles.
        self._cached_tile = lru_cache(_CACHED_PIXELS // (self.header.Columns * self.header.Rows) + 1)(self._read_tile)

    def read(self, box: Box) -> np.ndarray:
        rgb = np.empty((*box.shape, 3), np.uint8)
        width, height = self.header.Columns, self.header.Rows
        with self._as_our_errors():
            for cell in box.cells(width, height):
                part, pixels = cell.clip(box), self._cached_tile(cell.left // width, cell.top // height)
                rgb[part.within(box)] = 255 if pixels is None else pixels[part.within(cell)]
        return rgb

    def shows_all_of(self, other: "_Level") -> bool:
        """False for a level that is padded to whole tiles, or shows another part of the slide."""
        if not (self.pixel_size and other.pixel_size):
            return False
        own, wanted = (np.multiply(level.bounds[2:], level.pixel_size or ()) for level in (self, other))
        return np.allclose(own, wanted, rtol=0.005, atol=max(self.pixel_size))

    def close(self) -> None:
        self._source.close()
        self._cached_tile.cache_clear()

    def _read_tile(self, column: int, row: int) -> np.ndarray | None:
        for image, readers in self._images:
            index = image.tiles.get_frame_index(Point(column, row), *self._plane)
            if index >= 0:
                (reader,) = (reader for reader in readers if 0 <= index - reader.frame_offset < reader.frame_count)
                return image.decoder.decode(_frame(reader, index))
        return None

    @contextmanager
    def _as_our_errors(self) -> Iterator[None]:
        """Without the libraries' own words, which quote paths and values."""
        try:
            yield
        except StainsegError:
            raise
        except Exception as error:
            raise self._damaged(type(error).__name__) from None

    def _damaged(self, cause: str) -> StainsegError:
        return StainsegError(f"{self._name}: the DICOM series is damaged or incomplete ({cause}); copy it again")

    def _check_encoding(self, header: Dataset) -> None:
        check_untiled_size(self._name, header.Columns, header.Rows)
        colours, syntax = header.PhotometricInterpretation, header.file_meta.TransferSyntaxUID
        is_plain = header.BitsStored == 8 and not header.get("PlanarConfiguration")
        if not is_plain or (colours != "RGB" and syntax not in _SYNTAXES_FOR.get(colours, ())):
            raise StainsegError(
                f"{self._name}: the pixels are stored in a form that is not read; "
                "export the slide with 8 bits a channel, as JPEG, JPEG 2000 or interleaved RGB"
            )

    def _check_whole(self, file_count: int) -> None:
        readers: list[WsiDicomReader] = self._source.readers
        if len(readers) < file_count:
            raise self._damaged("a file cannot be decoded")
        for reader in readers:
            dataset = reader.dataset
            if len(reader.frame_index) != reader.frame_count or _is_truncated(reader):
                raise self._damaged("a file is truncated")
            if dataset.tile_type == TileType.SPARSE:
                places, tile = dataset.frame_positions, dataset.tile_size
                if ((places.columns - 1) % tile.width).any() or ((places.rows - 1) % tile.height).any():
                    raise StainsegError(f"{self._name}: its tiles are not on one grid; export it as TILED_FULL")

    def _choose_plane(self, headers: dict[str, Dataset]) -> None:
        instances = list(self._source.level_instances)
        instances = [instance for instance in instances if instance.ext_depth_of_field] or instances
        planes = sorted({plane for instance in instances for plane in instance.focal_planes})
        self._plane = planes[len(planes) // 2], instances[0].default_path
        instances = [
            instance
            for instance in instances
            if self._plane[0] in instance.focal_planes and self._plane[1] in instance.optical_paths
        ]
        for instance in instances:
            self._check_parts([headers[dataset.uids.instance] for dataset in instance.datasets])
        self.parts = [headers[dataset.uids.instance] for instance in instances for dataset in instance.datasets]
        if np.ptp([origin_mm(part) for part in self.parts], axis=0).max() > _SAME_PLACE_MM:
            raise several_regions(self._name)
        self._images = [
            (
                cast(WsiDicomImageData, instance.image_data),
                [reader for reader in self._source.readers if reader.uids.identifier == instance.identifier],
            )
            for instance in instances
        ]
        self.header, spacing = self.parts[0], instances[0].pixel_spacing
        self.spacing_mm = spacing and (spacing.width, spacing.height)
        self.bounds = Box(0, 0, *instances[0].size.to_tuple())
        # Converters work in 32 bits, and store 0.25 µm as 0.249999983.
        self.pixel_size = self.spacing_mm and PixelSize(*(round(side * 1000, 6) for side in self.spacing_mm))

    def _check_parts(self, parts: list[Dataset]) -> None:
        """The files of a concatenation must all be there."""
        first, numbers = parts[0], sorted(part.get("InConcatenationNumber", 1) for part in parts)
        is_whole = numbers == list(range(1, first.get("InConcatenationTotalNumber", len(parts)) + 1))
        if first.get("DimensionOrganizationType") == "TILED_FULL":
            tiles = -(-first.TotalPixelMatrixColumns // first.Columns) * -(-first.TotalPixelMatrixRows // first.Rows)
            is_whole &= sum(part.get("NumberOfFrames", 1) for part in parts) >= tiles
        if not is_whole:
            raise self._damaged("a file is missing")


def _frame(reader: WsiDicomReader, index: int) -> bytes:
    """wsidicom takes a compressed frame for one fragment, and would garble one that is stored as several."""
    if not reader.transfer_syntax.is_encapsulated:
        return reader.read_frame(index)
    return b"".join(generate_fragments(_fragments(reader, index - reader.frame_offset)))


def _fragments(reader: WsiDicomReader, index_in_file: int) -> bytes:
    """A frame's fragments with their heads; for the last frame, the rest of the file."""
    start, length = reader.frame_index[index_in_file]
    with reader.filepath.open("rb") as file:
        file.seek(start - FRAGMENT_HEAD_BYTES)
        return file.read(-1 if index_in_file == reader.frame_count - 1 else FRAGMENT_HEAD_BYTES + length)


def _is_truncated(reader: WsiDicomReader) -> bool:
    if reader.transfer_syntax.is_encapsulated:
        return _END_OF_FRAGMENTS not in _fragments(reader, reader.frame_count - 1)
    return sum(reader.frame_index[-1]) > reader.filepath.stat().st_size


def origin_mm(header: Dataset) -> tuple[float, float]:
    """Where the first pixel's centre lies on the glass."""
    origin = first_item(header, "TotalPixelMatrixOriginSequence")
    x, y = (float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XY")
    return x, y
