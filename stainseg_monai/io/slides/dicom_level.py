"""The files of one level of a DICOM pyramid, and the focal planes in them, read through wsidicom."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import numpy as np
from pydicom import Dataset
from pydicom.encaps import generate_fragments
from pydicom.uid import JPEG2000TransferSyntaxes, JPEGTransferSyntaxes
from wsidicom.file import WsiDicomFileSource
from wsidicom.file.io import WsiDicomReader
from wsidicom.geometry import Point
from wsidicom.instance import TileType, WsiDataset, WsiDicomImageData, WsiInstance

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.io.dicom.encoding import FRAGMENT_HEAD_BYTES
from stainseg_monai.io.dicom.series import Instance, origin_mm, read_header, several_regions
from stainseg_monai.io.slides.integrity import lacks_end_marker
from stainseg_monai.io.slides.levels import TiledLevel
from stainseg_monai.io.slides.slide import check_untiled_size

_END_OF_FRAGMENTS = bytes.fromhex("feffdde0 00000000")
# Only these codecs turn luminance and chrominance back into RGB.
_SYNTAXES_FOR = {
    **dict.fromkeys(("YBR_FULL", "YBR_FULL_422"), JPEGTransferSyntaxes),
    **dict.fromkeys(("YBR_ICT", "YBR_RCT"), JPEG2000TransferSyntaxes),
}
_SAME_PLACE_MM = 0.02


class LevelFiles:
    """`planes` holds the one plane with extended depth of field, or else all focal planes from the lowest up."""

    def __init__(self, name: str, files: list[Instance]) -> None:
        self._name = name
        with _as_our_errors(name), ExitStack() as cleanup:
            self._headers = {file.uid: read_header(file.path) for file in files}
            for header in self._headers.values():
                self._check_encoding(header)
            if np.ptp([origin_mm(header) for header in self._headers.values()], axis=0).max() > _SAME_PLACE_MM:
                raise several_regions(name)
            self._source = cleanup.enter_context(_Source.open([file.path for file in files]))
            self._check_whole(len(files))
            self.planes = self._find_planes()
            cleanup.pop_all()

    def close(self) -> None:
        self._source.close()
        for plane in self.planes:
            plane.release()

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
            raise _damaged(self._name, "a file cannot be decoded")
        for reader in readers:
            dataset = reader.dataset
            if len(reader.frame_index) != reader.frame_count or _is_truncated(reader):
                raise _damaged(self._name, "a file is truncated")
            if dataset.tile_type == TileType.SPARSE:
                places, tile = dataset.frame_positions, dataset.tile_size
                if ((places.columns - 1) % tile.width).any() or ((places.rows - 1) % tile.height).any():
                    raise StainsegError(f"{self._name}: its tiles are not on one grid; export it as TILED_FULL")

    def _find_planes(self) -> list["Plane"]:
        instances = list(self._source.level_instances)
        merged = [instance for instance in instances if instance.ext_depth_of_field]
        path = (merged or instances)[0].default_path
        # Sparse instances at one depth complete each other, while a fully tiled one is a plane by itself.
        groups: dict[tuple[float, int], list[WsiInstance]] = {}
        for number, instance in enumerate(merged or instances):
            if path in instance.optical_paths:
                self._check_parts(self._parts_of([instance]))
                for z in instance.focal_planes:
                    groups.setdefault((z, number if instance.dataset.states_tiled_full else -1), []).append(instance)
        stated = max(header.get("TotalPixelMatrixFocalPlanes") or 1 for header in self._headers.values())
        if not merged and len(groups) < stated and any(number >= 0 for _, number in groups):
            raise _damaged(self._name, "the file of a focal plane is missing")
        return [
            Plane(self._name, group, self._parts_of(group), self._source.readers, z, path)
            for (z, _), group in sorted(groups.items())
        ]

    def _parts_of(self, instances: list[WsiInstance]) -> list[Dataset]:
        return [self._headers[dataset.uids.instance] for instance in instances for dataset in instance.datasets]

    def _check_parts(self, parts: list[Dataset]) -> None:
        """The files of a concatenation must all be there."""
        first, numbers = parts[0], sorted(part.get("InConcatenationNumber", 1) for part in parts)
        is_whole = numbers == list(range(1, first.get("InConcatenationTotalNumber", len(parts)) + 1))
        if first.get("DimensionOrganizationType") == "TILED_FULL":
            is_whole &= sum(part.get("NumberOfFrames", 1) for part in parts) >= _tiles_per_plane(first)
        if not is_whole:
            raise _damaged(self._name, "a file is missing")


class Plane(TiledLevel):
    """One focal plane at depth `z`, in µm. `parts` are the headers of the files that its tiles are spread over."""

    def __init__(
        self,
        name: str,
        instances: list[WsiInstance],
        parts: list[Dataset],
        readers: list[WsiDicomReader],
        z: float,
        optical_path: str,
    ) -> None:
        self._name, self.parts, self.z, self._optical_path = name, parts, z, optical_path
        self._images = [
            (
                cast(WsiDicomImageData, instance.image_data),
                [reader for reader in readers if reader.uids.identifier == instance.identifier],
            )
            for instance in instances
        ]
        spacing = instances[0].pixel_spacing
        self.spacing_mm = spacing and (spacing.width, spacing.height)
        super().__init__(Box(0, 0, *instances[0].size.to_tuple()), (parts[0].Columns, parts[0].Rows))

    def _samples(self, column: int, row: int) -> np.ndarray | None:
        with _as_our_errors(self._name):
            for image, readers in self._images:
                index = image.tiles.get_frame_index(Point(column, row), self.z, self._optical_path)
                if index >= 0:
                    (reader,) = (reader for reader in readers if 0 <= index - reader.frame_offset < reader.frame_count)
                    return image.decoder.decode(self._frame(reader, index))
        return None

    def _frame(self, reader: WsiDicomReader, index: int) -> bytes:
        """wsidicom takes a compressed frame for one fragment, and would garble one that is stored as several."""
        if not reader.transfer_syntax.is_encapsulated:
            return reader.read_frame(index)
        frame = b"".join(generate_fragments(_fragments(reader, index - reader.frame_offset)))
        if frame.startswith((b"\xff\xd8", b"\xff\x4f")) and lacks_end_marker(frame):  # JPEG or JPEG 2000
            raise _damaged(self._name, "a tile stops before its end")
        return frame


class _Source(WsiDicomFileSource):
    """Some converters write a file for each focal plane, but state in each how many planes the whole stack has."""

    @staticmethod
    def _get_base_dataset(files: Iterable[WsiDicomReader]) -> WsiDataset:
        readers = list(files)
        for dataset in (reader.dataset for reader in readers):
            if dataset.states_tiled_full and not dataset.uids.concatenation and dataset.number_of_focal_planes > 1:
                header = dataset.as_dataset()
                if dataset.frame_count == _tiles_per_plane(header):
                    header.TotalPixelMatrixFocalPlanes = 1
        return WsiDicomFileSource._get_base_dataset(readers)


@contextmanager
def _as_our_errors(name: str) -> Iterator[None]:
    """Report a library's error without its own words, which quote paths and values."""
    try:
        yield
    except StainsegError:
        raise
    except Exception as error:
        raise _damaged(name, type(error).__name__) from None


def _damaged(name: str, cause: str) -> StainsegError:
    return StainsegError(f"{name}: the DICOM series is damaged or incomplete ({cause}); copy it again")


def _tiles_per_plane(header: Dataset) -> int:
    return -(-header.TotalPixelMatrixColumns // header.Columns) * -(-header.TotalPixelMatrixRows // header.Rows)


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
