"""Pass a slide's tiles to its sinks."""

from contextlib import closing

from tqdm import tqdm

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.slide_analysis import SlideAnalysis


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
