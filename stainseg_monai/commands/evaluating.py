"""The command that scores models and normalizers."""

from dataclasses import replace
from pathlib import Path

from stainseg_monai.commands.options import with_options
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.options import OPTIONS, Options


def _several(text: str | None) -> list[str]:
    """Names with commas between them, unless all of it is one path."""
    if not text:
        return []
    return [text] if Path(text).exists() else list(dict.fromkeys(filter(None, map(str.strip, text.split(",")))))


@with_options({name: OPTIONS[name] for name in ("quality", "mpp", "default_mpp", "device")})
def evaluate(
    *,
    labelled: str | None = None,
    model: str | None = None,
    split: str | None = None,
    classes: str | None = None,
    predictions: str | None = None,
    labels: str | None = None,
    images: str | None = None,
    targets: str | None = None,
    normalizer: str | None = None,
    reference: str | None = None,
    output: str | None = None,
    report: str | None = None,
    options: Options,
) -> None:
    """Score nuclei (outlines, counts and types), colours, or what a normalizer keeps, and compare models.

    Args:
        labelled: a CSV manifest, or a folder with images/ and any of labels/, types/ and points/.
        model: a shipped model (by default fast) or a bundle's folder; several, with commas between, are compared.
        split: the manifest's rows to score; by default its test rows, or else its validation rows.
        classes: names for the labels' classes, as in 1=immune,2=epithelial, or a file of them.
        predictions: saved nuclei or the output of a run, to score against --labels or --labelled; or several.
        labels: the true masks or outlines, with the same names.
        images: an image, a folder of images, or the output of a run; for --targets or --normalizer.
        targets: aligned images in the wanted stain, with the same names.
        normalizer: any that run takes, to check that it keeps the edges, structure and nuclei of --images.
        reference: an image, slide or folder whose stain that normalizer matches; by default the model's.
        output: a .csv or .json file for the scores.
        report: an .html file for the scores of nuclei, with intervals and pictures of the worst fields.
    """
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.io.annotations.classes import read_class_names
    from stainseg_monai.workflows import evaluation
    from stainseg_monai.workflows.normalizer_check import check_normalizer
    from stainseg_monai.workflows.nuclei_scores import Comparison
    from stainseg_monai.workflows.predictors import ModelPredictor, SavedPredictor
    from stainseg_monai.workflows.scores import Scores, scores_guard
    from stainseg_monai.workflows.worst_fields import WorstFields

    named = [labelled, labels, classes, images, targets, normalizer, reference, *_several(predictions)]
    named_files = [Path(name) for name in named if name and "=" not in name and Path(name).is_file()]
    if output and report and Path(output).resolve() == Path(report).resolve():
        raise StainsegError(f"{output}: is both --output and --report; name two files")
    scores_guard(named_files).check(*(Path(name) for name in (output, report) if name))
    is_nuclei, worst = not (images or targets or normalizer or reference), WorstFields() if report else None
    is_colours = images and not (labelled or predictions or labels or classes or report)
    if is_nuclei and (bool(labelled) != bool(labels)) and (labelled or predictions):
        names = read_class_names(classes, beside=labelled or labels)
        saved = [SavedPredictor(path, names) for path in _several(predictions)]
        if labelled:
            models = [
                ModelPredictor(Analyzer(options=replace(options, model=name, normalizer="none")), model and name)
                for name in _several(model) or ([] if saved else [options.model])
            ]
            sizes = options.mpp, options.default_mpp
            each = evaluation.score_labelled([*models, *saved], labelled, split, *sizes, names, worst)
        else:
            each = evaluation.score_saved(saved, str(labels), options.mpp or options.default_mpp, names, worst)
        scores: Scores = each[0] if len(each) == 1 else Comparison(each)
    elif is_colours and targets and not (normalizer or reference):
        scores = evaluation.score_images(str(images), targets)
    elif is_colours and normalizer and not targets:
        analyzer = Analyzer(options=replace(options, model=model, normalizer=normalizer, reference=reference))
        scores = check_normalizer(analyzer, str(images), options.mpp)
    else:
        raise StainsegError(
            "give --labelled, or --predictions with --labels or --labelled, or --images with --targets or "
            "--normalizer; --classes and --report are for nuclei only"
        )
    print(scores)
    guard = scores_guard([*named_files, *scores.inputs])
    if output:
        scores.save(output, guard)
    if report and worst:
        guard.write(Path(report), worst.page(Comparison(each)))
