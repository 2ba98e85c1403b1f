"""One input to one folder of output files."""

import json
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from tqdm import tqdm

from stainseg_monai import __version__
from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.dicom_sinks import DICOM_SINKS, LEVEL_FILES
from stainseg_monai.analysis.outputs.jobs import SUMMARY, Job
from stainseg_monai.analysis.outputs.quality import QualitySink, TissueSink
from stainseg_monai.analysis.outputs.report import ReportSink
from stainseg_monai.analysis.outputs.sinks import (
    CubeSink,
    GeoJsonSink,
    LabelsSink,
    NiftiSink,
    NormalizedSink,
    QuPathSink,
    Sink,
    TableSink,
)
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.atomic import reserved_folder, whole_folder
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.regions import read_region
from stainseg_monai.io.slides.opening import open_slide

RESULT_FORMAT = 1
SINKS: dict[str, type[Sink]] = {
    "normalized": NormalizedSink,
    "geojson": GeoJsonSink,
    "table": TableSink,
    "report": ReportSink,
    "labels": LabelsSink,
    "nifti": NiftiSink,
    "cube": CubeSink,
    "tissue": TissueSink,
}
DEFAULT_OUTPUTS = ("normalized", "geojson", "table", "report")
_CHOICES = SINKS | DICOM_SINKS
_EVERY_SINK: dict[str, type[Sink]] = {**_CHOICES, "quality": QualitySink, "qupath": QuPathSink}
_OUR_FILES = frozenset({SUMMARY, *LEVEL_FILES, *(sink.file_name for sink in _EVERY_SINK.values())})


def parse_outputs(outputs: str | Iterable[str] | None) -> list[str]:
    if outputs is None:
        return list(DEFAULT_OUTPUTS)
    names = {name.strip().lower() for name in (outputs.split(",") if isinstance(outputs, str) else outputs)}
    if unknown := names - {*_CHOICES, "dicom", "summary", ""}:
        raise StainsegError(f"unknown output {min(unknown)!r}; choose from {', '.join(_CHOICES)}, dicom, summary")
    return [name for name in _CHOICES if name in names or ("dicom" in names and name in DICOM_SINKS)]


def analyse_file(
    analyzer: Analyzer,
    path: str | Path,
    output_dir: str | Path,
    mpp: float | None = None,
    outputs: str | Iterable[str] | None = None,
    progress: bool = False,
    region: str | Path | None = None,
) -> Path:
    """Write the image's outputs into a folder of its own under `output_dir`, and return that folder."""
    job, names = Job(Path(path), mpp, None if region is None else Path(region)), parse_outputs(outputs)
    with reserved_results(job, Path(output_dir)) as folder:
        write_results(analyzer, job, folder, names, progress)
    return folder


@contextmanager
def reserved_results(job: Job, output_dir: Path) -> Iterator[Path]:
    """The job's folder, which no other run touches meanwhile."""
    with reserved_folder(job.possible_folders(output_dir)[0]):
        yield job.folder(output_dir)


def write_results(analyzer: Analyzer, job: Job, folder: Path, names: list[str], progress: bool) -> None:
    with open_slide(job.image) as slide:
        region = read_region(job.region, slide) if job.region else None
        fingerprint = job.fingerprint(analyzer, names)  # before the pixels are read, in case the file is still growing
        analysis = analyzer.prepare(slide, slide.pixel_size(job.mpp), region=region)
        extra = ["qupath"] if "geojson" in names and any(slide.scanned[:2]) else []
        with whole_folder(folder, replaces=_OUR_FILES) as scratch:
            with _opened(analysis, scratch, ["quality", *names, *extra]) as sinks:
                count, tissue_mm2 = stream(analysis, sinks, job.image.name if progress else None)
                summary = {
                    "format": RESULT_FORMAT,
                    "input": job.image.name,
                    "source_id": job.source_id,
                    "nuclei": count,
                    "tissue_mm2": round(tissue_mm2, 6),
                    "mpp_source": "file" if job.mpp is None else "stated",
                    **_describe(analysis, names),
                }
                for sink in sinks:
                    sink.finish(summary)
            sizes = {file.name: file.stat().st_size for file in sorted(scratch.iterdir())}
            text = json.dumps({**summary, "fingerprint": fingerprint, "files": sizes}, indent=2)
            (scratch / SUMMARY).write_text(text + "\n", encoding="utf-8")


@contextmanager
def open_sinks(analysis: SlideAnalysis, folder: Path, names: Iterable[str]) -> Iterator[tuple[Path, list[Sink]]]:
    """Yield a scratch folder and the sinks that write to it. It becomes `folder` if the block succeeds."""
    with whole_folder(folder, replaces=_OUR_FILES) as scratch, _opened(analysis, scratch, names) as sinks:
        yield scratch, sinks


@contextmanager
def _opened(analysis: SlideAnalysis, folder: Path, names: Iterable[str]) -> Iterator[list[Sink]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(_EVERY_SINK[name](folder, analysis))) for name in names]


def stream(analysis: SlideAnalysis, sinks: list[Sink], progress_label: str | None = None) -> tuple[int, float]:
    """Pass the tiles to the sinks, and return the count of nuclei and the mm² of tissue."""

    def in_worker(tile: TileResult) -> None:
        for sink in sinks:
            sink.add_unordered(tile)

    everywhere = any(sink.needs_every_tile for sink in sinks)
    planned = [tile for tile in analysis.tiles if everywhere or analysis.is_searched(tile)]
    count, tissue_mm2 = 0, 0.0
    with closing(analysis.results(in_worker, tiles=planned)) as tiles:
        for tile in tqdm(tiles, progress_label, len(planned), unit="tile") if progress_label else tiles:
            for sink in sinks:
                sink.add(tile, first_id=count + 1)
            count, tissue_mm2 = count + len(tile.nuclei), tissue_mm2 + tile.cover.tissue_mm2
    return count, tissue_mm2


def _describe(analysis: SlideAnalysis, outputs: list[str]) -> dict[str, Any]:
    analyzer, slide = analysis.analyzer, analysis.slide
    return {
        "mpp": analysis.pixel_size.mean,
        "mpp_xy": list(analysis.pixel_size),
        "width": slide.bounds.width,
        "height": slide.bounds.height,
        "scanned_area": {
            "x": slide.scanned.left,
            "y": slide.scanned.top,
            "width": slide.scanned.width,
            "height": slide.scanned.height,
        },
        "icc": slide.colour_policy,
        "notes": [],
        "settings": {**analyzer.settings, "region": analysis.region and analysis.region.name, "outputs": outputs},
        "weights_sha256": analyzer.bundle.checksum,
        "weights_licence": analyzer.bundle.provenance["licence"],
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, str]:
    return {"stainseg_monai": __version__, **{name: version(name) for name in ("monai", "torch", "openvino", "numpy")}}
