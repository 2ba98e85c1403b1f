"""Smaller commands that use a model or look at stains."""

from pathlib import Path

from stainseg_monai.commands.options import number
from stainseg_monai.core.errors import StainsegError


def export(
    *, normalizer: str, source: str, output: str, mpp: str | None = None, default_mpp: str | None = None
) -> None:
    """Bake a trained generator into a colour map, which is far faster and cannot invent structure.

    Args:
        normalizer: hdgan, teacher, student, or the folder of a bundle that restains.
        source: images in the stain that the map is for: a tile, a slide, a folder or a CSV manifest.
        output: the .cube file to write.
        mpp: µm per pixel, in place of what the files record.
        default_mpp: µm per pixel, only for files that record none.
    """
    from stainseg_monai.io.tables import as_columns
    from stainseg_monai.workflows.baking import bake_generator

    scores = bake_generator(normalizer, source, Path(output), *_pixel_sizes(mpp, default_mpp))
    rows = [[name, *row.values()] for name, row in scores.items()]
    print(as_columns(["against the generator", *scores["colour map"]], rows))
    print(f"The colour map is in {output}; use it with --normalizer.")
    print(f"It is not fitted again, so it suits only images stained as {source} is.")


def styles(*inputs: str, output: str) -> None:
    """Group slides by stain style, and suggest one as the reference.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: the folder for styles.csv, styles.png and styles.json.
    """
    from stainseg_monai.workflows.styles import survey_styles

    count, reference = survey_styles(inputs, Path(output))
    print(f"Stain styles: {count}, in {Path(output) / 'styles.png'}\nSuggested reference: {reference}")


def attention(
    *tiles: str, output: str, model: str = "teacher", mpp: str | None = None, default_mpp: str | None = None
) -> None:
    """Draw heat maps of where a teacher or student attends.

    Args:
        tiles: images of up to about 1 mm².
        output: the folder for the pictures.
        model: teacher, student, or a bundle's folder.
        mpp: µm per pixel, in place of what the files record.
        default_mpp: µm per pixel, only for files that record none.
    """
    from stainseg_monai.io.listing import list_images
    from stainseg_monai.workflows.attention_maps import draw_attention

    if not tiles:
        raise StainsegError("no input given; name a tile")
    for picture in draw_attention(list_images(tiles, *_pixel_sizes(mpp, default_mpp)), Path(output), model):
        print(picture)


def demo(*, output: str = "out/demo") -> None:
    """Analyse a synthetic slide that is generated on the spot.

    Args:
        output: the folder for the slide and its results.
    """
    from stainseg_monai.workflows.demo import run_demo

    print(f"The slide is synthetic, not real tissue. Its report: {run_demo(Path(output)).resolve()}")


def _pixel_sizes(mpp: str | None, default_mpp: str | None) -> tuple[float | None, float | None]:
    return number(float, "mpp", mpp), number(float, "default_mpp", default_mpp)
