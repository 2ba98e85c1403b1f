"""The `stainseg` command. It parses and delegates; each command imports what it needs, so that help is quick."""

import difflib
import inspect
import logging
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeVar

import fire

from stainseg_monai import __version__
from stainseg_monai.errors import StainsegError

Number = TypeVar("Number", int, float)


def run(
    *inputs: str,
    output: str,
    mpp: str | None = None,
    model: str = "fast",
    normalizer: str | None = None,
    reference: str | None = None,
    outputs: str | None = None,
    device: str = "auto",
    tile_size: str | None = None,
) -> None:
    """Normalize the stain of H&E images or slides, and find every nucleus.

    Args:
        inputs: images, slides, folders of them, or CSV manifests.
        output: the folder in which each input gets a folder of results.
        mpp: µm per pixel, if the files record none or a wrong one.
        model: fast, fast-research, or a bundle's folder.
        normalizer: vahadane (the default), macenko, reinhard, none, or a .cube file.
        reference: an image, slide or folder whose stain to match; by default the model's.
        outputs: any of normalized,geojson,table,report (the default) and labels,nifti,cube.
        device: auto, cpu, cuda, or a numbered CUDA device.
        tile_size: the side of a tile in pixels; affects speed and memory only.
    """
    from stainseg_monai.analysis.analyzer import Analyzer
    from stainseg_monai.analysis.batch import Batch, list_items

    items = list_items(inputs)
    analyzer = Analyzer(model, normalizer, reference, device, _number(int, "tile_size", tile_size))
    Batch(analyzer, items, output, _number(float, "mpp", mpp), outputs).run()


def train_fast(
    *,
    labelled: str,
    output: str,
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
        mpp: µm per pixel, if the files record none or a wrong one.
        minutes: a limit on the run's time.
        init: weights to start from, as --model names them; by default none.
        config: a YAML overlay on the bundle's train.yaml.
        device: auto, cpu, cuda, or a numbered CUDA device.
    """
    from stainseg_monai.io.bundle import SHIPPED
    from stainseg_monai.io.listing import list_labelled

    settings = {"mpp": _number(float, "mpp", mpp), "minutes": _number(float, "minutes", minutes)}
    list_labelled(labelled)  # fails before the slow imports
    from stainseg_monai.training.launch import train_bundle

    train_bundle(
        "stainseg_fast",
        [config] if config else [],
        dataset_dir=Path(labelled),
        output_dir=Path(output),
        init=init if init is None or init in SHIPPED else Path(init),
        device_name=device,
        **settings,
    )
    print(f"The bundle is in {output}; use it with --model")


def evaluate(
    *,
    labelled: str | None = None,
    model: str = "fast",
    split: str | None = None,
    mpp: str | None = None,
    predictions: str | None = None,
    labels: str | None = None,
    images: str | None = None,
    targets: str | None = None,
    output: str | None = None,
) -> None:
    """Score nuclei (F1, mIoU, AJI, PQ) or colours (RMSE, PSNR, SSIM), per image and overall.

    Args:
        labelled: a folder with images/ and labels/, or a CSV manifest, to run --model on.
        model: fast, fast-research, or a bundle's folder.
        split: the manifest's rows to score; by default its test rows, or all if it has none.
        mpp: µm per pixel, if the files record none or a wrong one.
        predictions: a mask, a folder of masks, or the output of a run, to score against --labels.
        labels: the true masks, with the same names.
        images: an image, a folder of images, or the output of a run, to score against --targets.
        targets: aligned images in the wanted stain, with the same names.
        output: a .csv or .json file for the scores.
    """
    from stainseg_monai.analysis import evaluation
    from stainseg_monai.analysis.analyzer import Analyzer

    given = sum(value is not None for value in (labelled, predictions, labels, images, targets))
    if labelled and given == 1:
        scores = evaluation.score_model(Analyzer(model, "none"), labelled, split, _number(float, "mpp", mpp))
    elif predictions and labels and given == 2:
        scores = evaluation.score_masks(predictions, labels)
    elif images and targets and given == 2:
        scores = evaluation.score_images(images, targets)
    else:
        raise StainsegError("give --labelled, or --predictions with --labels, or --images with --targets")
    print(scores)
    if output:
        scores.save(Path(output))


def demo(*, output: str = "out/demo") -> None:
    """Analyse a synthetic slide that is generated on the spot.

    Args:
        output: the folder for the slide and its results.
    """
    from stainseg_monai.analysis.demo import run_demo

    print(f"The slide is synthetic, not real tissue. Its report: {run_demo(Path(output)).resolve()}")


COMMANDS: dict[str, Any] = {"run": run, "train": {"fast": train_fast}, "evaluate": evaluate, "demo": demo}


def _number(kind: Callable[[str], Number], name: str, text: str | None) -> Number | None:
    try:
        return None if text is None else kind(text)
    except ValueError:
        raise StainsegError(f"--{name} takes a {'whole ' * (kind is int)}number, not {text!r}") from None


def _unknown(kind: str, word: str, known: Sequence[str]) -> StainsegError:
    close = difflib.get_close_matches(word, known, n=1)
    return StainsegError(
        f"unknown {kind} {word}; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
    )


def _checked(command: Callable, words: list[str]) -> list[str]:
    """The arguments, checked and quoted.

    Left to itself, fire runs a command before it objects to a misspelt option, and reads a file named 001 as a number.
    """
    parameters = inspect.signature(command).parameters.values()
    options = {parameter.name: parameter for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}
    positional, named = [], {}
    while words:
        word = words.pop(0)
        if not re.match(r"--|-[a-zA-Z]", word):
            if len(options) == len(parameters):
                raise StainsegError(f"unexpected argument {word!r}; this command takes options only, see --help")
            positional.append(repr(word))
            continue
        flag, has_value, value = word.partition("=")
        name = flag.lstrip("-").replace("-", "_")
        matches = [option for option in options if name in (option, option[0])]
        if len(matches) != 1:
            raise _unknown("option", flag, [f"--{option}" for option in options])
        if not has_value and (not words or words[0].startswith("--")):
            raise StainsegError(f"{flag} needs a value")
        named[matches[0]] = value if has_value else words.pop(0)
    for name, parameter in options.items():
        if parameter.default is parameter.empty and not named.get(name):
            raise StainsegError(f"--{name} is required; see --help")
    return [*positional, *(f"--{name}={value!r}" for name, value in named.items())]


def _dispatch(words: list[str]) -> None:
    command, name = COMMANDS, "stainseg"
    while isinstance(command, dict) and words and words[0] not in ("--help", "-h"):
        if words[0] not in command:
            raise _unknown("command", words[0], list(command))
        command, name = command[words[0]], f"{name} {words.pop(0)}"
    if isinstance(command, dict) or {"--help", "-h"} & set(words):
        text = fire.helptext.HelpText(command, fire.trace.FireTrace(command, name=name))
        print(re.sub(r" +(Type: .*|Default: None)\n", "", text).replace(f"'{name}'", name))
    else:
        fire.Fire(command, _checked(command, words), name)


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    if words == ["--version"]:
        print(__version__)
        return 0
    logging.basicConfig(format="%(message)s")
    logging.getLogger("stainseg_monai").setLevel(logging.INFO)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its faults reach the user as our one line
    try:
        _dispatch(words)
    except (StainsegError, OSError) as error:
        print(f"stainseg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
