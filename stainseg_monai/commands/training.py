"""Commands that make a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stainseg_monai.commands.options import number, optional_path, seconds_since_start
from stainseg_monai.core.errors import StainsegError


def _train(bundle: str, config: str | None, init: str | None, given: dict[str, Any]) -> Any:
    """Options that were given win over the overlay."""
    from stainseg_monai.core.bundle import SHIPPED
    from stainseg_monai.training.launch import read_overlay, train_bundle

    settings = read_overlay(Path(config)) if config else {}
    settings |= {name: value for name, value in given.items() if value is not None}
    if init == "none":
        settings["init"] = None
    elif init:
        settings["init"] = init if init in SHIPPED else Path(init)
    return train_bundle(bundle, **{**settings, "seconds_spent": seconds_since_start()})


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
        _train(f"stainseg_{model}", config, init, given)
        print(f"The bundle is in {output}")

    return command


def train_hdgan(
    *,
    source: str,
    target: str,
    output: str,
    mpp: str | None = None,
    minutes: str | None = None,
    seed: str | None = None,
    config: str | None = None,
    device: str | None = None,
) -> None:
    """Learn to turn one lab's stain into another's, and back, with no labels. Resumes when repeated.

    Args:
        source: tiles or slides in the stain to be changed: a file, a folder or a CSV manifest.
        target: tiles or slides in the stain to reach.
        output: the folder that becomes the trained bundle.
        mpp: µm per pixel, if the files record none or a wrong one.
        minutes: a limit on the run's time.
        seed: a whole number that sets the starting weights and the order of crops.
        config: a YAML overlay on the bundle's train.yaml.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.io.listing import list_images

    given = {
        "source_dir": Path(source),
        "target_dir": Path(target),
        "output_dir": Path(output),
        "mpp": number(float, "mpp", mpp),
        "minutes": number(float, "minutes", minutes),
        "seed": number(int, "seed", seed),
        "device_name": device,
    }
    list_images([source, target])  # fails before the slow imports
    _train("stain_hdgan", config, None, given)
    print(f"The bundle is in {output}; use it with --normalizer. The way back is in {Path(output) / 'reverse'}")


def train_mil(
    *,
    manifest: str,
    output: str,
    train_centre: str | None = None,
    test_centre: str | None = None,
    normalizers: str | None = None,
    positive: str | None = None,
    mpp: str | None = None,
    minutes: str | None = None,
    seed: str | None = None,
    config: str | None = None,
    device: str | None = None,
) -> None:
    """Train slide classifiers at one centre, and test them at another under each normalizer. Resumes when repeated.

    Args:
        manifest: a CSV file with the columns image, label and centre, and optionally bag, patient, split and mpp.
        output: the folder that becomes the trained bundle; the scores and curves go to its test/.
        train_centre: where to train; of two centres, by default the first.
        test_centre: where to test.
        normalizers: any that run takes, with commas between, to test beside none; by default the three classical ones.
        positive: the positive label, if its name does not tell.
        mpp: µm per pixel, if the files record none or a wrong one.
        minutes: a limit on the time of training; computing features and testing come on top.
        seed: a whole number that sets the starting weights and the order of bags.
        config: a YAML overlay on the bundle's train.yaml.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.mil.bags import CentreSplit

    texts = {"train_centre": train_centre, "test_centre": test_centre, "positive": positive, "normalizers": normalizers}
    given = {
        "dataset_dir": Path(manifest),
        "output_dir": Path(output),
        "mpp": number(float, "mpp", mpp),
        "minutes": number(float, "minutes", minutes),
        "seed": number(int, "seed", seed),
        "device_name": device,
        # MONAI would run text that starts with $, @ or %; both readers strip the space.
        **{name: text and f" {text}" for name, text in texts.items()},
    }
    CentreSplit(manifest, train_centre, test_centre, positive)  # fails before the slow imports
    _train("slide_mil", config, None, given)
    print(f"The bundle is in {output}, and the scores and curves in {Path(output) / 'test'}")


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
    from stainseg_monai.workflows.three_sgan import ThreeSgan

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
    from stainseg_monai.training.data.fields import tissue_patches
    from stainseg_monai.training.pseudo_labels import PseudoLabeller

    if not (found := tissue_patches(inputs, number(float, "mpp", mpp), number(int, "patches", patches) or 0)):
        raise StainsegError("no input given; name an image, a slide, a folder or a manifest")
    PseudoLabeller(model, rule, device).write(found, Path(output))
