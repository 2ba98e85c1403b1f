"""Run a bundle's training config from Python."""

from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser

from stainseg_monai.core.bundle import shipped_bundles
from stainseg_monai.core.errors import StainsegError


def read_overlay(path: Path) -> dict[str, Any]:
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise StainsegError(f"{path}: not a usable config ({cause}); give a YAML file of settings") from error


def training_config(name: str, **settings: Any) -> ConfigParser:
    """The shipped bundle `name`'s training config, with `settings` over it."""
    root = shipped_bundles() / name
    parser = ConfigParser()
    parser.read_config(root / "configs" / "train.yaml")
    parser.read_meta(root / "configs" / "metadata.json")
    # MONAI runs or resolves strings that start with `$`, `@` or `%`, which an absolute path never does.
    for key, value in {**settings, "bundle_root": root}.items():
        parser[key] = str(value.resolve()) if isinstance(value, Path) else value
    return parser


def train_bundle(name: str, **settings: Any) -> Any:
    """Returns the trainer."""
    parser = training_config(name, **settings)
    try:
        for step in ("initialize", "run"):
            for index in range(len(parser[step])):
                parser.get_parsed_content(f"{step}::{index}")
    except RuntimeError as error:
        raise _user_error(error) from None
    return parser.get_parsed_content("train::trainer")


def _user_error(error: BaseException) -> BaseException:
    """MONAI wraps what a component raises; the user needs the message inside."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, StainsegError | OSError):
            return cause
        cause = cause.__cause__
    raise error
