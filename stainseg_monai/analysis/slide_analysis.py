"""One slide's pass through a detector and a normalizer, tile by tile."""

from collections.abc import Callable, Generator
from functools import partial

import numpy as np

from stainseg_monai.analysis.cover import Cover, check_countable
from stainseg_monai.analysis.detector import Patch
from stainseg_monai.analysis.guidance import is_seen_whole
from stainseg_monai.analysis.measuring import Foreground, Measurer
from stainseg_monai.analysis.normalizers import Seen
from stainseg_monai.analysis.pipeline import Pipeline
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.tiling import Tile, affordable_workers, plan_tiles, with_halo
from stainseg_monai.core.geometry import Box, PixelSize
from stainseg_monai.core.grid import CELL, ModelGrid
from stainseg_monai.core.parallel import map_in_order
from stainseg_monai.io.annotations.regions import Region
from stainseg_monai.io.slides.slide import Slide
from stainseg_monai.nuclei.contours import smoothed
from stainseg_monai.nuclei.decoder import Placement, logit
from stainseg_monai.nuclei.instances import Nuclei
from stainseg_monai.nuclei.measurements import Table
from stainseg_monai.nuclei.targets import FOREGROUND
from stainseg_monai.stain.sampling import ColourSample
from stainseg_monai.stain.standardization import unchanged
from stainseg_monai.stain.survey import Survey, survey_cells


class SlideAnalysis:
    """Settles everything that depends on the whole slide, so that no tile's result depends on another tile.

    Args:
        analyzer: the options, the detector and the normalizer.
        slide: the open image.
        pixel_size: its µm per pixel.
        sample: the colours to which the normalizer and the model's standardization are fitted.
        region: keeps only the nuclei whose centroid lies in it. It changes neither those nuclei nor any colour.
    """

    def __init__(
        self, analyzer: Pipeline, slide: Slide, pixel_size: PixelSize, sample: ColourSample, region: Region | None
    ) -> None:
        self.analyzer, self.slide, self.pixel_size = analyzer, slide, pixel_size
        self.sample, self.region = sample, region
        self.name = slide.name  # what outputs that may be pooled call the slide
        self.grid = ModelGrid.over(pixel_size, analyzer.spec.mpp)
        self.tiles = self._plan()
        self.stain = analyzer.normalizer.fit(slide, sample, pixel_size)
        self.whole = self.stain.inferred
        self.standardize = self.whole.standardize if self.whole else analyzer.detector.standardization(sample)
        reference = analyzer.normalizer.reference
        self._measurer = Measurer(pixel_size, slide.scanned, analyzer.spec.types, region, reference, sample.glass)

    def ready(self) -> None:
        """Refuse a slide that is too coarse, and load the networks."""
        check_countable(self.slide, self.pixel_size)
        self.analyzer.compile()

    def results(
        self,
        in_worker: Callable[[TileResult], object] = lambda tile: tile.normalized,
        within: Box | None = None,
        tiles: list[Tile] | None = None,
    ) -> Generator[TileResult, None, None]:
        """Yield each tile's result, row by row.

        Args:
            in_worker: further work on each result, which runs in parallel.
            within: analyse only this box. Its nuclei are those of the whole slide whose seed lies in it.
            tiles: analyse only these tiles.
        """
        tiles = (tiles or self.tiles) if within is None else self._plan(within)
        self.ready()

        def work(tile: Tile) -> TileResult:
            result = self.analyse(tile)
            in_worker(result)
            return result

        return map_in_order(work, tiles, affordable_workers(self.analyzer.workers, tiles, self.grid))

    def normalized(self, box: Box) -> np.ndarray:
        """A box's normalized pixels, without the search for nuclei."""
        return self.stain.read(box)

    def is_searched(self, tile: Tile) -> bool:
        return self.region is None or self.region.touches(tile.window)

    def _plan(self, within: Box | None = None) -> list[Tile]:
        return plan_tiles(self.slide.bounds, self.grid, self.analyzer.spec, self.analyzer.options.tile_size, within)

    def analyse(self, tile: Tile) -> TileResult:
        """Read one tile and find its nuclei, on any thread. Call `ready` first."""
        raw = self.slide.read(tile.window)
        if self.whole and tile.window == self.slide.bounds:
            model_rgb, survey = self.whole.model_rgb, self.whole.survey
        else:
            model_rgb = self.grid.to_model(raw)
            survey = survey_cells(model_rgb, self.sample, self.pixel_size)
        nuclei, seen, foreground = Nuclei.none(), None, None
        is_wanted = self.is_searched(tile) or self.stain.needs_detection
        if is_wanted and (patch := self._patch_with_tissue(tile, raw, model_rgb, survey)):
            detection = self.analyzer.detector(patch)
            nuclei, seen = detection.nuclei, Seen(patch, detection) if self.stain.needs_detection else None
            is_nucleus = detection.maps[FOREGROUND] > logit(self.analyzer.detector.decoder.foreground)
            foreground = Foreground(is_nucleus, patch.placement.window, self.grid)
        if self.region and len(nuclei):
            nuclei = nuclei.chosen(self.region.contains(*nuclei.centroids))
        return TileResult(
            interior=tile.interior,
            window=tile.window,
            pixel_size=self.pixel_size,
            raw=raw,
            model_rgb=model_rgb,
            traced=nuclei,
            cover=Cover.of(survey, tile, self.grid, self.pixel_size, self.region),
            recolour=None if self.analyzer.normalizer.is_generator else self.stain.colour_map or unchanged,
            smooth=partial(smoothed, nuclei, self.pixel_size, self.slide.bounds),
            normalize=partial(self.stain.tile, raw, tile.window, seen),
            measure=partial(self._measure, foreground),
        )

    def _measure(self, foreground: Foreground | None, tile: TileResult) -> Table:
        is_restained = tile.recolour is None and len(tile.traced)
        model_rgb = self.grid.to_model(tile.normalized) if is_restained else tile.model_rgb
        recolour = tile.recolour or unchanged
        return self._measurer.measure(tile.nuclei, model_rgb, recolour, tile.window, self.grid, foreground)

    def _patch_with_tissue(self, tile: Tile, raw: np.ndarray, model_rgb: np.ndarray, survey: Survey) -> Patch | None:
        """The part of the window that the network must see, or None if no tissue is in or beside the interior."""
        window_cells = self.grid.cells(tile.window)
        near = self.grid.cells(tile.interior).grow(2, 2).clip(window_cells)
        rows, columns = np.nonzero(survey.tissue[near.within(window_cells)])
        if not len(rows):
            return None
        first = (np.array([columns.min(), rows.min()]) + near[:2] - 1) * self.grid
        last = (np.array([columns.max(), rows.max()]) + near[:2] + 2) * self.grid
        box = with_halo(Box(*first.tolist(), *last.tolist()), self.grid, self.analyzer.spec).clip(tile.window)
        if tile.window == self.slide.bounds and is_seen_whole(tile.window, self.grid):
            box = tile.window  # as the guided normalizer sees it, so that one pass serves both
        cells = self.grid.cells(box).within(window_cells)
        down, across = (slice(span.start * CELL, span.stop * CELL) for span in cells)

        def rejects(y: np.ndarray, x: np.ndarray) -> np.ndarray:
            return survey.rejects(y + down.start, x + across.start)

        placement = Placement(self.grid, self.pixel_size, box, survey.tissue[cells], tile.interior, rejects)
        inferred = (self.whole.network_input, self.whole.maps) if self.whole else None
        return Patch(raw[box.within(tile.window)], model_rgb[down, across], placement, self.standardize, inferred)
