"""Analyse several inputs, going on past those that fail."""

import json
import logging
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.dicom_sinks import DICOM_SINKS, as_dicom_source
from stainseg_monai.analysis.outputs import SUMMARY, analyse_file, parse_outputs
from stainseg_monai.errors import StainsegError
from stainseg_monai.io.geometry import PixelSize
from stainseg_monai.io.images import open_slide
from stainseg_monai.io.listing import list_images

logger = logging.getLogger(__name__)


def list_items(inputs: str | Path | Iterable[str | Path]) -> list[dict[str, Any]]:
    """Files, folders and manifests as the items of a MONAI dataset."""
    return [{"image": str(entry.image), "mpp": entry.mpp} for entry in list_images(inputs)]


class Batch:
    """What `stainseg run` and a bundle's `evaluator` both run. An item's own `mpp` wins over the common one."""

    def __init__(
        self,
        analyzer: Analyzer,
        items: Sequence[dict[str, Any]],
        output_dir: str | Path,
        mpp: float | None = None,
        outputs: str | Iterable[str] | None = None,
    ) -> None:
        self.analyzer, self.output_dir, self.outputs = analyzer, Path(output_dir), parse_outputs(outputs)
        common_mpp = None if mpp is None else PixelSize.stated(mpp).x
        self.jobs = [(Path(item["image"]), item.get("mpp") or common_mpp) for item in items]

    def run(self) -> list[Path]:
        """The result folders. If any input failed, raises once the others are done."""
        if not self.jobs:
            raise StainsegError("no input given; name an image, a slide, a folder or a manifest")
        if self.output_dir.is_file():
            raise StainsegError(f"{self.output_dir}: is a file; name a folder for the output")
        if len(self.jobs) == 1:
            return [self._analyse(*self.jobs[0])]
        folders = []
        # Every file is opened first, so that its fault shows now and not hours in.
        for path, mpp in [job for job in self.jobs if self._is_readable(*job)]:
            try:
                folders.append(self._analyse(path, mpp))
            except StainsegError as error:
                logger.error("%s", error)
        if failures := len(self.jobs) - len(folders):
            raise StainsegError(f"{failures} of {len(self.jobs)} inputs failed, as named above")
        return folders

    def _is_readable(self, path: Path, mpp: float | None) -> bool:
        try:
            with open_slide(path) as slide:
                if mpp is None:
                    slide.pixel_size()
                if DICOM_SINKS.keys() & self.outputs:
                    as_dicom_source(slide)
        except StainsegError as error:
            logger.error("%s", error)
            return False
        return True

    def _analyse(self, path: Path, mpp: float | None) -> Path:
        folder = analyse_file(self.analyzer, path, self.output_dir, mpp, self.outputs, progress=True)
        logger.info("%s: %d nuclei, in %s", path.name, json.loads((folder / SUMMARY).read_bytes())["nuclei"], folder)
        return folder
