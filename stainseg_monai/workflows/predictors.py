"""Where the nuclei to be scored come from: a model, or files that were saved earlier."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.summaries import read_summary
from stainseg_monai.cohort.results import listed_results
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.io.annotations.fields import FieldLabels, read_field_labels
from stainseg_monai.io.annotations.instances import centres_of, renumbered
from stainseg_monai.io.annotations.masks import read_mask
from stainseg_monai.io.annotations.pairing import bare_name, label_files, untagged_name
from stainseg_monai.io.annotations.reading import Canvas, holds_shapes
from stainseg_monai.io.slides.slide import MAX_UNTILED_PIXELS, Slide
from stainseg_monai.io.tables import read_table

_RUN_MASKS = ("labels.ome.tif", "labels.nii.gz")
_RUN_OUTLINES, _RUN_TABLE = "nuclei.geojson", "nuclei.csv"


class Predictor(ABC):
    """A source of nuclei to score. `types` are those that it can give, if known, and `files` those it has read."""

    def __init__(self, name: str, types: Sequence[str] = ()) -> None:
        self.name, self.types = name, types
        self.files: list[Path] = []

    @abstractmethod
    def nuclei(
        self, image: Path, slide: Slide, box: Box, rgb: np.ndarray | None, pixel_size: PixelSize | None
    ) -> FieldLabels:
        """The nuclei in a box of an image."""


def _typed(ids: np.ndarray, type_of_id: np.ndarray | None) -> FieldLabels:
    ids, present = renumbered(ids)
    types = np.full(len(present), "", object) if type_of_id is None else np.asarray(type_of_id, object)[present - 1]
    return FieldLabels(ids, centres_of(ids), types, ids >= 0)


class ModelPredictor(Predictor):
    def __init__(self, analyzer: Analyzer, name: str | None = None) -> None:
        super().__init__(name or analyzer.bundle.provenance["name"], analyzer.spec.types)
        self._analyzer = analyzer

    def nuclei(
        self, image: Path, slide: Slide, box: Box, rgb: np.ndarray | None, pixel_size: PixelSize | None
    ) -> FieldLabels:
        result = self._analyzer(slide.read(box) if rgb is None else rgb, pixel_size)
        return _typed(result.labels, result.table["type"] if self.types else None)


class SavedFiles:
    """Finds what was saved for an image, in one file, in a folder of files, or in the output of `stainseg run`.

    Of an output folder, only the results of the latest run count.
    """

    def __init__(self, path: Path, files: Sequence[Path]) -> None:
        self.path = path
        self.is_single = path.is_file() or bool(read_summary(path))
        listed = [] if self.is_single else listed_results(path)
        self._what = "result of its latest run" if listed else "file"
        self._exact: dict[str, list[Path]] = defaultdict(list)
        self._loose: dict[str, list[Path]] = defaultdict(list)
        for result in (result for result in listed if result.is_current):
            stem = bare_name(Path(read_summary(result.folder)["input"]))
            self._exact[stem].append(result.folder)
            self._exact[f"{Path(result.name).parent.name}/{stem}"].append(result.folder)
        for file in [] if listed else files:
            self._exact[bare_name(file)].append(file)
            self._loose[untagged_name(file)].append(file)

    def of(self, image: Path) -> Path:
        """The file or result folder with the name of that image, or of that label's image."""
        if self.is_single:
            return self.path
        name = bare_name(image)
        for key in (f"{image.parent.name}/{name}", name, untagged_name(image)):
            if found := self._exact.get(key) or self._loose.get(key):
                if len(found) > 1:
                    raise StainsegError(f"{found[0]} and {found[1].name} are both for {name}; name the one to score")
                return found[0]
        raise StainsegError(f"{self.path}: has no {self._what} named {name}; analyse that image too, or leave it out")


class SavedPredictor(Predictor):
    """Masks, outlines or points in any form that labels may have, or the results of `stainseg run`."""

    def __init__(self, path: str | Path, classes: Mapping[str, str] | None = None) -> None:
        super().__init__(str(path))
        if not (path := Path(path)).exists():
            raise StainsegError(f"{path}: no such file or folder; check the path")
        self.saved, self._classes = SavedFiles(path, label_files(path) if path.is_dir() else []), classes

    def canvas(self, image: Path) -> Canvas | None:
        """The image's size, and what else a run recorded of it. Saved outlines do not tell."""
        saved = self.saved.of(image)
        if not (summary := read_summary(saved if saved.is_dir() else saved.parent)):
            return None if holds_shapes(saved) else canvas_of_mask(saved, image)
        x, y, width, height = (summary["scanned_area"][key] for key in ("x", "y", "width", "height"))
        bounds = Box(0, 0, summary["width"], summary["height"])
        return Canvas(image.name, bounds, Box(x, y, x + width, y + height), PixelSize(*summary["mpp_xy"]))

    def nuclei(
        self, image: Path, slide: Slide, box: Box, rgb: np.ndarray | None, pixel_size: PixelSize | None
    ) -> FieldLabels:
        if (saved := self.saved.of(image)).is_file():
            self.files.append(saved)
            return read_field_labels(slide, box, label=saved, classes=self._classes, rgb=rgb)
        self.files += saved.iterdir()
        mask = next((saved / name for name in _RUN_MASKS if (saved / name).is_file()), None)
        if mask and slide.bounds.area <= MAX_UNTILED_PIXELS:
            if (ids := read_mask(mask).values).shape != slide.bounds.shape:
                raise StainsegError(f"{mask}: has not the size of {slide.name}; score it against its own image")
            return _typed(ids[box.within(slide.bounds)].astype(np.int32), _types_in(saved / _RUN_TABLE, ids.max()))
        if not (saved / _RUN_OUTLINES).is_file():
            raise StainsegError(f"{saved}: holds no nuclei to score; run again with --outputs labels,table")
        return read_field_labels(Canvas(slide.name, slide.bounds), box, label=saved / _RUN_OUTLINES)


def canvas_of_mask(path: Path, image: Path) -> Canvas:
    height, width = read_mask(path).values.shape[:2]
    return Canvas(image.name, Box(0, 0, width, height))


def _types_in(table: Path, count: int) -> np.ndarray | None:
    """The type of each id from 1, if the run wrote a table with types."""
    header, rows = read_table(table, ["id"]) if table.is_file() else ([], [])
    if "type" not in header:
        return None
    by_id = {row[header.index("id")]: row[header.index("type")] for _, row in rows}
    return np.array([by_id.get(str(number), "") for number in range(1, count + 1)], object)
