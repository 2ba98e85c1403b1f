"""Commands that make a model."""

from collections.abc import Callable
from pathlib import Path

from stainseg_monai.commands.options import number, optional_path, seconds_since_start
from stainseg_monai.errors import StainsegError


def train_command(model: str) -> Callable[..., None]:
    """The command that trains the bundle `stainseg_<model>`."""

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
        """Train this one network. The same command resumes a run that was stopped.

        Args:
            labelled: a folder with images/ and labels/, or a CSV manifest.
            output: the folder that becomes the trained bundle.
            unlabelled: for a teacher or student, tiles or slides in the stains to be normalized.
            reference: an image, slide or folder in the stain to normalize to; by default the standard stain.
            pseudo_labels: a folder that `stainseg pseudolabel` wrote.
            mpp: µm per pixel, if the files record none or a wrong one.
            minutes: a limit on the run's time.
            init: weights to start from, as --model names them; by default none.
            config: a YAML overlay on the bundle's train.yaml.
            device: auto, cpu, cuda, or a numbered CUDA device.
        """
        from stainseg_monai.io.bundle import SHIPPED
        from stainseg_monai.io.listing import list_labelled

        if unlabelled and model == "fast":
            raise StainsegError("train fast has no use for --unlabelled; use train 3sgan, or give --pseudo_labels")
        given = {
            "dataset_dir": Path(labelled),
            "output_dir": Path(output),
            "unlabelled_dir": optional_path(unlabelled),
            "reference": optional_path(reference),
            "pseudo_labels": optional_path(pseudo_labels),
            "mpp": number(float, "mpp", mpp),
            "minutes": number(float, "minutes", minutes),
            "device_name": device,
        }
        list_labelled(labelled)  # fails before the slow imports
        from stainseg_monai.training.launch import read_overlay, train_bundle

        settings = read_overlay(Path(config)) if config else {}
        settings |= {name: value for name, value in given.items() if value is not None}
        if init == "none":
            settings["init"] = None
        elif init:
            settings["init"] = init if init in SHIPPED else Path(init)
        train_bundle(f"stainseg_{model}", **{**settings, "seconds_spent": seconds_since_start()})
        print(f"The bundle is in {output}")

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
