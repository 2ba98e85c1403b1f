"""The `stainseg` command: it checks the arguments and hands them to fire."""

import difflib
import inspect
import logging
import re
import sys
import time
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import fire

from stainseg_monai.commands.distilling import train_distil
from stainseg_monai.commands.evaluating import evaluate
from stainseg_monai.commands.normalizing import normalize
from stainseg_monai.commands.options import STARTED
from stainseg_monai.commands.running import run
from stainseg_monai.commands.serving import label, view
from stainseg_monai.commands.tools import attention, demo, export, styles
from stainseg_monai.commands.training import (
    pseudolabel,
    train_3sgan,
    train_command,
    train_hdgan,
    train_mil,
    train_types,
)
from stainseg_monai.commands.upgrading import upgrade
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.process import keep_freed_memory, tune_process
from stainseg_monai.core.version import __version__
from stainseg_monai.io.dicom.privacy import silence_dicom_libraries

COMMANDS: dict[str, Any] = {
    "run": run,
    "normalize": normalize,
    "view": view,
    "train": {
        **{name: train_command(name) for name in ("fast", "teacher", "student")},
        "types": train_types,
        "distil": train_distil,
        "3sgan": train_3sgan,
        "hdgan": train_hdgan,
        "mil": train_mil,
    },
    "evaluate": evaluate,
    "export": export,
    "styles": styles,
    "pseudolabel": pseudolabel,
    "attention": attention,
    "label": label,
    "upgrade": upgrade,
    "demo": demo,
}
# Which option a first letter stands for, where it fits several.
_SHORT_FLAGS = {"r": "reference", "d": "device", "w": "workspace", "c": "config"}


def _unknown(kind: str, word: str, known: Sequence[str]) -> StainsegError:
    close = difflib.get_close_matches(word, known, n=1)
    return StainsegError(
        f"unknown {kind} {word}; " + (f"did you mean {close[0]}?" if close else f"use {', '.join(known)}")
    )


def _checked(command: Callable, words: list[str]) -> list[str]:
    """Check the arguments, and quote them for fire.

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
        if _SHORT_FLAGS.get(name) in matches:
            matches = [_SHORT_FLAGS[name]]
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
        checked = _checked(command, words)
        if name.split()[1] == "train":  # training keeps OpenCV's threads
            keep_freed_memory()
        else:
            tune_process()
        fire.Fire(command, checked, name)


def main(argv: Sequence[str] | None = None) -> int:
    STARTED.set(time.monotonic())
    words = list(sys.argv[1:] if argv is None else argv)
    if words == ["--version"]:
        print(__version__)
        return 0
    logging.basicConfig(format="%(message)s")
    logging.getLogger("stainseg_monai").setLevel(logging.INFO)
    logging.getLogger("tifffile").setLevel(logging.CRITICAL)  # its faults reach the user as our one line
    warnings.filterwarnings("ignore", module="PIL")  # likewise
    silence_dicom_libraries()
    try:
        _dispatch(words)
    except (StainsegError, OSError) as error:
        print(f"stainseg: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    return 0
