"""The one analysis path behind every interface."""

import copy
from dataclasses import replace
from typing import Any

import numpy as np

from stainseg_monai.analysis.detector import Detector
from stainseg_monai.analysis.pipeline import Pipeline
from stainseg_monai.analysis.results import Result
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.core.options import Options
from stainseg_monai.io.annotations.regions import Region
from stainseg_monai.io.slides.slide import ArraySlide, Slide
from stainseg_monai.stain.sampling import ColourSample


class Analyzer(Pipeline):
    """Normalizes the stain of H&E images, and finds and types their nuclei. Make one and reuse it, from any thread.

    Args:
        args, kwargs: the fields of `Options`, which are the options of `stainseg run`: `model`, `normalizer`,
            `reference`, `device`, `tile_size`, `precision`, `workers`, `quality` and so on.
        options: all of those at once. Keywords then change single ones.
        detector: runs on each tile in place of the model's own `Detector`.

    Example:
        >>> analyzer = Analyzer(model="fast", normalizer="macenko")
        >>> result = analyzer(rgb, mpp=0.25)
    """

    def __init__(
        self, *args: Any, options: Options | None = None, detector: Detector | None = None, **kwargs: Any
    ) -> None:
        if options and args:
            raise TypeError("with `options`, give any other option by its name")
        super().__init__(replace(options, **kwargs) if options else Options(*args, **kwargs), detector)

    def __call__(self, rgb: np.ndarray, mpp: float | PixelSize | None = None) -> Result:
        """Analyse H×W×3 uint8 pixels of `mpp` µm each; by default, of the size that the options give."""
        if mpp is None and (mpp := self.options.mpp or self.options.default_mpp) is None:
            raise StainsegError("an array records no pixel size; give mpp, such as 0.25 for 40× or 0.5 for 20×")
        slide = ArraySlide(rgb)
        return Result(slide.bounds, list(self.prepare(slide, PixelSize.stated(mpp)).results()))

    def prepare(
        self, slide: Slide, pixel_size: PixelSize, sample: ColourSample | None = None, region: Region | None = None
    ) -> SlideAnalysis:
        """Fit the slide's stain, or that of a `sample` from a larger whole, and plan its tiles."""
        return SlideAnalysis(self, slide, pixel_size, sample or ColourSample.of(slide, self.workers), region)

    def with_workers(self, workers: int) -> "Analyzer":
        """A copy that works on so many tiles at once, and compiles its networks for that."""
        twin = copy.deepcopy(self)
        options = replace(twin.options, workers=workers)
        twin.options, twin.workers = options, workers
        for model in twin.models:
            model.options = options
        return twin
