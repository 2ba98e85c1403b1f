"""Run a bundle's training config from Python."""

import difflib
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import yaml
from monai.bundle import ConfigParser

from stainseg_monai.core.bundle import shipped_bundles
from stainseg_monai.core.errors import StainsegError

_SECTIONS = ("train", "validate")


def read_overlay(path: Path) -> dict[str, Any]:
    try:
        return {str(key): value for key, value in dict(yaml.safe_load(path.read_bytes())).items()}
    except (OSError, yaml.YAMLError, TypeError, ValueError) as error:
        cause = " ".join(str(error).split())
        raise StainsegError(f"{path}: not a usable config ({cause}); give a YAML file of settings") from error


def unknown_setting(name: str, known: Collection[str]) -> StainsegError:
    close = difflib.get_close_matches(name, list(known), n=1)
    remedy = f"did you mean {close[0]!r}?" if close else f"use {', '.join(list(known)[:40])}"
    return StainsegError(f"unknown setting {name!r}; {remedy}")


def training_config(name: str | Path, **settings: Any) -> ConfigParser:
    """The training config of a shipped bundle, or of the bundle at an absolute path, with `settings` over it.

    A setting that the config lacks is refused, unless another of the settings refers to it.
    """
    root = shipped_bundles() / name
    parser = ConfigParser()
    parser.read_config(root / "configs" / "train.yaml")
    parser.read_meta(root / "configs" / "metadata.json")
    referred_to = set(re.findall(r"[@%](\w+)", repr(settings)))
    for key, value in {**settings, "bundle_root": root}.items():
        if key not in referred_to:
            _check_key(parser.config, key)
        # MONAI runs or resolves strings that start with `$`, `@` or `%`, which an absolute path never does.
        parser[key] = str(value.resolve()) if isinstance(value, Path) else value
    return parser


def _check_key(config: Any, key: str) -> None:
    """A new key is allowed only where something takes it as an argument, and so would refuse a wrong one."""
    parts = re.split("::|#", key)
    for depth, part in enumerate(parts):
        known = (
            list(map(str, range(len(config))))
            if isinstance(config, list)
            else config
            if isinstance(config, Mapping)
            else ()
        )
        if part not in known:
            is_argument = isinstance(config, Mapping) and ("_target_" in config or parts[0] not in _SECTIONS)
            if 0 < depth == len(parts) - 1 and is_argument:
                return
            raise unknown_setting("::".join(parts[: depth + 1]), ["::".join([*parts[:depth], name]) for name in known])
        config = config[int(part) if isinstance(config, list) else part]


def train_bundle(name: str | Path, **settings: Any) -> Any:
    """Run `training_config(name, **settings)`, and return the trainer, which has the `verdict`."""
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
        if isinstance(cause, TypeError) and "unexpected keyword argument" in str(cause):
            return StainsegError(f"unknown setting: {cause}; check its spelling in the config")
        cause = cause.__cause__
    raise error
