"""Analyse one input into one folder of output files."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import cache
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.analysis.outputs.choices import ALWAYS, FILE_NAMES, SINKS, parse_outputs, sinks_of
from stainseg_monai.analysis.outputs.destinations import Destination, choose_destinations
from stainseg_monai.analysis.outputs.identity import Identity
from stainseg_monai.analysis.outputs.locations import remember_location
from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.outputs.streaming import stream
from stainseg_monai.analysis.outputs.summaries import (
    RESULT_FORMAT,
    Summary,
    clear_the_way,
    missing_outputs,
    read_summary,
    write_summary,
)
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.atomic import whole_folder
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.ownership import RECORD, Guard
from stainseg_monai.core.version import __version__
from stainseg_monai.io.annotations.regions import read_region
from stainseg_monai.io.listing import each_scene, list_images
from stainseg_monai.io.sources import Source, files_of


def analyse_file(
    analyzer: Analyzer,
    path: str | Path,
    output_dir: str | Path,
    mpp: float | None = None,
    outputs: str | Iterable[str] | None = None,
    progress: bool = False,
    region: str | Path | None = None,
    scene: int | None = None,
) -> Path:
    """Analyse an image or a slide of any size, and write its outputs into a folder of its own.

    Args:
        analyzer: its options stand in for `mpp`, `outputs` and `region` where those are None.
        path: the image or slide.
        output_dir: the folder in which the result gets its folder.
        mpp: µm per pixel, in place of what the file records.
        outputs: the names that `--outputs` takes. Other outputs of the same analysis stay.
        progress: whether to show a progress bar.
        region: an annotation or a mask; only the nuclei within it count.
        scene: which scene of a file that has several, counted from 0. Without it, each scene gets a result.

    Returns:
        The result's folder; where several scenes were analysed, that of the first.
    """
    options = analyzer.options
    names = parse_outputs(options.outputs if outputs is None else outputs)
    source = Source(Path(path), scene=scene).with_options(mpp, region=region)
    inputs = identify(source.with_options(options.mpp, options.default_mpp, options.region), analyzer, names)
    guard, folders = guard_of_run(analyzer, inputs), []
    for destination in choose_destinations(inputs, Path(output_dir)):
        with destination.reserved() as folder:
            write_result(analyzer, destination, folder, names, guard, progress)
        remember_location(source.image, destination.identity.content)
        folders.append(folder)
    return folders[0]


def identify(source: Source, analyzer: Analyzer, outputs: Sequence[str]) -> dict[Source, Identity]:
    """Open and check an input. A file with several scenes gives one entry for each, unless a scene was chosen."""
    identities = {}
    for scene in each_scene([source]):
        with scene.open() as slide:
            identities[scene] = Identity.of(scene, slide, analyzer, outputs)
    return identities


def guard_of_run(analyzer: Analyzer, sources: Iterable[Source]) -> Guard:
    """Protects the sources' files, and any colour map or reference that the analyzer was given."""
    given = (analyzer.options.normalizer, analyzer.options.reference)
    files = [path for path in given if isinstance(path, str | Path) and Path(path).is_file()]
    if isinstance(reference := analyzer.options.reference, str | Path):
        with suppress(StainsegError):  # it may be gone by now
            files += files_of(list_images(reference))
    return Guard([*files_of(sources), *files])


def write_result(
    analyzer: Analyzer,
    destination: Destination,
    folder: Path,
    outputs: Sequence[str],
    guard: Guard,
    progress: bool = False,
    cohort_page: str | None = None,
) -> None:
    """Write `outputs` into the reserved `folder`. Earlier outputs stay if they come from the same analysis."""
    source, earlier = destination.source, read_summary(folder)
    is_valid = missing_outputs(folder, earlier, destination.identity.fingerprint, ()) is not None
    listed = parse_outputs([*outputs, *earlier["settings"]["outputs"]]) if is_valid else list(outputs)
    if is_valid and earlier["settings"]["precision"] != analyzer.settings["precision"]:
        is_valid, outputs = False, listed  # another number format may find a few other nuclei, and so give other ids
    for output in outputs:
        guard.refuse_input(folder / SINKS[output].file_name)
    with source.open() as slide:
        region = read_region(source.region, slide) if source.region else None
        analysis = analyzer.prepare(slide, source.pixel_size(slide), region=region)
        analysis.name = folder.name
        kinds = {output: sinks_of(output, analysis) for output in outputs}
        with whole_folder(
            folder, lambda new: clear_the_way(folder, new, read_summary(folder), is_valid, guard)
        ) as scratch:
            with _opened(analysis, scratch, chain(ALWAYS, *kinds.values())) as sinks:
                count, tissue_mm2 = stream(analysis, sinks, source.name if progress else None, source.open)
                summary = _describe(destination, analysis, count, tissue_mm2, listed)
                summary |= {"cohort_page": cohort_page} if cohort_page else {}
                for sink in sinks:
                    sink.finish(summary)
            made = {output: [kind.file_name for kind in kinds[output]] for output in outputs}
            summary["fingerprint"] = destination.identity.fingerprint
            write_summary(scratch, summary, made, earlier if is_valid else {})


@contextmanager
def open_sinks(analysis: SlideAnalysis, folder: Path, outputs: Iterable[str]) -> Iterator[tuple[Path, list[Sink]]]:
    """Yield a scratch folder and the sinks that write to it. It becomes `folder` if the block succeeds.

    This is for a result without a summary, such as Deploy's, so the folder gets the hidden record of a `Guard`.
    """
    guard, kinds = Guard(is_legacy=lambda file: True), [kind for name in outputs for kind in sinks_of(name, analysis)]

    def clear(scratch: Path) -> list[str]:
        earlier = [file for file in folder.iterdir() if file.name in FILE_NAMES]
        for file in earlier:
            if not guard.is_unchanged(file):
                guard.remove(file)
        return [RECORD, *(file.name for file in earlier)]

    with whole_folder(folder, clear) as scratch:
        with _opened(analysis, scratch, kinds) as sinks:
            yield scratch, sinks
        guard.adopt(*scratch.iterdir())


@contextmanager
def _opened(analysis: SlideAnalysis, folder: Path, kinds: Iterable[type[Sink]]) -> Iterator[list[Sink]]:
    with ExitStack() as stack:
        yield [stack.enter_context(closing(kind(folder, analysis))) for kind in kinds]


def _describe(
    destination: Destination, analysis: SlideAnalysis, count: int, tissue_mm2: float, outputs: list[str]
) -> Summary:
    analyzer, slide, source = analysis.analyzer, analysis.slide, destination.source
    scanned = slide.scanned
    return {
        "format": RESULT_FORMAT,
        "input": source.image.name,
        "source_id": destination.source_id,
        "content_id": destination.identity.content,
        **({"variant": destination.variant} if destination.variant else {}),
        **slide.facts,
        **({"scene": source.scene_name, "scene_index": source.scene} if source.scene_name else {}),
        "nuclei": count,
        "tissue_mm2": round(tissue_mm2, 6),
        "mpp_source": source.mpp_source(slide),
        "file_mpp": destination.identity.recorded_size and destination.identity.recorded_size.mean,
        "mpp": analysis.pixel_size.mean,
        "mpp_xy": list(analysis.pixel_size),
        "width": slide.bounds.width,
        "height": slide.bounds.height,
        "scanned_area": {"x": scanned.left, "y": scanned.top, "width": scanned.width, "height": scanned.height},
        "icc": slide.colour_policy,
        "notes": [],
        "settings": {**analyzer.settings, "region": source.region and source.region.name, "outputs": outputs},
        "weights_sha256": analyzer.bundle.checksum,
        "weights_licence": analyzer.bundle.provenance["licence"],
        "versions": _versions(),
    }


@cache
def _versions() -> dict[str, Any]:
    return {"stainseg_monai": __version__, **{name: version(name) for name in ("monai", "torch", "openvino", "numpy")}}
