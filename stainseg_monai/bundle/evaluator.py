"""What a config's `run` does: analyse its dataset, or score a model."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.data import Dataset

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.bundle.opening import is_monai_command
from stainseg_monai.cohort.batch import Batch
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.process import keep_large_arrays
from stainseg_monai.io.listing import list_images
from stainseg_monai.workflows.evaluation import score_model


def list_inputs(
    inputs: str | Path | Sequence[str | Path] | None, output_dir: str | Path | None = None
) -> list[dict[str, Any]]:
    """The items of a MONAI dataset, each with a path under `image`.

    Args:
        inputs: an image, a slide, a folder or a manifest, or a list of those.
        output_dir: a subfolder that holds results, and so no inputs.
    """
    if inputs is None:
        return []
    # MONAI's command line makes a number of a folder named `2024`.
    paths = [str(path) for path in (inputs if isinstance(inputs, list | tuple) else [inputs])]
    leave_out = None if output_dir is None else Path(str(output_dir))
    return [source.as_item() for source in list_images(paths, leave_out=leave_out)]


class SlideEvaluator:
    """Analyses each input as `stainseg run` does: tile by tile, in bounded memory, skipping those that are finished.

    Args:
        analyzer: holds the options, and the steps that run on each tile.
        dataset: its `data` lists the inputs. Its transform is not applied, since a slide does not fit in memory.
        output_dir: the folder in which each input gets a folder of results.
    """

    def __init__(self, analyzer: Analyzer, dataset: Dataset, output_dir: str | Path) -> None:
        self.analyzer, self.dataset, self.output_dir = analyzer, dataset, Path(str(output_dir))

    def run(self) -> list[Path]:
        """Return the folders of results."""
        if not self.dataset.data:
            raise StainsegError("there is nothing to analyse; add --dataset_dir with an image, a folder or a manifest")
        if is_monai_command():
            keep_large_arrays()
        return Batch(self.analyzer, self.dataset.data, self.output_dir).run()


def write_scores(
    analyzer: Analyzer, labelled: str | Path, output_dir: str | Path, split: str | None = None, mpp: float | None = None
) -> None:
    """Score the analyzer's model as `stainseg evaluate` does, print the scores and write them to `scores.csv`."""
    scores = score_model(analyzer, str(labelled), split, mpp)
    print(scores)
    scores.save(Path(str(output_dir)) / "scores.csv")
