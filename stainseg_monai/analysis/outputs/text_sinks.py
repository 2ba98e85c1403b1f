"""The table and the outlines as text: CSV, GeoJSON and ASAP's XML.

Numbers become text a whole column at a time, through orjson, which is several times as fast as formatting each.
"""

from itertools import groupby
from typing import Any

import numpy as np
import orjson

from stainseg_monai.analysis.measuring import COLUMNS
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.rows import Rows
from stainseg_monai.io.tables import table_bytes
from stainseg_monai.nuclei.asap import ASAP_START, asap_annotations, asap_end
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.ring_text import ring_texts
from stainseg_monai.nuclei.types import as_rgb, class_colours

_CSV_DECIMALS = 3
_GEOJSON_DECIMALS = {"area_um2": 1, "hematoxylin": 2, "type_confidence": 2}
_FEATURE_START = b'{"type":"Feature","geometry":{"type":"Polygon","coordinates":[['


def _json(array: np.ndarray) -> bytes:
    return orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)


def _rows_as_text(columns: list[np.ndarray]) -> list[bytes]:
    """Each row's numbers with commas between them. NaN is left empty."""
    numbers = np.column_stack(columns)
    if numbers.dtype.kind != "f":
        return _json(numbers.astype(int))[2:-2].split(b"],[")
    text = _json(numbers.round(_CSV_DECIMALS) + 0.0)[2:-2]  # the sum is never -0
    return (text.replace(b"null", b"") if b"n" in text else text).split(b"],[")


class _TextSink(Sink):
    """Its text is made by `encode_rows`, as that knows the ids."""

    needs_every_tile = False
    needs_rows = True

    def start(self) -> None:
        self._file = self.path.open("wb")

    def add_rows(self, text: bytes) -> None:
        self._file.write(text)

    def close(self) -> None:
        self._file.close()


class TableSink(_TextSink):
    file_name = "nuclei.csv"

    def start(self) -> None:
        super().start()
        self._file.write(",".join(COLUMNS).encode() + b"\n")

    def encode_rows(self, rows: Rows) -> bytes:
        pieces: list[list[bytes]] = []
        for dtype, group in groupby(rows.table.values(), key=lambda column: column.dtype):
            columns = list(group)
            pieces += [self._cells(c.tolist()) for c in columns] if dtype.kind == "O" else [_rows_as_text(columns)]
        return b"\n".join([*map(b",".join, zip(*pieces, strict=True)), b""])

    @staticmethod
    def _cells(texts: list[str]) -> list[bytes]:
        """Quoted where needed, safe in a spreadsheet, and on one line."""
        cells = {text: table_bytes([" ".join(text.splitlines())], []).rstrip(b"\r\n") for text in set(texts) if text}
        return list(map((cells | {"": b""}).__getitem__, texts))


class GeoJsonSink(_TextSink):
    """QuPath detections. QuPath wants a feature's own `id` to be a UUID, so ours goes among the measurements."""

    file_name = "nuclei.geojson"

    def prepare(self) -> None:
        types = self.analysis.analyzer.spec.types
        classes = [orjson.dumps({"name": name, "color": as_rgb(c)}) for name, c in class_colours(types).items()]
        properties = b']]},"properties":{"objectType":"detection","classification":%b,"measurements":{"id":'
        self._after_ring = np.array([properties % classification for classification in classes], object)
        self._measures = [name for name in _GEOJSON_DECIMALS if types or name != "type_confidence"]

    def start(self) -> None:
        super().start()
        self._file.write(b'{"type":"FeatureCollection","features":[\n')

    def encode_rows(self, rows: Rows) -> bytes:
        table, count = rows.table, len(rows.nuclei)
        columns = [[b"}}}," + _FEATURE_START] * count, ring_texts(self._placed(rows.nuclei))]
        columns += self._after_ring[rows.nuclei.types].tolist(), _json(table["id"])[1:-1].split(b",")
        for name in self._measures:
            numbers = _json(table[name].round(_GEOJSON_DECIMALS[name]))[1:-1].split(b",")
            columns += [f',"{name}":'.encode()] * count, numbers
        pieces = [b"}}}"] * (count * len(columns) + 1)
        for place, column in enumerate(columns):
            pieces[place : -1 : len(columns)] = column
        pieces[0] = b",\n" + _FEATURE_START if table["id"][0] > 1 else _FEATURE_START
        return b"".join(pieces)

    def finish(self, summary: dict[str, Any]) -> None:
        self._file.write(b"\n]}\n")

    def _placed(self, nuclei: Nuclei) -> Nuclei:
        """The nuclei in the file's coordinates."""
        return nuclei


class QuPathSink(GeoJsonSink):
    """For a slide that QuPath shows cropped to its scanned area, or not turned upright."""

    file_name = "nuclei.qupath.geojson"

    def _placed(self, nuclei: Nuclei) -> Nuclei:
        return nuclei.with_rings(self.analysis.slide.to_qupath(nuclei.vertices), nuclei.ring_sizes)


class AsapSink(_TextSink):
    file_name = "nuclei.xml"

    def prepare(self) -> None:
        self._colours = class_colours(self.analysis.analyzer.spec.types)

    def start(self) -> None:
        super().start()
        self._file.write(ASAP_START + b"<Annotations>\n")

    def encode_rows(self, rows: Rows) -> bytes:
        return asap_annotations(rows.nuclei, self._colours, int(rows.table["id"][0]))

    def finish(self, summary: dict[str, Any]) -> None:
        self._file.write(asap_end(self._colours))
