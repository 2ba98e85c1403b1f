"""The results in an output folder, opened for viewing. Nothing is written there."""

import threading
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.outputs.summaries import RESULT_FORMAT, SUMMARY, read_summary
from stainseg_monai.apps.viewer.density import RAMP
from stainseg_monai.apps.viewer.nuclei import ResultNuclei
from stainseg_monai.apps.viewer.originals import open_original
from stainseg_monai.apps.viewer.overlays import left_out_areas
from stainseg_monai.apps.viewer.replies import NotFound
from stainseg_monai.apps.viewer.tiles import describe_tiles
from stainseg_monai.cohort.results import ListedResult, listed_results
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.slides.opening import open_slide
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.nuclei.types import type_colours
from stainseg_monai.stain.flags import FLAGS

_OPEN_RESULTS = 2


class OpenResult:
    """One result folder, with whichever outputs it holds. `slides` is a folder in which to look for its slide."""

    def __init__(self, folder: Path, slides: Path | None) -> None:
        self._folder, self.summary = folder, read_summary(folder)
        if self.summary["format"] > RESULT_FORMAT:
            raise StainsegError(f"{folder}: written by a newer stainseg; upgrade to view it")
        summary, self._notices = self.summary, list[str]()
        normalized = self._open_normalized()
        original, notice = open_original(folder, summary, normalized, slides)
        self._notices += [notice] if notice else []
        self._stains = {
            name: slide for name, slide in {"original": original, "normalized": normalized}.items() if slide
        }

        self._type_colours = type_colours(list(summary.get("types", {})))
        bounds, size = Box(0, 0, summary["width"], summary["height"]), PixelSize(*summary["mpp_xy"])
        table, outlines = self.optional("nuclei.csv"), self.optional("nuclei.geojson")
        try:
            self.nuclei = ResultNuclei(table, outlines, self._type_colours, bounds, size)
        except StainsegError as error:
            self._notices.append(str(error))
            self.nuclei = ResultNuclei(table := None, outlines, self._type_colours, bounds, size)
        self._has_nuclei = bool(table or outlines)
        if not outlines:
            self._notices.append("This result has no outlines. To see them, run the slide with the output geojson.")

    def optional(self, name: str) -> Path | None:
        """An output file, unless it is missing or is a link that leads out of the result's folder."""
        path = self._folder / name
        return path if path.is_file() and path.resolve().parent == self._folder.resolve() else None

    def file(self, name: str) -> Path:
        if not (path := self.optional(name)):
            raise NotFound(f"the result has no {name}")
        return path

    def stain(self, name: str) -> Slide:
        if name not in self._stains:
            raise NotFound(f"the result has no {name} picture")
        return self._stains[name]

    def describe(self) -> dict[str, Any]:
        summary, area = self.summary, self.summary["scanned_area"]
        flags = [FLAGS.get(flag, flag) for flag in summary.get("flags", [])]
        types = summary.get("types", {})
        return {
            **{key: summary[key] for key in ("width", "height", "nuclei", "tissue_mm2")},
            "mpp": summary["mpp_xy"][0],  # the scale bar is horizontal
            "scanned": [area["x"], area["y"], area["x"] + area["width"], area["y"] + area["height"]],
            "stains": {name: describe_tiles(slide) for name, slide in self._stains.items()},
            "has_nuclei": self._has_nuclei,
            "types": [{"name": name, "colour": self._type_colours[name], "count": types[name]} for name in types],
            "measurements": self.nuclei.measurements,
            "ramp": RAMP,
            "has_regions": bool(self.optional("regions.geojson")),
            "left_out": {"kinds": left_out_areas(summary), "is_mapped": bool(self.optional("left_out.png"))},
            "flags": [*flags, *summary["notes"]],
            "notices": self._notices,
        }

    def _open_normalized(self) -> Slide | None:
        try:
            return open_slide(path) if (path := self.optional("normalized.ome.tif")) else None
        except StainsegError as error:
            self._notices.append(str(error))
            return None


class Results:
    """`folder` is one result, or holds many. A result is known by its folder's name."""

    def __init__(self, folder: Path, slides: Path | None = None) -> None:
        for given in filter(None, (folder, slides)):
            if not given.is_dir():
                raise StainsegError(
                    f"{given}: not a folder; give the one that stainseg run wrote, or that holds slides"
                )
        self._folder, self._slides = folder.resolve(), slides
        self._folders: dict[str, Path] = {}
        self._opened, self._opening = lru_cache(_OPEN_RESULTS)(self._open), threading.Lock()
        if not self.listed():
            raise StainsegError(f"{folder}: holds no results; give the folder that stainseg run --output wrote")

    def listed(self) -> list[dict[str, str]]:
        """Each result's name and caption. The folder is read afresh, so that a run in progress can be watched."""
        if summary := read_summary(self._folder):
            found = [ListedResult(summary["input"], self._folder, True)]
        else:
            found = listed_results(self._folder)
        self._folders = {_printable(result.folder.name): result.folder for result in found}
        return [{"name": _printable(result.folder.name), "caption": _caption(result)} for result in found]

    def open(self, name: str) -> OpenResult:
        """A name is only looked up among the results, and is never made into a path."""
        if not (folder := self._folders.get(name)) or not (folder / SUMMARY).is_file():
            raise NotFound(f"{name}: there is no such result here; choose one from the list")
        with self._opening:
            return self._opened(folder, (folder / SUMMARY).stat().st_mtime_ns)

    def read_ahead(self) -> None:
        """Read the first result's nuclei while the browser starts. The page reports any fault when it asks for them."""
        with suppress(StainsegError, OSError):
            self.open(next(iter(self._folders))).nuclei.places  # noqa: B018

    def _open(self, folder: Path, modified_ns: int) -> OpenResult:
        return OpenResult(folder, self._slides)


def _caption(result: ListedResult) -> str:
    remarks = [*read_summary(result.folder).get("flags", []), *([] if result.is_current else ["earlier run"])]
    return _printable(" · ".join([result.name, *remarks]))


def _printable(name: str) -> str:
    """A file's name need not be UTF-8, but JSON must."""
    return name.encode(errors="backslashreplace").decode()
