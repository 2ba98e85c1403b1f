"""The commands that make a model. Each imports PyTorch only after its arguments have passed the quick checks."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from stainseg_monai.commands.options import number, optional_path, seconds_since_start
from stainseg_monai.core.errors import StainsegError


def _numbers(**texts: str | None) -> dict[str, Any]:
    return {name: number(int if name == "seed" else float, name, text) for name, text in texts.items()}


def _as_text(text: str | None) -> str | None:
    """MONAI would run a config's text that starts with $, @ or %. Whatever reads these texts strips the space."""
    return f" {text}" if text and text.startswith(("$", "@", "%")) else text


def _train(bundle: str, config: str | None, init: str | None, given: dict[str, Any]) -> Any:
    """Train a shipped bundle's config, and return the verdict. Options that were given win over the overlay."""
    from stainseg_monai.core.bundle import is_shipped
    from stainseg_monai.training.launch import read_overlay, train_bundle

    settings = read_overlay(Path(config)) if config else {}
    settings |= {name: value for name, value in given.items() if value is not None}
    if init:
        settings["init"] = None if init == "none" else init if is_shipped(init) else Path(init)
    return train_bundle(bundle, **{**settings, "seconds_spent": seconds_since_start()}).verdict


def _report(verdict: Any, output: str, usage: str) -> None:
    """Advise a model's use only where it was shown to be better."""
    from stainseg_monai.training.verdict import Outcome

    print(verdict)
    advice = {
        Outcome.BETTER: f"Use it with {usage}.",
        Outcome.NO_BETTER: "Keep to what you had.",
        Outcome.UNSURE: "Check it on other data before you rely on it.",
    }
    print(f"The bundle is in {output}. {advice[verdict.outcome]}")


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
        default_mpp: str | None = None,
        classes: str | None = None,
    ) -> None:
        """Train this one network. The same command resumes a run that was stopped.

        Args:
            labelled: a folder with images/ and labels/, or a CSV manifest.
            output: a new folder, which becomes the trained bundle.
            unlabelled: for a teacher or student, tiles or slides in the stains to be normalized.
            reference: an image, slide or folder in the stain to normalize to; by default the standard stain.
            pseudo_labels: a folder that `stainseg pseudolabel` wrote.
            mpp: µm per pixel, in place of what the files record.
            minutes: a limit on the run's time.
            init: weights to start from, as --model names them; by default none.
            config: a YAML overlay on the bundle's train.yaml.
            device: auto, cpu, cuda, or a numbered CUDA device.
            default_mpp: µm per pixel, for files that record none.
            classes: new names for the classes in the labels, such as "1=immune,2=epithelial", or a file of them.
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
            "classes": _as_text(classes),
            "device_name": _as_text(device),
            **_numbers(mpp=mpp, default_mpp=default_mpp, minutes=minutes),
        }
        list_labelled(labelled)
        _report(_train(f"stainseg_{model}", config, init, given), output, "--model")

    return command


def train_types(
    *,
    labelled: str,
    output: str,
    init: str = "shipped:fast",
    classes: str | None = None,
    mpp: str | None = None,
    default_mpp: str | None = None,
    device: str = "auto",
) -> None:
    """Teach a model your own classes of nuclei, from a few dozen clicks a class. Its outlines stay exactly the same.

    Args:
        labelled: a folder with images/ and labels/, or a CSV manifest. Labels are classed points, outlines or maps.
        output: a new folder, which becomes the trained bundle.
        init: the model whose outlines are kept, as --model names it.
        classes: new names for the classes in the labels, such as "1=immune,2=epithelial", or a file of them.
        mpp: µm per pixel, in place of what the files record.
        default_mpp: µm per pixel, for files that record none.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.core.bundle import Bundle
    from stainseg_monai.io.listing import list_labelled

    start, sizes = Bundle.find(init).with_nuclei(), _numbers(mpp=mpp, default_mpp=default_mpp)
    list_labelled(labelled)
    from stainseg_monai.workflows.own_types.learning import clicked_fields, learn_types

    table, verdict = learn_types(clicked_fields(Path(labelled), **sizes, classes=classes), start, Path(output), device)
    print(table)
    _report(verdict, output, "--model")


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
    default_mpp: str | None = None,
) -> None:
    """Learn to turn one lab's stain into another's, and back, with no labels. Resumes when repeated.

    Args:
        source: tiles or slides in the stain to be changed: a file, a folder or a CSV manifest.
        target: tiles or slides in the stain to reach.
        output: a new folder, which becomes the trained bundle.
        mpp: µm per pixel, in place of what the files record.
        minutes: a limit on the run's time.
        seed: a whole number that sets the starting weights and the order of crops.
        config: a YAML overlay on the bundle's train.yaml.
        device: auto, cpu, cuda, or a numbered CUDA device.
        default_mpp: µm per pixel, for files that record none.
    """
    from stainseg_monai.io.listing import list_images

    given = {"source_dir": Path(source), "target_dir": Path(target), "output_dir": Path(output)}
    settings = {
        "device_name": _as_text(device),
        **_numbers(mpp=mpp, default_mpp=default_mpp, minutes=minutes, seed=seed),
    }
    list_images([source, target])
    _report(_train("stain_hdgan", config, None, given | settings), output, "--normalizer")
    print(f"The way back is in {Path(output) / 'reverse'}")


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
    default_mpp: str | None = None,
    models: str | None = None,
) -> None:
    """Train slide classifiers at one centre, and test them at another under each normalizer. Resumes when repeated.

    Args:
        manifest: a CSV file with the columns image, label and centre, and optionally bag, patient, split and mpp.
        output: a new folder, which becomes the trained bundle; the scores and curves go to its test/.
        train_centre: where to train; of two centres, by default the first.
        test_centre: where to test.
        normalizers: any that run takes, with commas between, to test beside none; by default all the methods.
        positive: the positive label, if its name does not tell.
        mpp: µm per pixel, in place of what the files record.
        minutes: a limit on the time of training; computing features and testing come on top.
        seed: a whole number that sets the starting weights and the order of bags.
        config: a YAML overlay on the bundle's train.yaml.
        device: auto, cpu, cuda, or a numbered CUDA device.
        default_mpp: µm per pixel, for files that record none.
        models: all, or any of MI-Net, MIL-RNN, Att-MIL, CLAM, DHMIL, TSML-MIL and IMIL; by default the first four.
    """
    from stainseg_monai.io.manifest import read_manifest

    texts = {"train_centre": train_centre, "test_centre": test_centre, "positive": positive, "normalizers": normalizers}
    given = {
        "dataset_dir": Path(manifest),
        "output_dir": Path(output),
        **{name: _as_text(text) for name, text in {**texts, "device_name": device}.items()},
        **_numbers(mpp=mpp, default_mpp=default_mpp, minutes=minutes, seed=seed),
    }
    read_manifest(Path(manifest))
    if models:
        from stainseg_monai.mil.models import models_named

        given["architecture::models"] = models_named(models)
    print(_train("slide_mil", config, None, given))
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
    default_mpp: str | None = None,
    classes: str | None = None,
) -> None:
    """Adapt to a lab from a few labels: teacher, selection, student, then the fast network. Resumes when repeated.

    Args:
        labelled: a folder with images/ and labels/, or a CSV manifest.
        unlabelled: the lab's other tiles or slides.
        output: a new folder, which becomes the trained bundle.
        reference: an image, slide or folder in the stain to normalize to; by default the standard stain.
        mpp: µm per pixel, in place of what the files record.
        minutes: a limit on the time of all stages together.
        init: shipped, or none to start from weights that never saw a label.
        config: a YAML file with settings for each stage.
        device: auto, cpu, cuda, or a numbered CUDA device.
        default_mpp: µm per pixel, for files that record none.
        classes: new names for the classes in the labels, such as "1=immune,2=epithelial", or a file of them.
    """
    from stainseg_monai.io.listing import list_images, list_labelled

    if init not in ("shipped", "none"):
        raise StainsegError(f"--init takes shipped or none, not {init!r}")
    sizes, limit = _numbers(mpp=mpp, default_mpp=default_mpp), number(float, "minutes", minutes)
    list_labelled(labelled)
    list_images(unlabelled)
    from stainseg_monai.training.budget import Budget
    from stainseg_monai.workflows.three_sgan.plan import Plan
    from stainseg_monai.workflows.three_sgan.stages import ThreeSgan

    paths = Path(labelled), Path(unlabelled), optional_path(reference)
    plan = Plan(
        *paths,
        **sizes,
        classes=_as_text(classes),
        from_shipped=init == "shipped",
        config=optional_path(config),
        device=device,
    )
    table, verdict = ThreeSgan(plan, Path(output), Budget(limit, seconds_since_start())).run()
    print(table)
    _report(verdict, output, "--model")


def pseudolabel(
    *inputs: str,
    output: str,
    model: str = "shipped:teacher",
    rule: str = "agreement",
    patches: str = "600",
    mpp: str | None = None,
    device: str = "auto",
    default_mpp: str | None = None,
) -> None:
    """Have a model label and restain patches of unlabelled tissue, for training to take as --pseudo_labels.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: a new folder for the patches, their labels and the record of what was kept.
        model: teacher, another shipped model, or a bundle's folder.
        rule: agreement, generous, paper or all.
        patches: how many patches to try.
        mpp: µm per pixel, in place of what the files record.
        device: auto, cpu, cuda, or a numbered CUDA device.
        default_mpp: µm per pixel, for files that record none.
    """
    from stainseg_monai.training.data.patches import tissue_patches
    from stainseg_monai.training.run_folder import require_empty
    from stainseg_monai.workflows.pseudo_labelling.labeller import PseudoLabeller

    if not inputs:
        raise StainsegError("no input given; name an image, a slide, a folder or a manifest")
    if (count := number(int, "patches", patches) or 0) < 1:
        raise StainsegError(f"--patches takes a positive number, not {patches}")
    require_empty(Path(output))
    labeller = PseudoLabeller(model, rule, device)
    labeller.write(tissue_patches(inputs, count, **_numbers(mpp=mpp, default_mpp=default_mpp)), Path(output))
