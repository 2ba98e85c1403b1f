"""The command that scores models and normalizers."""

from pathlib import Path

from stainseg_monai.commands.options import number
from stainseg_monai.core.errors import StainsegError


def evaluate(
    *,
    labelled: str | None = None,
    model: str = "fast",
    split: str | None = None,
    quality: str = "standard",
    mpp: str | None = None,
    predictions: str | None = None,
    labels: str | None = None,
    images: str | None = None,
    targets: str | None = None,
    normalizer: str | None = None,
    reference: str | None = None,
    output: str | None = None,
) -> None:
    """Score nuclei (F1, mIoU, AJI, PQ), colours (RMSE, PSNR, SSIM) or what a normalizer keeps, per image and overall.

    Args:
        labelled: a folder with images/ and labels/, or a CSV manifest, to run --model on.
        model: fast, fast-research, teacher, student, or a bundle's folder.
        split: the manifest's rows to score; by default its test rows, or all if it has none.
        quality: standard or high, as run takes it.
        mpp: µm per pixel, if the files record none or a wrong one.
        predictions: a mask, a folder of masks, or the output of a run, to score against --labels.
        labels: the true masks, with the same names.
        images: an image, a folder of images, or the output of a run; for --targets or --normalizer.
        targets: aligned images in the wanted stain, with the same names.
        normalizer: any that run takes, to check that it keeps the edges, structure and nuclei of --images.
        reference: an image, slide or folder whose stain that normalizer matches; by default the model's.
        output: a .csv or .json file for the scores.
    """
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.workflows import evaluation
    from stainseg_monai.workflows.normalizer_check import check_normalizer

    given = sum(value is not None for value in (labelled, predictions, labels, images, targets, normalizer, reference))
    if labelled and given == 1:
        scores = evaluation.score_model(
            Analyzer(model, "none", quality=quality), labelled, split, number(float, "mpp", mpp)
        )
    elif predictions and labels and given == 2:
        scores = evaluation.score_masks(predictions, labels)
    elif images and targets and given == 2:
        scores = evaluation.score_images(images, targets)
    elif images and normalizer and given == 2 + bool(reference):
        scores = check_normalizer(Analyzer(model, normalizer, reference), images, number(float, "mpp", mpp))
    else:
        raise StainsegError(
            "give --labelled, or --predictions with --labels, or --images with --targets or --normalizer"
        )
    print(scores)
    if output:
        scores.save(Path(output))
