"""A result's nuclei, as the page asks for them: those of a view, the density map, or one by its id."""

import threading
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stainseg_monai.apps.viewer.density import DensityMap
from stainseg_monai.apps.viewer.outline_file import OutlineFile
from stainseg_monai.apps.viewer.places import Places
from stainseg_monai.apps.viewer.replies import NotFound
from stainseg_monai.apps.viewer.table_file import TableFile
from stainseg_monai.core.geometry import Box, PixelSize

MAX_OUTLINES = 25_000  # in one view; past it the page shows the density map
_RANGE_PERCENTILES = (2, 98)
_UNKNOWN_TYPE_COLOUR = "#888888"


class ResultNuclei:
    """Reads the table, the outlines or both. `type_colours` has the result's types in order."""

    def __init__(
        self, table: Path | None, outlines: Path | None, type_colours: dict[str, str], bounds: Box, size: PixelSize
    ) -> None:
        self._table = TableFile(table) if table else None
        self._outlines = OutlineFile(outlines) if outlines else None
        self._type_colours, self._bounds, self._pixel_size = type_colours, bounds, size
        measured = self._table.measurements if self._table else []
        self.measurements = [name for name in measured if type_colours or name != "type_confidence"]
        self._places: Places | None = None
        self._reading = threading.Lock()  # requests that arrive together read a large file once
        self.density = lru_cache(8)(self._density)

    @property
    def places(self) -> Places:
        with self._reading:
            if self._places is None:
                file = self._table or self._outlines
                self._places = file.read_places(list(self._type_colours)) if file else Places.joined([])
            return self._places

    def in_view(self, box: Box, colour: str, hidden_types: tuple[int, ...]) -> dict[str, Any]:
        """The nuclei whose centre is in `box`, with what colours them. Empty, if there are too many to draw."""
        places = self.places
        chosen = places.within(box)
        chosen = chosen[~np.isin(places.types[chosen], hidden_types)]
        if len(chosen) > MAX_OUTLINES:
            return {}
        answer: dict[str, Any] = {"ids": places.ids[chosen], "types": places.types[chosen]}
        if self._outlines:
            answer["rings"] = orjson.Fragment(b"[%s]" % b",".join(self._outlines.rings(answer["ids"].tolist())))
        else:
            answer["centres"] = np.column_stack([places.x[chosen], places.y[chosen]])
        if (values := self._measurement(colour)) is not None:
            answer |= {"values": values[chosen], "range": _colour_range(values)}
        return answer

    def one(self, nucleus: int) -> dict[str, Any]:
        if not len(found := np.flatnonzero(self.places.ids == nucleus)):
            raise NotFound(f"the result has no nucleus {nucleus}")
        if self._outlines and not self._table:
            return self._outlines.measurements(nucleus)
        cells = self._table.row(found[0]) if self._table else {}
        return {name: text if name in ("type", "region") else _as_number(text) for name, text in cells.items() if text}

    def _density(self, colour: str, hidden_types: tuple[int, ...]) -> dict[str, Any]:
        places, values = self.places, self._measurement(colour)
        shown = ~np.isin(places.types, hidden_types) & (values is None or np.isfinite(values))
        density = DensityMap(places.x[shown], places.y[shown], self._bounds, self._pixel_size)
        if values is not None:
            return density.by_mean(values[shown], *_colour_range(values))
        if colour == "type" and len(self._type_colours) - len(hidden_types) > 1:
            return density.by_type(places.types[shown], [*self._type_colours.values(), _UNKNOWN_TYPE_COLOUR])
        return density.by_density()

    def _measurement(self, colour: str) -> np.ndarray | None:
        if colour in ("type", "density"):
            return None
        if not self._table or colour not in self.measurements:
            raise NotFound(f"the result has no measurement {colour}")
        with self._reading:
            return self._table.column(colour)


def _colour_range(values: np.ndarray) -> tuple[float, float]:
    """The ends of the colour scale. They are the same for every view of a slide, so a colour keeps its meaning."""
    sample = values[:: len(values) // 50_000 + 1]
    if not len(sample := sample[np.isfinite(sample)]):
        return 0.0, 1.0
    low, high = np.percentile(sample, _RANGE_PERCENTILES).tolist()
    return (low, high) if high > low else (low, low + 1)


def _as_number(text: str) -> float | str:
    try:
        return number if np.isfinite(number := float(text)) else "–"
    except ValueError:
        return text
