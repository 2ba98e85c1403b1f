"""The outputs that `--outputs` chooses from."""

from collections.abc import Iterable

from stainseg_monai.analysis.outputs.data_sinks import LIBRARIES, AnnDataSink, ParquetSink, import_for
from stainseg_monai.analysis.outputs.dicom_sinks import DICOM_SINKS, LEVEL_FILES
from stainseg_monai.analysis.outputs.image_sinks import CubeSink, LabelsSink, NiftiSink, NormalizedSink
from stainseg_monai.analysis.outputs.left_out import LeftOutSink
from stainseg_monai.analysis.outputs.quality import QualitySink, TissueSink
from stainseg_monai.analysis.outputs.region_sinks import MeasuresSink, RegionOutlinesSink, RegionTableSink
from stainseg_monai.analysis.outputs.report import ReportSink
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.outputs.text_sinks import AsapSink, GeoJsonSink, QuPathSink, TableSink
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.errors import StainsegError

SINKS: dict[str, type[Sink]] = {
    "normalized": NormalizedSink,
    "geojson": GeoJsonSink,
    "table": TableSink,
    "regions": RegionTableSink,
    "report": ReportSink,
    "labels": LabelsSink,
    "nifti": NiftiSink,
    "cube": CubeSink,
    "tissue": TissueSink,
    "parquet": ParquetSink,
    "anndata": AnnDataSink,
    "asap": AsapSink,
    **DICOM_SINKS,
}
DEFAULT_OUTPUTS = ("normalized", "geojson", "table", "regions", "report")
ALWAYS: tuple[type[Sink], ...] = (MeasuresSink, QualitySink)  # they add to the summary, so they finish first
_COMPANIONS: tuple[type[Sink], ...] = (QuPathSink, RegionOutlinesSink, LeftOutSink)
FILE_NAMES = frozenset({*LEVEL_FILES, *(sink.file_name for sink in (*SINKS.values(), *_COMPANIONS))})


def parse_outputs(outputs: str | Iterable[str] | None) -> list[str]:
    """The names of the chosen outputs, in the order of `SINKS`."""
    if outputs is None:
        return list(DEFAULT_OUTPUTS)
    names = {name.strip().lower() for name in (outputs.split(",") if isinstance(outputs, str) else outputs)}
    if unknown := names - {*SINKS, "dicom", "summary", ""}:
        raise StainsegError(f"unknown output {min(unknown)!r}; choose from {', '.join(SINKS)}, dicom, summary")
    for name in names & LIBRARIES.keys():
        import_for(name)  # so that a missing extra is reported before any work
    return [name for name in SINKS if name in names or ("dicom" in names and name in DICOM_SINKS)]


def sinks_of(output: str, analysis: SlideAnalysis) -> list[type[Sink]]:
    """The sinks that write one output for this slide: its own, and any companion that the slide calls for."""
    if output == "geojson" and analysis.slide.qupath_differs:
        return [GeoJsonSink, QuPathSink]
    if output == "regions" and analysis.region:
        return [RegionTableSink, RegionOutlinesSink]
    return [ReportSink, LeftOutSink] if output == "report" else [SINKS[output]]
