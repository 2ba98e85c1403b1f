"""The table for data science: GeoParquet and AnnData. Their libraries come with the extra `formats`."""

import importlib
from types import ModuleType
from typing import Any

import numpy as np
import orjson
import shapely

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.rows import Rows, empty_table
from stainseg_monai.core.errors import StainsegError

LIBRARIES = {"parquet": "pyarrow.parquet", "anndata": "h5py"}
_ROWS_PER_GROUP = 32_768
_ROWS_PER_CHUNK = 2048
_IN_OBS = ("id", "type", "type_confidence", "confidence", "region", "on_border", "x_px", "y_px")
_SPATIAL = ("x_um", "y_um")


def import_for(output: str) -> ModuleType:
    """The library that the output `parquet` or `anndata` needs."""
    try:
        return importlib.import_module(LIBRARIES[output])
    except ImportError as error:
        raise StainsegError(
            f"the output '{output}' needs an extra; run `pip install '.[formats]'` in the clone"
        ) from error


class ParquetSink(Sink):
    """GeoParquet 1.1. Every result has the same schema and names its `slide`, so a cohort reads as one table."""

    file_name = "nuclei.parquet"
    needs_every_tile = False
    needs_rows = True

    def prepare(self) -> None:
        import_for("parquet")
        import pyarrow as pa

        fields = [
            (name, pa.string() if c.dtype == object else pa.from_numpy_dtype(c.dtype))
            for name, c in empty_table().items()
        ]
        # A null `crs` says that the coordinates, which are level-0 pixels, are on no map of the Earth.
        geometry = {"encoding": "WKB", "geometry_types": ["Polygon"], "crs": None}
        metadata = {
            "geo": orjson.dumps({"version": "1.1.0", "primary_column": "geometry", "columns": {"geometry": geometry}})
        }
        self._schema = pa.schema([*fields, ("slide", pa.string()), ("geometry", pa.binary())], metadata)
        self._slide = self.analysis.name.encode(errors="replace").decode()

    def start(self) -> None:
        self._writer = import_for("parquet").ParquetWriter(
            self.path, self._schema, compression="zstd", use_dictionary=["type", "region", "slide"]
        )
        self._batches: list[Any] = []

    def encode_rows(self, rows: Rows) -> Any:
        import pyarrow as pa

        columns = [*rows.table.values(), [self._slide] * len(rows.nuclei), shapely.to_wkb(rows.nuclei.polygons())]
        # As pandas has it, NaN is a missing value. SQL's averages would otherwise be NaN.
        arrays = [pa.array(c, field.type, from_pandas=True) for c, field in zip(columns, self._schema, strict=True)]
        return pa.record_batch(arrays, schema=self._schema)

    def add_rows(self, batch: Any) -> None:
        self._batches.append(batch)
        if sum(map(len, self._batches)) >= _ROWS_PER_GROUP:
            self._write_group()

    def finish(self, summary: dict[str, Any]) -> None:
        if self._batches:
            self._write_group()

    def close(self) -> None:
        self._writer.close()

    def _write_group(self) -> None:
        import pyarrow as pa

        self._writer.write_table(pa.Table.from_batches(self._batches))
        self._batches.clear()


def _encoded(node: Any, kind: str, version: str = "0.2.0", **attributes: Any) -> Any:
    node.attrs.update({"encoding-type": kind, "encoding-version": version, **attributes})
    return node


class AnnDataSink(Sink):
    """Follows AnnData's on-disk format with h5py, since the anndata library writes only what is all in memory.

    `X` holds the measurements, `obs` what describes each nucleus, and `obsm["spatial"]` its centroid in µm.
    """

    file_name = "nuclei.h5ad"
    needs_every_tile = False
    needs_rows = True

    def prepare(self) -> None:
        region = self.analysis.region
        self._measures = [name for name in empty_table() if name not in (*_IN_OBS, *_SPATIAL)]
        self._categories = {
            "type": list(self.analysis.analyzer.spec.types),
            "region": [part.name for part in region.parts] if region else [],
        }
        self._codes = {
            column: {name: code for code, name in enumerate(names)} | {"": -1}
            for column, names in self._categories.items()
        }

    def start(self) -> None:
        h5py, table, categories = import_for("anndata"), empty_table(), self._categories
        self._text = h5py.string_dtype()
        self._file = _encoded(h5py.File(self.path, "w", locking=False), "anndata", "0.1.0")
        for name in ("obsm", "uns"):
            _encoded(self._file.create_group(name), "dict", "0.1.0")
        for name, columns in (("obs", _IN_OBS), ("var", ())):
            order: dict[str, Any] = {"_index": "_index", "column-order": np.array(columns, self._text)}
            _encoded(self._file.create_group(name), "dataframe", **order)
        self._strings("var/_index", self._measures)
        self._growing("X", np.float32, len(self._measures))
        self._growing("obsm/spatial", float, len(_SPATIAL))
        _encoded(self._growing("obs/_index", self._text), "string-array")
        for name in _IN_OBS:
            if name in categories:
                _encoded(self._file.create_group(f"obs/{name}"), "categorical", ordered=False)
                self._strings(f"obs/{name}/categories", categories[name])
                self._growing(f"obs/{name}/codes", np.int32)
            else:
                self._growing(f"obs/{name}", table[name].dtype)

    def encode_rows(self, rows: Rows) -> dict[str, np.ndarray]:
        """The values to append, under the path of each dataset."""
        table = rows.table
        values = {
            "X": np.column_stack([table[name] for name in self._measures]).astype(np.float32),
            "obsm/spatial": np.column_stack([table[name] for name in _SPATIAL]),
            "obs/_index": table["id"].astype(bytes),
        }
        for name in _IN_OBS:
            if name in self._codes:
                values[f"obs/{name}/codes"] = np.array(list(map(self._codes[name].get, table[name])), np.int32)
            else:
                values[f"obs/{name}"] = table[name]
        return values

    def add_rows(self, part: dict[str, np.ndarray]) -> None:
        for path, values in part.items():
            dataset = self._file[path]
            dataset.resize(len(dataset) + len(values), axis=0)
            dataset[-len(values) :] = values

    def finish(self, summary: dict[str, Any]) -> None:
        slide = self.analysis.name.encode(errors="replace").decode()
        _encoded(self._file.create_dataset("uns/slide", data=slide, dtype=self._text), "string")
        _encoded(self._file.create_dataset("uns/mpp", data=self.analysis.pixel_size.mean), "numeric-scalar")

    def close(self) -> None:
        self._file.close()

    def _strings(self, path: str, strings: list[str]) -> None:
        _encoded(self._file.create_dataset(path, data=np.array(strings, self._text)), "string-array")

    def _growing(self, path: str, dtype: Any, *width: int) -> Any:
        shapes = {"shape": (0, *width), "maxshape": (None, *width), "chunks": (_ROWS_PER_CHUNK, *width)}
        return _encoded(self._file.create_dataset(path, dtype=dtype, **shapes), "array")
