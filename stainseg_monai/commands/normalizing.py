"""The command that normalizes images without analysing them."""

from pathlib import Path

from stainseg_monai.commands.options import with_options
from stainseg_monai.core.options import OPTIONS, Options

_OFFERED = ("normalizer", "reference", "mpp", "default_mpp", "model", "device", "precision", "workers")


@with_options({name: OPTIONS[name] for name in _OFFERED})
def normalize(*inputs: str, output: str, fit: str = "image", options: Options) -> None:
    """Write H&E images or slides again in one stain, under the same names and in the same formats.

    Args:
        inputs: images, slides, folders with their subfolders, or CSV manifests.
        output: the folder that gets each input under its relative path.
        fit: image to fit each image alone; folder, or a manifest's column, for the tiles of a slide to share a fit.
    """
    from stainseg_monai.workflows.normalizing import normalize_files

    count = normalize_files(inputs, Path(output), options, fit)
    print(f"Wrote {count} image{'s' * (count != 1)} to {output}")
