"""One slide's pass through an `Analyzer`."""

from collections.abc import Callable, Generator
from typing import TYPE_CHECKING

import numpy as np

from stainseg_monai.analysis.restaining import Restainer, restained_tissue
from stainseg_monai.analysis.results import Cover, TileResult
from stainseg_monai.analysis.tiling import Tile, map_in_order, plan_tiles, with_halo
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.stain.density import to_density
from stainseg_monai.stain.methods import METHODS
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.tissue import tissue_and_ink

if TYPE_CHECKING:
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.io.annotations.regions import Region


class SlideAnalysis:
    """All that depends on the whole slide is settled here, before the first tile.

    A `region` keeps the nuclei whose centroid is in it. It changes neither them nor any colour.
    """

    def __init__(
        self, analyzer: "Analyzer", slide: Slide, pixel_size: PixelSize, sample: ColourSample, region: "Region | None"
    ) -> None:
        self.region = region
        self.analyzer, self.slide, self.pixel_size, self.sample = analyzer, slide, pixel_size, sample
        self.grid = ModelGrid.over(pixel_size, analyzer.bundle.settings["mpp"])
        self._window_px = analyzer.bundle.settings["window_px"]
        self.tiles = plan_tiles(slide.bounds, self.grid, analyzer.tile_size, self._window_px)
        self._runtime, self._restainer = analyzer.runtime, None
        if analyzer.generator:
            self._restainer = Restainer(analyzer.generator, analyzer.generator_runtime, slide, pixel_size, sample)
        self.colour_map = analyzer.fixed_map
        if analyzer.normalizer in METHODS:
            self.colour_map = analyzer.reference.colour_map(self.sample, analyzer.normalizer)
        levels = to_density(np.arange(256)[:, None, None], self.sample.glass)
        self._hematoxylin_per_level = (levels * analyzer.reference.hematoxylin_weights).astype(np.float32)

    def results(
        self,
        in_worker: Callable[[TileResult], object] = lambda tile: tile.normalized,
        within: Box | None = None,
        tiles: list[Tile] | None = None,
    ) -> Generator[TileResult, None, None]:
        """Each tile's result, row by row. `in_worker` is further work on it that may run in parallel.

        With `within`, just that box is analysed; its nuclei are those of the whole slide whose seed lies in it.
        With `tiles`, just those are.
        """
        tiles = tiles or self.tiles
        if within is not None:
            tiles = plan_tiles(self.slide.bounds, self.grid, self.analyzer.tile_size, self._window_px, within)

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
        model_rgb = self.grid.to_model(raw)
        tissue, ink = tissue_and_ink(model_rgb)
        nuclei, restained = Nuclei.none(), raw
        in_one_pass = self.analyzer.generator_runtime is self._runtime
        if self._restainer and not in_one_pass:
            restained = self._restainer(tile.window)
        is_wanted = self.is_searched(tile) or (self._restainer and in_one_pass)
        if is_wanted and (part := self._around_tissue(tile, tissue)) is not None:
            cells = self.cells(part).within(self.cells(tile.window))
            seen = model_rgb[*(slice(span.start * CELL, span.stop * CELL) for span in cells)]
            maps = self._runtime(seen)
            nuclei = self.analyzer.decoder(
                maps,
                tissue[cells],
                self.grid,
                self.pixel_size,
                part,
                tile.core,
                is_inked=lambda y, x: ink.at(y + cells[0].start * CELL, x + cells[1].start * CELL),
            )
            if self.region and len(nuclei):
                nuclei = nuclei.chosen(self.region.contains(*nuclei.centroids))
            if self._restainer and in_one_pass:
                restained, place = raw.copy(), part.within(tile.window)
                restained[place] = restained_tissue(raw[place], seen, maps, self.sample.glass, self.grid)
        return TileResult(
            core=tile.core,
            window=tile.window,
            pixel_size=self.pixel_size,
            raw=raw,
            nuclei=nuclei,
            cover=self._cover(tile, tissue, ink.cells),
            normalize=self.colour_map or (lambda _: np.ascontiguousarray(restained)),
            hematoxylin_per_level=self._hematoxylin_per_level,
        )

    def is_searched(self, tile: Tile) -> bool:
        return self.region is None or self.region.touches(tile.window)

    def cells(self, box: Box) -> Box:
        """The cells of the network's grid that `box` touches."""
        x, y = self.grid
        left, top, right, bottom = box.snap(x, y)
        return Box(left // x, top // y, right // x, bottom // y)

    def _around_tissue(self, tile: Tile, tissue: np.ndarray) -> Box | None:
        """The part of the window that the network must see, if any tissue is in or beside the core."""
        window = self.cells(tile.window)
        near = self.cells(tile.core).grow(2, 2).clip(window)
        rows, columns = np.nonzero(tissue[near.within(window)])
        if not len(rows):
            return None
        first = (np.array([columns.min(), rows.min()]) + near[:2] - 1) * self.grid
        last = (np.array([columns.max(), rows.max()]) + near[:2] + 2) * self.grid
        return with_halo(Box(*first.tolist(), *last.tolist()), self.grid, self._window_px).clip(tile.window)

    def _cover(self, tile: Tile, tissue: np.ndarray, ink: np.ndarray) -> Cover:
        core, window = tile
        rows = window.top + np.arange(tissue.shape[0] + 1) * self.grid.y
        columns = window.left + np.arange(tissue.shape[1] + 1) * self.grid.x
        searched = np.ones_like(tissue)
        if self.region:
            middles = np.meshgrid(columns[:-1] + self.grid.x / 2, rows[:-1] + self.grid.y / 2)
            searched = self.region.contains(*middles)
        heights, widths = np.diff(rows.clip(core.top, core.bottom)), np.diff(columns.clip(core.left, core.right))
        pixels = (float(heights @ (cells & searched) @ widths) for cells in (tissue, ink, searched))
        return Cover(tissue & searched, *(count * self.pixel_size.area / 1e6 for count in pixels))
