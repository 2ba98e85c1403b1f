"""Commands that use a model."""

from pathlib import Path

from stainseg_monai.commands.options import number
from stainseg_monai.errors import StainsegError


def run(
    *inputs: str,
    output: str,
    mpp: str | None = None,
    model: str = "fast",
    normalizer: str | None = None,
    reference: str | None = None,
    outputs: str | None = None,
    region: str | None = None,
    quality: str = "standard",
    device: str = "auto",
    precision: str = "auto",
    tile_size: str | None = None,
    scheduler: str | None = None,
) -> None:
    """Normalize the stain of H&E images or slides, and find every nucleus. Repeated, it skips what is finished.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: the folder in which each input gets a folder of results.
        mpp: µm per pixel, if the files record none or a wrong one.
        model: fast, fast-research, teacher, student, or a bundle's folder.
        normalizer: vahadane (the default), macenko, reinhard, none, a .cube file, hdgan, or a bundle that restains.
        reference: an image, slide or folder whose stain to match; by default the model's.
        outputs: any of normalized,geojson,table,report (the default) and labels,nifti,cube,tissue,dicom.
        region: a QuPath, ASAP or ImageScope annotation, or a mask; only nuclei within it count.
        quality: standard, or high: a little more accurate, and about four times as slow.
        device: auto, cpu, cuda, or a numbered CUDA device.
        precision: auto for the fastest number format, or f32.
        tile_size: the side of a tile in pixels; affects speed and memory only.
        scheduler: the address of a Dask scheduler, whose workers then share the inputs.
    """
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.analysis.batch import Batch, list_items

    items = list_items(inputs)
    analyzer = Analyzer(
        model, normalizer, reference, device, number(int, "tile_size", tile_size), precision, quality=quality
    )
    Batch(analyzer, items, output, number(float, "mpp", mpp), outputs, region, scheduler).run()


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
    from stainseg_monai.analysis import evaluation
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.analysis.normalizer_check import check_normalizer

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


def export(*, normalizer: str, source: str, output: str, mpp: str | None = None) -> None:
    """Bake a trained generator into a colour map, which is far faster and cannot invent structure.

    Args:
        normalizer: hdgan, teacher, student, or the folder of a bundle that restains.
        source: images in the stain that the map is for: a tile, a slide, a folder or a CSV manifest.
        output: the .cube file to write.
        mpp: µm per pixel, if the files record none or a wrong one.
    """
    from stainseg_monai.analysis.export import bake_generator
    from stainseg_monai.io.tables import as_columns

    scores = bake_generator(normalizer, source, Path(output), number(float, "mpp", mpp))
    rows = [[name, *row.values()] for name, row in scores.items()]
    print(as_columns(["against the generator", *scores["colour map"]], rows))
    print(f"The colour map is in {output}; use it with --normalizer")


def styles(*inputs: str, output: str) -> None:
    """Group slides by stain style, and suggest one as the reference.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: the folder for styles.csv, styles.png and styles.json.
    """
    from stainseg_monai.analysis.style_report import survey_styles

    count, reference = survey_styles(inputs, Path(output))
    print(f"Stain styles: {count}, in {Path(output) / 'styles.png'}\nSuggested reference: {reference}")


def attention(*tiles: str, output: str, model: str = "teacher", mpp: str | None = None) -> None:
    """Draw heat maps of where a teacher or student attends.

    Args:
        tiles: images of up to about 1 mm².
        output: the folder for the pictures.
        model: teacher, student, or a bundle's folder.
        mpp: µm per pixel, if the files record none or a wrong one.
    """
    from stainseg_monai.analysis.heat_maps import draw_attention
    from stainseg_monai.io.listing import by_stem, list_images

    if not tiles:
        raise StainsegError("no input given; name a tile")
    for tile in by_stem(entry.image for entry in list_images(tiles)).values():
        print(*draw_attention(tile, Path(output), model, number(float, "mpp", mpp)), sep="\n")


def demo(*, output: str = "out/demo") -> None:
    """Analyse a synthetic slide that is generated on the spot.

    Args:
        output: the folder for the slide and its results.
    """
    from stainseg_monai.analysis.demo import run_demo

    print(f"The slide is synthetic, not real tissue. Its report: {run_demo(Path(output)).resolve()}")
