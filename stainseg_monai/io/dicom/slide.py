"""A DICOM whole-slide series, read through wsidicom."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np
from pydicom import Dataset
from pydicom.uid import JPEG2000TransferSyntaxes, JPEGTransferSyntaxes
from wsidicom import Settings, use_settings
from wsidicom.file import WsiDicomFileSource
from wsidicom.file.io import WsiDicomReader
from wsidicom.geometry import Point
from wsidicom.instance import TileType, WsiDicomImageData

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.dicom.series import Instance, Series, read_header
from stainseg_monai.io.geometry import Box, PixelSize
from stainseg_monai.io.slide import MAX_OVERVIEW_PIXELS, Slide, check_untiled_size

# Neighbouring windows share their edge tiles.
_SETTINGS = Settings(decoded_frame_cache_size=30_000_000, encoded_frame_cache_size=0)
# Only these codecs turn luminance and chrominance back into RGB.
_SYNTAXES_FOR = {
    **dict.fromkeys(("YBR_FULL", "YBR_FULL_422"), JPEGTransferSyntaxes),
    **dict.fromkeys(("YBR_ICT", "YBR_RCT"), JPEG2000TransferSyntaxes),
}
_SAME_PLACE_MM = 0.02


class DicomSlide(Slide):
    """`header` is that of the finest level, and `parts` are the files that hold it. Pixels are as stored."""

    def __init__(self, series: Series, name: str) -> None:
        self._levels = series.levels(name)
        self._base = _Level(name, self._levels[0])
        self.header, self.parts = self._base.header, self._base.parts
        optical_paths = self.header.get("OpticalPathSequence") or [Dataset()]
        self.icc_profile: bytes | None = optical_paths[0].get("ICCProfile") or None
        super().__init__(name, self._base.bounds.width, self._base.bounds.height, self._base.pixel_size)

    def read(self, box: Box) -> np.ndarray:
        return self._base.read(box)

    def overview(self) -> np.ndarray | None:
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
        with self._as_our_errors(), use_settings(_SETTINGS), ExitStack() as cleanup:
            headers = {file.uid: read_header(file.path) for file in files}
            for header in headers.values():
                self._check_encoding(header)
            self._source = cleanup.enter_context(WsiDicomFileSource.open([file.path for file in files]))
            self._check_whole(len(files))
            self._choose_plane(headers)
            cleanup.pop_all()

    def read(self, box: Box) -> np.ndarray:
        rgb = np.empty((*box.shape, 3), np.uint8)
        width, height = self._images[0].tile_size.to_tuple()
        with self._as_our_errors():
            for cell in box.cells(width, height):
                part, tile = cell.clip(box), Point(cell.left // width, cell.top // height)
                image = next((image for image in self._images if not image.is_sparse(tile, *self._plane)), None)
                rgb[part.within(box)] = image.get_decoded_tile(tile, *self._plane)[part.within(cell)] if image else 255
        return rgb

    def shows_all_of(self, other: "_Level") -> bool:
        """False for a level that is padded to whole tiles, or shows another part of the slide."""
        if not (self.pixel_size and other.pixel_size):
            return False
        own, wanted = (np.multiply(level.bounds[2:], level.pixel_size or ()) for level in (self, other))
        return np.allclose(own, wanted, rtol=0.005, atol=max(self.pixel_size))

    def close(self) -> None:
        self._source.close()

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
            frames, dataset = reader.frame_index, reader.dataset
            if len(frames) != reader.frame_count or sum(frames[-1]) > reader.filepath.stat().st_size:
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
            raise StainsegError(f"{self._name}: holds several scanned regions; export each as a series of its own")
        self._images: list[WsiDicomImageData] = [instance.image_data for instance in instances]  # type: ignore[misc]
        self.header, spacing = self.parts[0], instances[0].pixel_spacing
        self.bounds = Box(0, 0, *instances[0].size.to_tuple())
        self.pixel_size = spacing and PixelSize(round(spacing.width * 1000, 9), round(spacing.height * 1000, 9))

    def _check_parts(self, parts: list[Dataset]) -> None:
        """The files of a concatenation must all be there."""
        first, numbers = parts[0], sorted(part.get("InConcatenationNumber", 1) for part in parts)
        is_whole = numbers == list(range(1, first.get("InConcatenationTotalNumber", len(parts)) + 1))
        if first.get("DimensionOrganizationType") == "TILED_FULL":
            tiles = -(-first.TotalPixelMatrixColumns // first.Columns) * -(-first.TotalPixelMatrixRows // first.Rows)
            is_whole &= sum(part.get("NumberOfFrames", 1) for part in parts) >= tiles
        if not is_whole:
            raise self._damaged("a file is missing")


def origin_mm(header: Dataset) -> tuple[float, float]:
    """Where the first pixel's centre lies on the glass."""
    origin = (header.get("TotalPixelMatrixOriginSequence") or [Dataset()])[0]
    x, y = (float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XY")
    return x, y
