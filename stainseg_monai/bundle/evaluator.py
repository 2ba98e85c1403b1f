"""What a config's `run` does: analyse its dataset, or score a model."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from monai.data import Dataset

from stainseg_monai.analysis.analyzer import Analyzer
from stainseg_monai.cohort.batch import Batch, list_items
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import Options
from stainseg_monai.workflows.evaluation import score_model


def list_inputs(
    inputs: str | Path | Iterable[str | Path] | None, options: Options, output_dir: str | Path
) -> list[dict[str, Any]]:
    """Images, slides, folders and manifests as the items of a MONAI dataset, each with its path under `image`."""
    if inputs is None:
        return []
    return list_items([str(path) for path in (inputs if isinstance(inputs, list | tuple) else [inputs])])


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
        options = self.analyzer.options
        return Batch(
            self.analyzer,
            self.dataset.data,
            self.output_dir,
            options.mpp,
            options.outputs,
            options.region,
            options.scheduler,
        ).run()


def write_scores(
    analyzer: Analyzer, labelled: str | Path, output_dir: str | Path, split: str | None = None, mpp: float | None = None
) -> None:
    """Score the analyzer's model as `stainseg evaluate` does, print the scores and write them to `scores.csv`."""
    scores = score_model(analyzer, str(labelled), split, mpp)
    print(scores)
    scores.save(Path(str(output_dir)) / "scores.csv")
