"""Pass a slide's tiles to its sinks."""

from collections.abc import Iterable
from contextlib import closing

from tqdm import tqdm

from stainseg_monai.analysis.outputs.sinks import Sink
from stainseg_monai.analysis.results import RowCompleter, Rows, TileResult
from stainseg_monai.analysis.slide_analysis import SlideAnalysis


def stream(analysis: SlideAnalysis, sinks: list[Sink], progress_label: str | None = None) -> tuple[int, float]:
    """Pass the tiles and the table's rows to the sinks, and return the count of nuclei and the mm² of tissue."""
    takers = [sink for sink in sinks if sink.needs_rows]
    parts = {}

    def in_worker(tile: TileResult) -> None:
        if takers or any(sink.needs_measures for sink in sinks):
            _ = tile.table  # measured here, where it runs in parallel
        for sink in sinks:
            sink.add_unordered(tile)
        parts[tile.interior] = [sink.encode(tile) for sink in sinks]

    def hand_over(completed: Iterable[Rows]) -> None:
        for rows in completed:
            for sink in takers:
                sink.add_rows(sink.encode_rows(rows))

    everywhere = any(sink.needs_every_tile for sink in sinks)
    planned = [tile for tile in analysis.tiles if everywhere or analysis.is_searched(tile)]
    count, tissue_mm2, completer = 0, 0.0, RowCompleter()
    with closing(analysis.results(in_worker, tiles=planned)) as tiles:
        for tile in tqdm(tiles, progress_label, len(planned), unit="tile") if progress_label else tiles:
            for sink, part in zip(sinks, parts.pop(tile.interior), strict=True):
                sink.add(part, count + 1)
            hand_over(completer.add(tile, count + 1) if takers else ())
            count, tissue_mm2 = count + len(tile.nuclei), tissue_mm2 + tile.cover.tissue_mm2
    hand_over(completer.finish())
    return count, tissue_mm2
