"""Write images again in one stain, under the same names."""

import logging
from collections import defaultdict
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path

from stainseg_monai.analysis.normalizers import FittedNormalizer, Normalizer, open_normalizer
from stainseg_monai.analysis.outputs.streaming import crashed
from stainseg_monai.analysis.tiling import default_workers, workers_that_fit
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.core.ownership import Guard
from stainseg_monai.core.parallel import Pool, map_in_order
from stainseg_monai.core.process_pool import Crash, ProcessPool, can_fork
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries
from stainseg_monai.io.images_like import MAX_PLAIN_TIFF_PIXELS, needs_pyramid, writable_name, write_picture
from stainseg_monai.io.listing import each_scene, list_images
from stainseg_monai.io.manifest import cell_of
from stainseg_monai.io.pyramid import PyramidWriter
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.io.sources import Source, files_of
from stainseg_monai.stain.sampling import ColourSample, spread_over

logger = logging.getLogger(__name__)

_TILE, _GENERATOR_TILE = 2048, 1024
_MAX_THREADS = 8  # the interpreter's lock keeps no more busy
_FILES_WORTH_FORKING, _FILES_WORTH_SPAWNING = 32, 512
_SMALL_FILE_BYTES = 8_000_000  # such files are worked on side by side; a larger one takes all the workers


def normalize_files(inputs: Iterable[str | Path], output_dir: Path, options: Options, fit: str = "image") -> int:
    """Write each image to its relative path in `output_dir`, and return how many there were.

    An image that cannot be read is named in the log and passed over. The error comes after all the others are written.

    Args:
        inputs: images, slides, folders with their subfolders, and manifests.
        output_dir: where to write.
        options: the normalizer, the reference and the pixel size, as for an analysis.
        fit: `image` to fit each image alone; `folder`, or a manifest's column, for images to share a fit.
    """
    sources = list_images(inputs, options.mpp, options.default_mpp, recursive=True, leave_out=output_dir)
    groups = _groups(sources, fit)
    run = _Run(sources, output_dir, options)
    for group in groups:
        run.write_all(group, is_one_slide=fit != "image")
    if run.without_stain:
        names = ", ".join(map(str, sorted(run.without_stain)[:3]))
        logger.warning("%d images show no H&E and keep their colours, such as %s", len(run.without_stain), names)
    if run.failed:
        raise StainsegError(f"{len(run.failed)} of {len(sources)} images could not be normalized; see above")
    return len(sources)


def _groups(sources: list[Source], fit: str) -> list[list[Source]]:
    if fit == "image":
        return [sources]
    groups = defaultdict(list)
    for source in sources:
        if not (key := source.image.parent if fit == "folder" else cell_of(source, fit)):
            raise StainsegError(
                f"{source.image}: has nothing under {fit!r} in a manifest; --fit takes image, folder, or a column "
                "that is filled in for every image"
            )
        groups[key].append(source)
    return list(groups.values())


class _Run:
    """Checks all the outputs' names when it is made, before anything is written."""

    def __init__(self, sources: list[Source], output_dir: Path, options: Options) -> None:
        self._normalizer = open_normalizer(options)
        self._workers = workers_that_fit(options.workers or default_workers())
        self._output_dir = output_dir
        self.failed: set[Path] = set()
        self.without_stain: list[Path] = []
        reference = self._normalizer.reference.sample
        others = (*(reference.images if reference else ()), options.reference, options.normalizer)
        paths = [Path(path) for path in others if isinstance(path, str | Path)]
        self._guard = Guard([*files_of(sources), *filter(Path.is_file, paths)])
        taken: dict[str, Path] = {}
        for source in sources:
            path = self._path(source)
            if (other := taken.setdefault(str(path).casefold(), source.image)) != source.image:
                raise StainsegError(
                    f"{source.image} and {other} would both be written to {path}; name a folder that holds them both"
                )
            self._guard.check(path)

    def write_all(self, sources: list[Source], is_one_slide: bool) -> None:
        normalizer = self._normalizer
        if is_one_slide:
            normalizer = self._shared_fit(sources)
            sources = [source for source in sources if source.image not in self.failed]
        small = [source for source in sources if _is_small(source.image)]
        with closing(self._pool(normalizer, len(small))) as pool:
            threads = pool.size if isinstance(pool, ProcessPool) else min(self._workers, _MAX_THREADS)
            list(map_in_order(partial(self._try, pool, 1), small, threads))
        for source in sources:
            if not _is_small(source.image):
                self._try(Pool(normalizer, 1), min(self._workers, _MAX_THREADS), source)

    def _pool(self, normalizer: Normalizer, files: int) -> Pool:
        """Processes where they pay, as fitting a small image is mostly Python. Otherwise callers do the work."""
        is_worth_it = files >= _FILES_WORTH_SPAWNING or (files >= _FILES_WORTH_FORKING and can_fork())
        if self._workers == 1 or not is_worth_it:
            return Pool(normalizer, 1)
        if any(model.runtime.description["device"] != "cpu" for model in normalizer.models):
            return Pool(normalizer, 1)
        return ProcessPool(partial(_start_worker, normalizer), min(self._workers, files // 8), retries=1)

    def _shared_fit(self, sources: list[Source]) -> Normalizer:
        """Fitted to images from all over the group. Those that cannot be read have no say in it."""
        readable: dict[Path, PixelSize | None] = {}
        for source in spread_over(sources):
            try:
                with source.open() as slide:
                    ColourSample.of(slide)
                    readable[source.image] = _pixel_size(self._normalizer, source, slide)
            except StainsegError as error:
                self._fail(source, error)
        if not readable:
            return self._normalizer
        return self._normalizer.fitted_to(list(readable), next(iter(readable.values())))

    def _try(self, pool: Pool, threads: int, source: Source) -> None:
        try:
            for scene in each_scene([source]):
                with self._guard.replacing(self._path(scene)) as scratch:
                    has_stain = pool.submit(_write, scene, self._path(scene), scratch, threads).result()
                if not has_stain:
                    self.without_stain.append(source.image)
        except StainsegError as error:
            self._fail(source, error)
        except Crash as crash:
            self._fail(source, crashed(source.image, crash))

    def _fail(self, source: Source, error: StainsegError) -> None:
        logger.error("%s", error)
        self.failed.add(source.image)

    def _path(self, source: Source) -> Path:
        return self._output_dir / writable_name(source.relative_path, source.scene)


def _start_worker(normalizer: Normalizer) -> Normalizer:
    silence_dicom_libraries()
    return normalizer


def _write(normalizer: Normalizer, source: Source, path: Path, scratch: Path, threads: int) -> bool:
    """Write to `scratch` what is to become `path`, and return whether the image had a stain to normalize."""
    with source.open() as slide:
        pixel_size = _pixel_size(normalizer, source, slide)
        fitted = normalizer.fit(slide, sample := ColourSample.of(slide, threads), pixel_size)
        if needs_pyramid(path, slide):
            _write_pyramid(scratch, fitted, pixel_size, _GENERATOR_TILE if normalizer.is_generator else _TILE, threads)
        else:
            write_picture(scratch, fitted.read_whole(), pixel_size)
    return not sample.is_blank or fitted.colour_map is not None or normalizer.is_generator


def _pixel_size(normalizer: Normalizer, source: Source, slide: Slide) -> PixelSize | None:
    """Only a network needs it. Otherwise it is just passed on to the output, if it is known."""
    try:
        return source.pixel_size(slide)
    except StainsegError as error:
        if normalizer.models:
            raise StainsegError(f"{error}; or use --normalizer macenko, which needs none") from error
        return slide.recorded_size


def _is_small(image: Path) -> bool:
    return (
        image.is_file() and image.suffix.lower() not in (".mrxs", ".vms") and image.stat().st_size < _SMALL_FILE_BYTES
    )


def _write_pyramid(path: Path, fitted: FittedNormalizer, pixel_size: PixelSize | None, tile: int, threads: int) -> None:
    bounds = fitted.slide.bounds
    boxes = (cell.clip(bounds) for cell in bounds.cells(tile, tile))
    if fitted.colour_map:
        fitted.colour_map.expect(bounds.area)
    is_lossy = bounds.area > MAX_PLAIN_TIFF_PIXELS
    with closing(PyramidWriter(path, bounds, pixel_size, colour=True, lossy=is_lossy)) as writer:
        for piece in map_in_order(lambda box: writer.encoder.encode(box, fitted.read(box)), boxes, threads):
            writer.add(piece)
        writer.finish()
