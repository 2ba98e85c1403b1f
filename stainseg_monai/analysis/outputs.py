"""One input to one folder of output files."""

import hashlib
import json
import os
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stainseg_monai import __version__
from stainseg_monai.analysis.analyzer import Analyzer, SlideAnalysis
from stainseg_monai.analysis.dicom_sinks import DICOM_SINKS, LEVEL_FILES
from stainseg_monai.analysis.report import ReportSink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.sinks import CubeSink, GeoJsonSink, LabelsSink, NiftiSink, NormalizedSink, Sink, TableSink
from stainseg_monai.errors import StainsegError
from stainseg_monai.io.atomic import whole_folder
from stainseg_monai.io.images import open_slide
from stainseg_monai.io.listing import file_stem

RESULT_FORMAT = 1
SUMMARY = "summary.json"
SINKS: dict[str, type[Sink]] = {
    "normalized": NormalizedSink,
    "geojson": GeoJsonSink,
    "table": TableSink,
    "report": ReportSink,
    "labels": LabelsSink,
    "nifti": NiftiSink,
    "cube": CubeSink,
}
DEFAULT_OUTPUTS = ("normalized", "geojson", "table", "report")
_ALL_SINKS = SINKS | DICOM_SINKS
_OUR_FILES = frozenset({SUMMARY, *LEVEL_FILES, *(sink.file_name for sink in _ALL_SINKS.values())})


def parse_outputs(outputs: str | Iterable[str] | None) -> list[str]:
    if outputs is None:
        return list(DEFAULT_OUTPUTS)
    names = {name.strip().lower() for name in (outputs.split(",") if isinstance(outputs, str) else outputs)}
    if unknown := names - {*_ALL_SINKS, "dicom", "summary", ""}:
        raise StainsegError(f"unknown output {min(unknown)!r}; choose from {', '.join(_ALL_SINKS)}, dicom, summary")
    return [name for name in _ALL_SINKS if name in names or ("dicom" in names and name in DICOM_SINKS)]


def analyse_file(
    analyzer: Analyzer,
    path: str | Path,
    output_dir: str | Path,
    mpp: float | None = None,
    outputs: str | Iterable[str] | None = None,
    progress: bool = False,
) -> Path:
    """Write the image's outputs into a folder of its own under `output_dir`, and return that folder."""
    path, names = Path(path), parse_outputs(outputs)
    source_id = hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:16]
    with open_slide(path) as slide:
        analysis = analyzer.prepare(slide, slide.pixel_size(mpp))
        folder = _folder_for(Path(output_dir), file_stem(path), source_id)
        with open_sinks(analysis, folder, names) as (scratch, sinks):
            count, tissue_mm2 = stream(analysis, sinks, path.name if progress else None)
            summary = {
                "format": RESULT_FORMAT,
                "input": path.name,
                "source_id": source_id,
                "nuclei": count,
                "tissue_mm2": round(tissue_mm2, 6),
                "mpp_source": "file" if mpp is None else "stated",
                **_describe(analysis, names),
            }
            for sink in sinks:
                sink.finish(summary)
            (scratch / SUMMARY).write_text(json.dumps(summary, indent=2) + "\n", encoding="utf-8")
    return folder


@contextmanager
def open_sinks(analysis: SlideAnalysis, folder: Path, names: Iterable[str]) -> Iterator[tuple[Path, list[Sink]]]:
    """Yield a scratch folder and the sinks that write to it. It becomes `folder` if the block succeeds."""
    with whole_folder(folder, replaces=_OUR_FILES) as scratch, ExitStack() as stack:
        yield scratch, [stack.enter_context(closing(_ALL_SINKS[name](scratch, analysis))) for name in names]


def _folder_for(output_dir: Path, stem: str, source_id: str) -> Path:
    """The stem alone, unless that folder holds something other than this input's results."""
    folder, own = output_dir / stem, output_dir / f"{stem}-{source_id[:8]}"
    if own.exists() or not stem.strip("."):
        return own
    try:
        is_ours = json.loads((folder / SUMMARY).read_bytes())["source_id"] == source_id
    except (OSError, ValueError, KeyError, TypeError):
        is_ours = not folder.exists()
    return folder if is_ours else own


def stream(analysis: SlideAnalysis, sinks: list[Sink], progress_label: str | None = None) -> tuple[int, float]:
    """Pass every tile to the sinks, and return the count of nuclei and the mm² of tissue."""

    def in_worker(tile: TileResult) -> None:
        for sink in sinks:
            sink.add_unordered(tile)

    count, tissue_mm2 = 0, 0.0
    with closing(analysis.results(in_worker)) as tiles:
        for tile in tqdm(tiles, progress_label, len(analysis.tiles), unit="tile", disable=progress_label is None):
            for sink in sinks:
                sink.add(tile, first_id=count + 1)
            count, tissue_mm2 = count + len(tile.nuclei), tissue_mm2 + tile.tissue_mm2
    return count, tissue_mm2


def _describe(analysis: SlideAnalysis, outputs: list[str]) -> dict[str, Any]:
    analyzer = analysis.analyzer
    return {
        "mpp": analysis.pixel_size.mean,
        "mpp_xy": list(analysis.pixel_size),
        "width": analysis.slide.bounds.width,
        "height": analysis.slide.bounds.height,
        "notes": ["Too little H&E was found to fit a stain to."] if analysis.sample.is_blank else [],
        "settings": {**analyzer.settings, "outputs": outputs},
        "weights_sha256": analyzer.bundle.checksum,
        "weights_licence": analyzer.bundle.provenance["licence"],
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    return {"stainseg_monai": __version__, **{name: version(name) for name in ("monai", "torch", "openvino", "numpy")}}
