"""Commands that make a model."""

from collections.abc import Callable
from pathlib import Path

from stainseg_monai.commands.options import number, optional_path, seconds_since_start
from stainseg_monai.errors import StainsegError


def _train_one(
    model: str, labelled: str, output: str, init: str | None, config: str | None, **options: str | None
) -> None:
    from stainseg_monai.io.bundle import SHIPPED
    from stainseg_monai.io.listing import list_labelled

    numbers = {name: number(float, name, options.pop(name)) for name in ("mpp", "minutes")}
    device = options.pop("device")
    list_labelled(labelled)  # fails before the slow imports
    from stainseg_monai.training.launch import read_overlay, train_bundle

    start = init if init is None or init in SHIPPED else Path(init)
    given = {
        **numbers,
        **{name: optional_path(text) for name, text in options.items()},
        "init": start,
        "device_name": device,
    }
    settings = {**(read_overlay(Path(config)) if config else {}), **{k: v for k, v in given.items() if v is not None}}
    settings.update(dataset_dir=Path(labelled), output_dir=Path(output), seconds_spent=seconds_since_start())
    train_bundle(f"stainseg_{model}", **{**settings, **({"init": None} if init == "none" else {})})
    print(f"The bundle is in {output}")


def train_fast(
    *,
    labelled: str,
    output: str,
    pseudo_labels: str | None = None,
    reference: str | None = None,
    mpp: str | None = None,
    minutes: str | None = None,
    init: str | None = None,
    config: str | None = None,
    device: str | None = None,
) -> None:
    """Train the fast network on labelled images. The same command resumes a run that was stopped.

    Args:
        labelled: a folder with images/ and labels/, or a CSV manifest.
        output: the folder that becomes the trained bundle.
        pseudo_labels: a folder that `stainseg pseudolabel` wrote.
        reference: an image, slide or folder whose stain the bundle is to normalize to.
        mpp: µm per pixel, if the files record none or a wrong one.
        minutes: a limit on the run's time.
        init: weights to start from, as --model names them; by default none.
        config: a YAML overlay on the bundle's train.yaml.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    _train_one("fast", **locals())


def generator_command(model: str) -> Callable[..., None]:
    def command(
        *,
        labelled: str,
        output: str,
        unlabelled: str | None = None,
        reference: str | None = None,
        pseudo_labels: str | None = None,
        mpp: str | None = None,
        minutes: str | None = None,
        init: str | None = None,
        config: str | None = None,
        device: str | None = None,
    ) -> None:
        """Train one of 3SGAN's generators, to restain and find nuclei. The same command resumes a stopped run.

        Args:
            labelled: a folder with images/ and labels/, or a CSV manifest.
            output: the folder that becomes the trained bundle.
            unlabelled: tiles or slides in the stains to be normalized.
            reference: an image, slide or folder in the stain to learn; by default the standard stain.
            pseudo_labels: a folder that `stainseg pseudolabel` wrote.
            mpp: µm per pixel, if the files record none or a wrong one.
            minutes: a limit on the run's time.
            init: weights to start from, as --model names them; by default none.
            config: a YAML overlay on the bundle's train.yaml.
            device: auto, cpu, cuda, or a numbered CUDA device.
        """
        paths = {"unlabelled_dir": unlabelled, "reference": reference, "pseudo_labels": pseudo_labels}
        _train_one(model, labelled, output, init, config, mpp=mpp, minutes=minutes, device=device, **paths)

    return command


def train_3sgan(
    *,
    labelled: str,
    unlabelled: str,
    output: str,
    reference: str | None = None,
    mpp: str | None = None,
    minutes: str | None = None,
    init: str = "shipped",
    config: str | None = None,
    device: str = "auto",
) -> None:
    """Adapt to a lab from a few labels: teacher, selection, student, then the fast network. Resumes when repeated.

    Args:
        labelled: a folder with images/ and labels/, or a CSV manifest.
        unlabelled: the lab's other tiles or slides.
        output: the folder that becomes the trained bundle.
        reference: an image, slide or folder in the stain to normalize to; by default the standard stain.
        mpp: µm per pixel, if the files record none or a wrong one.
        minutes: a limit on the time of all stages together.
        init: shipped, or none to start from weights that never saw a label.
        config: a YAML file with settings for each stage.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.io.listing import list_images, list_labelled

    if init not in ("shipped", "none"):
        raise StainsegError(f"--init takes shipped or none, not {init!r}")
    numbers = number(float, "mpp", mpp), number(float, "minutes", minutes)
    list_labelled(labelled)  # these fail before the slow imports
    list_images(unlabelled)
    from stainseg_monai.training.three_sgan import ThreeSgan

    paths = Path(labelled), Path(unlabelled), optional_path(reference), Path(output)
    print(ThreeSgan(*paths, *numbers, init == "shipped", optional_path(config), device, seconds_since_start()).run())
    print(f"The bundle is in {output}; use it with --model")


def pseudolabel(
    *inputs: str,
    output: str,
    model: str = "teacher",
    rule: str = "agreement",
    patches: str = "600",
    mpp: str | None = None,
    device: str = "auto",
) -> None:
    """Have a model label and restain patches of unlabelled tissue, for training to take as --pseudo_labels.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: a new folder for the labels and the record of what was kept.
        model: teacher, another shipped model, or a bundle's folder.
        rule: agreement, generous, paper or all.
        patches: how many patches to try.
        mpp: µm per pixel, if the files record none or a wrong one.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.training.fields import tissue_patches
    from stainseg_monai.training.pseudo_labels import PseudoLabeller

    if not (found := tissue_patches(inputs, number(float, "mpp", mpp), number(int, "patches", patches) or 0)):
        raise StainsegError("no input given; name an image, a slide, a folder or a manifest")
    PseudoLabeller(model, rule, device).write(found, Path(output))
