"""The one analysis path behind every interface."""

import hashlib
from collections.abc import Callable, Generator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from stainseg_monai.analysis.restaining import Restainer, restained_tissue
from stainseg_monai.analysis.results import Result, TileResult
from stainseg_monai.analysis.runtimes import Runtime, open_runtime
from stainseg_monai.analysis.tiling import (
    MAX_TILE,
    MIN_TILE,
    Tile,
    default_workers,
    map_in_order,
    plan_tiles,
    with_halo,
)
from stainseg_monai.errors import StainsegError
from stainseg_monai.io.bundle import SHIPPED, Bundle
from stainseg_monai.io.geometry import Box, PixelSize
from stainseg_monai.io.slide import ArraySlide, Slide
from stainseg_monai.nuclei.decoder import Decoder
from stainseg_monai.nuclei.grid import CELL, ModelGrid
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.colour_map import ColourMap
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.methods import DEFAULT_METHOD, METHODS
from stainseg_monai.stain.reference import Reference
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import has_tissue, tissue_share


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
    ) -> None:
        if tile_size is not None and not (isinstance(tile_size, int) and MIN_TILE <= tile_size <= MAX_TILE):
            raise StainsegError(f"tile_size must be a whole number from {MIN_TILE} to {MAX_TILE}, not {tile_size!r}")
        if precision not in ("auto", "f32"):
            raise StainsegError(f"unknown precision {precision!r}; use auto or f32")
        self.bundle = Bundle.find(model).with_nuclei()
        self.fixed_map: ColourMap | None = None
        self.generator: Bundle | None = None
        self.normalizer = self._choose_normalizer(normalizer, has_reference=reference is not None)
        self.reference = Reference.open(
            (self.generator or self.bundle).reference_file if reference is None else reference
        )
        self.decoder = Decoder(**self.bundle.settings["thresholds"])
        self.device, self.tile_size, self.precision = str(device), tile_size, precision
        self.workers = workers or default_workers()
        unnamed = "the model's" if reference is None else "array"
        self._reference_name = Path(reference).name if isinstance(reference, str | Path) else unnamed

    def __call__(self, rgb: np.ndarray, mpp: float | PixelSize) -> Result:
        """Analyse H×W×3 uint8 pixels of `mpp` µm each."""
        slide = ArraySlide(rgb)
        return Result(slide.bounds, list(self.prepare(slide, PixelSize.stated(mpp)).results()))

    def prepare(self, slide: Slide, pixel_size: PixelSize, sample: ColourSample | None = None) -> "SlideAnalysis":
        """Fit the slide's stain, or that of a `sample` from a larger whole, and plan its tiles."""
        return SlideAnalysis(self, slide, pixel_size, sample or ColourSample.of(slide))

    @cached_property
    def runtime(self) -> Runtime:
        return open_runtime(self.bundle, self.device, self.precision == "f32", self.workers)

    @cached_property
    def generator_runtime(self) -> Runtime:
        """The model's own, unless another bundle restains."""
        if self.generator is None or self.generator.checksum == self.bundle.checksum:
            return self.runtime
        return open_runtime(self.generator, self.device, self.precision == "f32", self.workers)

    @cached_property
    def normalizer_id(self) -> str:
        """Changes whenever the normalized pixels would, whatever the files are called."""
        if self.generator:
            return self.generator.checksum
        content = self.fixed_map.outputs.tobytes() if self.fixed_map else self.normalizer.encode()
        return hashlib.sha256(content + self.reference.to_json()).hexdigest()

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "model": self.bundle.provenance["name"],
            "normalizer": self.normalizer,
            "reference": self._reference_name,
            "tile_size": self.tile_size,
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


class SlideAnalysis:
    """One slide's pass. All that depends on the whole slide is settled here, before the first tile."""

    def __init__(self, analyzer: Analyzer, slide: Slide, pixel_size: PixelSize, sample: ColourSample) -> None:
        self.analyzer, self.slide, self.pixel_size, self.sample = analyzer, slide, pixel_size, sample
        self._grid = ModelGrid.over(pixel_size, analyzer.bundle.settings["mpp"])
        self._window_px = analyzer.bundle.settings["window_px"]
        self.tiles = plan_tiles(slide.bounds, self._grid, analyzer.tile_size, self._window_px)
        self._runtime, self._restainer = analyzer.runtime, None
        if analyzer.generator:
            self._restainer = Restainer(analyzer.generator, analyzer.generator_runtime, slide, pixel_size, sample)
        self.colour_map = analyzer.fixed_map
        if analyzer.normalizer in METHODS:
            self.colour_map = analyzer.reference.colour_map(self.sample, analyzer.normalizer)
        levels = to_density(np.arange(256)[:, None, None], self.sample.glass)
        self._hematoxylin_per_level = (levels * analyzer.reference.hematoxylin_weights).astype(np.float32)

    def results(
        self, in_worker: Callable[[TileResult], object] = lambda tile: tile.normalized, within: Box | None = None
    ) -> Generator[TileResult, None, None]:
        """Each tile's result, row by row. `in_worker` is further work on it that may run in parallel.

        With `within`, just that box is analysed; its nuclei are those of the whole slide whose seed lies in it.
        """
        tiles = self.tiles
        if within is not None:
            tiles = plan_tiles(self.slide.bounds, self._grid, self.analyzer.tile_size, self._window_px, within)

        def work(tile: Tile) -> TileResult:
            result = self._analyse(tile)
            in_worker(result)
            return result

        return map_in_order(work, tiles, min(self.analyzer.workers, len(tiles) or 1))

    def normalized(self, box: Box) -> np.ndarray:
        """A box's normalized pixels, without the search for nuclei."""
        if self._restainer:
            return self._restainer(box)
        return self.colour_map(self.slide.read(box)) if self.colour_map else self.slide.read(box)

    def _analyse(self, tile: Tile) -> TileResult:
        raw = self.slide.read(tile.window)
        model_rgb = self._grid.to_model(raw)
        tissue = has_tissue(tissue_share(model_rgb))
        nuclei, restained = Nuclei.none(), raw
        in_one_pass = self.analyzer.generator_runtime is self._runtime
        if self._restainer and not in_one_pass:
            restained = self._restainer(tile.window)
        if (part := self._around_tissue(tile, tissue)) is not None:
            cells = self._cells(part).within(self._cells(tile.window))
            seen = model_rgb[*(slice(span.start * CELL, span.stop * CELL) for span in cells)]
            maps = self._runtime(seen)
            nuclei = self.analyzer.decoder(maps, tissue[cells], self._grid, self.pixel_size, part, tile.core)
            if self._restainer and in_one_pass:
                restained, place = raw.copy(), part.within(tile.window)
                restained[place] = restained_tissue(raw[place], seen, maps, self.sample.glass, self._grid)
        return TileResult(
            core=tile.core,
            window=tile.window,
            pixel_size=self.pixel_size,
            raw=raw,
            nuclei=nuclei,
            tissue_mm2=self._tissue_mm2(tile, tissue),
            normalize=self.colour_map or (lambda _: np.ascontiguousarray(restained)),
            hematoxylin_per_level=self._hematoxylin_per_level,
        )

    def _cells(self, box: Box) -> Box:
        x, y = self._grid
        left, top, right, bottom = box.snap(x, y)
        return Box(left // x, top // y, right // x, bottom // y)

    def _around_tissue(self, tile: Tile, tissue: np.ndarray) -> Box | None:
        """The part of the window that the network must see, if any tissue is in or beside the core."""
        window = self._cells(tile.window)
        near = self._cells(tile.core).grow(2, 2).clip(window)
        rows, columns = np.nonzero(tissue[near.within(window)])
        if not len(rows):
            return None
        first = (np.array([columns.min(), rows.min()]) + near[:2] - 1) * self._grid
        last = (np.array([columns.max(), rows.max()]) + near[:2] + 2) * self._grid
        return with_halo(Box(*first.tolist(), *last.tolist()), self._grid, self._window_px).clip(tile.window)

    def _tissue_mm2(self, tile: Tile, tissue: np.ndarray) -> float:
        core, window = tile
        heights = np.diff((window.top + np.arange(tissue.shape[0] + 1) * self._grid.y).clip(core.top, core.bottom))
        widths = np.diff((window.left + np.arange(tissue.shape[1] + 1) * self._grid.x).clip(core.left, core.right))
        return float(heights @ tissue @ widths) * self.pixel_size.area / 1e6
