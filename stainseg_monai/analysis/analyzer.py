"""The one analysis path behind every interface."""

import hashlib
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from stainseg_monai.analysis.results import Result
from stainseg_monai.analysis.runtimes.opening import EveryWayRound, Runtime, open_runtime
from stainseg_monai.analysis.slide_analysis import SlideAnalysis
from stainseg_monai.analysis.tiling import MAX_TILE, MIN_TILE, default_workers
from stainseg_monai.core.bundle import SHIPPED, Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize
from stainseg_monai.io.slides.slide import ArraySlide, Slide
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.methods import DEFAULT_METHOD, METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample

if TYPE_CHECKING:
    from stainseg_monai.io.annotations.regions import Region


class Analyzer:
    """Normalizes the stain of H&E images and finds their nuclei. Make one and reuse it, from any thread.

    Args:
        model: a shipped model's name, or a bundle's folder.
        normalizer: `macenko`, `vahadane`, `reinhard`, `none`, a `.cube` file, or a bundle that restains.
            By default `vahadane`, unless the model restains and no reference is given.
        reference: an image, slide, folder or array whose stain to match; by default the bundle's.
        device: `auto`, `cpu`, `cuda` or `cuda:N`.
        tile_size: the side of a tile in the input's pixels. It affects speed and memory, not the result.
        precision: `auto` for the fastest format that the hardware has, or `f32`.
        workers: how many tiles to work on at once; by default one a core.
        quality: `standard`, or `high` to average the model over eight turns and flips of each tile.
    """

    def __init__(
        self,
        model: str | Path | Bundle = "fast",
        normalizer: str | Path | Bundle | None = None,
        reference: str | Path | np.ndarray | Reference | None = None,
        device: str = "auto",
        tile_size: int | None = None,
        precision: str = "auto",
        workers: int | None = None,
        quality: str = "standard",
    ) -> None:
        if tile_size is not None and not (isinstance(tile_size, int) and MIN_TILE <= tile_size <= MAX_TILE):
            raise StainsegError(f"tile_size must be a whole number from {MIN_TILE} to {MAX_TILE}, not {tile_size!r}")
        if precision not in ("auto", "f32"):
            raise StainsegError(f"unknown precision {precision!r}; use auto or f32")
        if quality not in ("standard", "high"):
            raise StainsegError(f"unknown quality {quality!r}; use standard or high")
        self.bundle = Bundle.find(model).with_nuclei()
        self.fixed_map: ColourMap | None = None
        self.generator: Bundle | None = None
        self.normalizer = self._choose_normalizer(normalizer, has_reference=reference is not None)
        self.reference = Reference.open(
            (self.generator or self.bundle).reference_file if reference is None else reference
        )
        self.decoder = Decoder(**self.bundle.settings["thresholds"])
        self.device, self.tile_size, self.precision, self.quality = str(device), tile_size, precision, quality
        self.workers = workers or default_workers()
        unnamed = "the model's" if reference is None else "array"
        self._reference_name = Path(reference).name if isinstance(reference, str | Path) else unnamed

    def __call__(self, rgb: np.ndarray, mpp: float | PixelSize) -> Result:
        """Analyse H×W×3 uint8 pixels of `mpp` µm each."""
        slide = ArraySlide(rgb)
        return Result(slide.bounds, list(self.prepare(slide, PixelSize.stated(mpp)).results()))

    def prepare(
        self, slide: Slide, pixel_size: PixelSize, sample: ColourSample | None = None, region: "Region | None" = None
    ) -> SlideAnalysis:
        """Fit the slide's stain, or that of a `sample` from a larger whole, and plan its tiles."""
        return SlideAnalysis(self, slide, pixel_size, sample or ColourSample.of(slide), region)

    def __getstate__(self) -> dict[str, Any]:
        """Another process compiles the networks anew, for its own hardware."""
        return {name: value for name, value in vars(self).items() if not name.endswith("runtime")}

    @cached_property
    def runtime(self) -> Runtime:
        runtime = open_runtime(self.bundle, self.device, self.precision == "f32", self.workers)
        return EveryWayRound(runtime) if self.quality == "high" else runtime

    @cached_property
    def generator_runtime(self) -> Runtime:
        """The model's own, unless another bundle restains."""
        if self.generator is None or self.generator.checksum == self.bundle.checksum:
            return self.runtime
        return open_runtime(self.generator, self.device, self.precision == "f32", self.workers)

    @cached_property
    def normalizer_id(self) -> str:
        """Changes whenever the normalized pixels would, whatever the files are called."""
        content = self.fixed_map.outputs.tobytes() if self.fixed_map else self.normalizer.encode()
        if self.generator:
            content = f"{self.generator.checksum}{self.generator.settings}".encode()
        return hashlib.sha256(content + self.reference.to_json()).hexdigest()

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "model": self.bundle.provenance["name"],
            "normalizer": self.normalizer,
            "reference": self._reference_name,
            "tile_size": self.tile_size,
            "quality": self.quality,
            **self.runtime.description,
        }

    def _choose_normalizer(self, normalizer: str | Path | Bundle | None, has_reference: bool) -> str:
        """Open the normalizer's file or bundle, if it has one, and return its name."""
        name = str(normalizer).lower()
        if normalizer is None:
            if has_reference or not self.bundle.restains:
                return DEFAULT_METHOD
            self.generator = self.bundle
        elif isinstance(normalizer, Bundle):
            self.generator, normalizer = normalizer, normalizer.root
        elif name in (*METHODS, "none"):
            return name
        elif name.endswith(".cube"):
            self.fixed_map = ColourMap.from_cube(normalizer)
            return Path(normalizer).name
        elif normalizer in SHIPPED or Path(normalizer).is_dir():
            self.generator = Bundle.find(normalizer)
        else:
            raise StainsegError(
                f"unknown normalizer {str(normalizer)!r}; use {', '.join(METHODS)}, none, a .cube file or a bundle"
            )
        if not self.generator.restains:
            raise StainsegError(f"{normalizer}: does not restain; name a trained HDGAN, teacher or student")
        if has_reference:
            raise StainsegError(f"{normalizer}: a generator knows only the stain it learnt; leave out --reference")
        return f"generator {self.generator.provenance['name']}"
