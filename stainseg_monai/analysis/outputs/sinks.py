"""The base of all outputs, which are written as the tiles stream past."""

from pathlib import Path
from typing import Any

from stainseg_monai.analysis.results import TileResult
from stainseg_monai.analysis.rows import Rows
from stainseg_monai.analysis.slide_analysis import SlideAnalysis


class Sink:
    """Writes one file into `folder`. Subclasses override the steps that they need.

    `encode` and `encode_rows` do the work. They run in parallel, perhaps on a copy of the sink in another process, so
    they change nothing and return something small that can be pickled. `add` and `add_rows` get that in order, in the
    process that writes the file. All workers wait for those two, so they should only append and add up.

    Args:
        folder: where the file goes, or None for a worker's copy, which only encodes.
        analysis: the slide's analysis.
    """

    file_name: str
    needs_every_tile = True  # even those outside the region
    needs_rows = False  # whether `encode_rows` and `add_rows` are to be called

    def __init__(self, folder: Path | None, analysis: SlideAnalysis) -> None:
        self.analysis, self.bounds = analysis, analysis.slide.bounds
        self.prepare()
        if folder is not None:
            self.path = folder / self.file_name
            self.start()

    def prepare(self) -> None:
        """Set up what encoding needs."""

    def start(self) -> None:
        """Open files and set up running totals."""

    def encode(self, tile: TileResult) -> Any:
        """What `add` needs of a tile."""

    def add(self, part: Any, first_id: int, /) -> None:
        """Take what `encode` made of the next tile, row by row. Its nuclei have ids from `first_id`."""

    def encode_rows(self, rows: Rows) -> Any:
        """What `add_rows` needs of a tile's rows, which are complete about one row of tiles later."""

    def add_rows(self, part: Any, /) -> None:
        """Take what `encode_rows` made of the next rows, in order of id."""

    def finish(self, summary: dict[str, Any]) -> None:
        """Complete the file."""

    def close(self) -> None:
        """Let go of open files, finished or not."""
