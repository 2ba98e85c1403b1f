"""Find the slides among the files that an archive sent. Only headers are read."""

import logging
import os
from contextlib import ExitStack
from pathlib import Path

from stainseg_monai.apps.deploy.outcomes import Outcomes
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import MAX_MPP, PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.dicom.detection import is_dicom
from stainseg_monai.io.dicom.series import Series, UnsuitableSeries, read_instance
from stainseg_monai.io.slides.dicom import DicomSlide

logger = logging.getLogger(__name__)


def find_series(folder: Path, outcomes: Outcomes) -> list[Series]:
    """Every series under the folder. Files and folders that cannot be read count as one failure."""
    unreadable: list[object] = []
    instances = []
    for parent, subfolders, names in os.walk(folder, onerror=unreadable.append, followlinks=True):
        subfolders[:] = sorted(name for name in subfolders if not name.startswith("."))
        for path in (Path(parent, name) for name in sorted(names) if not name.startswith(".")):
            if not os.access(path, os.R_OK):
                unreadable.append(path)
            elif is_dicom(path) and (instance := read_instance(path)):
                instances.append(instance)
            elif is_dicom(path) or path.suffix.lower() == ".dcm":
                unreadable.append(path)
    series = Series.gather(instances)
    outcomes.found += len(series) + bool(unreadable)
    if unreadable:
        outcomes.failed += 1
        logger.error(
            "failed to read %d of the input's files or folders, as they are damaged or not permitted; "
            "`stainseg run` on them names each",
            len(unreadable),
        )
    return series


def open_if_suitable(series: Series, options: Options) -> tuple[DicomSlide, PixelSize]:
    """The open slide, and the pixel size at which to analyse it."""
    if series.is_ours:
        raise UnsuitableSeries(f"{series.name}: a result of stainseg")
    with ExitStack() as unless_returned:
        slide = unless_returned.enter_context(DicomSlide(series, series.name))
        if (size := slide.recorded_size) and max(size) > MAX_MPP and not options.mpp:
            raise UnsuitableSeries(f"{series.name}: too coarse for nuclei at {size.mean:.3g} µm/px; give a finer scan")
        has_size = size and size.plausible
        if not (has_size or options.mpp or options.default_mpp):
            raise StainsegError(
                f"{series.name}: its pixel spacing is absent or implausible; state it with --default_mpp"
            )
        pixel_size = slide.pixel_size(options.mpp or (None if has_size else options.default_mpp))
        unless_returned.pop_all()
    return slide, pixel_size
