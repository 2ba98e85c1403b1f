"""The table and the outlines as text: CSV, GeoJSON and ASAP's XML.

Numbers become text a whole column at a time, through orjson, which is several times as fast as formatting each.
"""

from dataclasses import replace
from itertools import chain, groupby
from typing import Any

import numpy as np
import orjson

from stainseg_monai.analysis.measuring import COLUMNS
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import Rows, TileResult
from stainseg_monai.io.tables import table_bytes
from stainseg_monai.nuclei.asap import ASAP_START, asap_annotations, asap_end
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.types import as_rgb, class_colours

_CSV_DECIMALS = 3
_GEOJSON_DECIMALS = {"area_um2": 1, "hematoxylin": 2, "type_confidence": 2}


def _json(array: np.ndarray) -> bytes:
    return orjson.dumps(np.ascontiguousarray(array), option=orjson.OPT_SERIALIZE_NUMPY)


def _rows_as_text(columns: list[np.ndarray]) -> list[bytes]:
    """Each row's numbers with commas between them. NaN is left empty."""
    return _json(np.column_stack(columns))[2:-2].replace(b"null", b"").split(b"],[")


class _TextSink(Sink):
    needs_every_tile = False

    def start(self) -> None:
        self._file = self.path.open("wb")

    def close(self) -> None:
        self._file.close()


class TableSink(_TextSink):
    file_name = "nuclei.csv"
    needs_rows = True

    def start(self) -> None:
        super().start()
        self._file.write(",".join(COLUMNS).encode() + b"\n")

    def add_rows(self, rows: Rows) -> None:
        pieces: list[list[bytes]] = []
        for dtype, columns in groupby(rows.table.values(), key=lambda column: column.dtype):
            if dtype.kind == "O":
                pieces += map(self._cells, columns)
            else:
                numbers = [c.round(_CSV_DECIMALS) + 0.0 if dtype.kind == "f" else c.astype(int) for c in columns]
                pieces.append(_rows_as_text(numbers))
        self._file.write(b"\n".join(map(b",".join, zip(*pieces, strict=True))) + b"\n")

    @staticmethod
    def _cells(texts: np.ndarray) -> list[bytes]:
        """Quoted where needed, safe in a spreadsheet, and on one line."""
        cells = {text: text and table_bytes([" ".join(text.splitlines())], []).rstrip(b"\r\n") for text in set(texts)}
        return list(map((cells | {"": b""}).__getitem__, texts))  # type: ignore[arg-type]


class GeoJsonSink(_TextSink):
    """QuPath detections. QuPath wants a feature's own `id` to be a UUID, so ours goes among the measurements."""

    file_name = "nuclei.geojson"
    needs_measures = True

    def start(self) -> None:
        super().start()
        types = self.analysis.analyzer.spec.types
        classes = [orjson.dumps({"name": name, "color": as_rgb(c)}) for name, c in class_colours(types).items()]
        self._classes = np.array(classes, object)
        self._measures = [name for name in _GEOJSON_DECIMALS if types or name != "type_confidence"]
        self._feature = (
            b'{"type":"Feature","geometry":{"type":"Polygon","coordinates":[[%b]]},'
            b'"properties":{"objectType":"detection","classification":%b,"measurements":{"id":%d'
            + "".join(f',"{name}":%b' for name in self._measures).encode()
            + b"}}}"
        )
        self._file.write(b'{"type":"FeatureCollection","features":[\n')

    def add(self, tile: TileResult, first_id: int) -> None:
        if not (count := len(tile.nuclei)):
            return
        numbers = [_json(tile.table[name].round(_GEOJSON_DECIMALS[name]))[1:-1].split(b",") for name in self._measures]
        columns = self._rings(tile.nuclei), self._classes[tile.nuclei.types], range(first_id, first_id + count)
        self._file.write(b",\n" if first_id > 1 else b"")
        values = tuple(chain.from_iterable(zip(*columns, *numbers, strict=True)))
        self._file.write(b",".join([self._feature] * count) % values)

    def finish(self, summary: dict[str, Any]) -> None:
        self._file.write(b"\n]}\n")

    def _rings(self, nuclei: Nuclei) -> list[bytes]:
        ends = np.cumsum(nuclei.ring_sizes + 1)[:-1]
        with_gaps = np.insert(nuclei.vertices[nuclei.closed_order], ends, np.nan, axis=0)
        return _json(with_gaps)[1:-1].replace(b".0,", b",").replace(b".0]", b"]").split(b",[null,null],")


class QuPathSink(GeoJsonSink):
    """For a slide that QuPath shows cropped to its scanned area, or not turned upright."""

    file_name = "nuclei.qupath.geojson"

    def _rings(self, nuclei: Nuclei) -> list[bytes]:
        return super()._rings(replace(nuclei, vertices=self.analysis.slide.to_qupath(nuclei.vertices)))


class AsapSink(_TextSink):
    file_name = "nuclei.xml"

    def start(self) -> None:
        super().start()
        self._colours = class_colours(self.analysis.analyzer.spec.types)
        self._file.write(ASAP_START + b"<Annotations>\n")

    def add(self, tile: TileResult, first_id: int) -> None:
        self._file.write(asap_annotations(tile.nuclei, self._colours, first_id))

    def finish(self, summary: dict[str, Any]) -> None:
        self._file.write(asap_end(self._colours))
