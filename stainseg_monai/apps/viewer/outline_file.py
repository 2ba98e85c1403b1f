"""Fetch single nuclei from `nuclei.geojson` without parsing it, as it may run to gigabytes.

stainseg writes the features compactly and in order of id, so the block that holds an id is found by bisection.
"""

import re
import sys
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from stainseg_monai.apps.viewer.places import Places, type_codes
from stainseg_monai.core.errors import StainsegError

_FEATURE = b'{"type":"Feature",'
_ID = re.compile(rb'"id":(\d+)')
_FIRST_VERTEX = re.compile(rb'"coordinates":\[\[\[([^,]+),([^]]+)')
_CLASS = re.compile(rb'"classification":\{"name":("(?:[^"\\]|\\.)*")')
_BLOCK_BYTES = 2**16


class OutlineFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._blocks = range(-(-path.stat().st_size // _BLOCK_BYTES))
        self._first_id = cache(self._read_first_id)

    def rings(self, ids: Sequence[int]) -> Iterator[bytes]:
        """The JSON text of each nucleus's outline, a list of [x, y]. The ids must ascend."""
        for feature in self._features(ids):
            start = feature.index(b"[[[") + 1
            yield feature[start : feature.index(b"]]", start) + 2]

    def measurements(self, nucleus: int) -> dict[str, Any]:
        feature = next(self._features([nucleus]))
        start = feature.index(b"{", feature.index(b'"measurements":'))
        return orjson.loads(feature[start : feature.index(b"}", start) + 1])

    def read_places(self, types: Sequence[str]) -> Places:
        """Read the places of a result that has no table. A nucleus's first vertex stands for its centre."""
        parts = []
        for block in self._blocks:
            if features := self._block(block):
                text = b"".join(features)
                x, y = np.array(_FIRST_VERTEX.findall(text), bytes).reshape(-1, 2).astype(np.float32).T
                names = np.array(orjson.loads(b"[%s]" % b",".join(_CLASS.findall(text))), str)
                codes = type_codes(names, types) if len(names) == len(x) else np.zeros(len(x), np.uint8)
                parts.append(Places(np.arange(len(x), dtype=np.int32) + self._id_of(features[0]), x, y, codes))
        return Places.joined(parts)

    def _features(self, ids: Sequence[int]) -> Iterator[bytes]:
        features: list[bytes] = []
        first = 0
        for nucleus in ids:
            if nucleus - first >= len(features):
                features = self._block(max(bisect_right(self._blocks, nucleus, key=self._first_id) - 1, 0))
                first = self._id_of(features[0]) if features else 0
                if not 0 <= nucleus - first < len(features) or self._id_of(features[-1]) != first + len(features) - 1:
                    raise self._changed()
            yield features[nucleus - first]

    def _block(self, block: int) -> list[bytes]:
        """The features that start in a block, each without its opening."""
        with self._path.open("rb") as file:
            file.seek(block * _BLOCK_BYTES)
            text = file.read(_BLOCK_BYTES + len(_FEATURE) - 1)
            if not (features := text.split(_FEATURE)[1:]):
                return []
            rest = features.pop()
            while _FEATURE not in rest and (more := file.read(4096)):
                rest += more
        return [*features, rest.partition(_FEATURE)[0]]

    def _read_first_id(self, block: int) -> int:
        """The id of the first feature that starts in this block or after it."""
        for later in self._blocks[block:]:
            if features := self._block(later):
                return self._id_of(features[0])
        return sys.maxsize

    def _id_of(self, feature: bytes) -> int:
        if not (match := _ID.search(feature)):
            raise self._changed()
        return int(match[1])

    def _changed(self) -> StainsegError:
        return StainsegError(f"{self._path}: not as stainseg wrote it; restore it, or run the slide again")
