"""Run a bundle's training config from Python."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from monai.bundle import ConfigParser

from stainseg_monai.errors import StainsegError
from stainseg_monai.io.bundle import shipped_bundles


def train_bundle(name: str, overlays: Sequence[str | Path] = (), **settings: Any) -> Any:
    """Train the shipped bundle `name`, with `settings` over its config where they are not None; returns the trainer."""
    root = shipped_bundles() / name
    for overlay in overlays:
        if not Path(overlay).is_file() or Path(overlay).suffix not in (".yaml", ".yml", ".json"):
            raise StainsegError(f"{overlay}: no such config; give a YAML or JSON overlay")
    parser = ConfigParser()
    parser.read_config([root / "configs" / "train.yaml", *overlays])
    parser.read_meta(root / "configs" / "metadata.json")
    parser.update(
        {key: _literal(value) for key, value in {**settings, "bundle_root": root}.items() if value is not None}
    )
    try:
        parser.get_parsed_content("initialize")
        parser.get_parsed_content("run")
    except RuntimeError as error:
        raise _user_error(error) from None
    return parser.get_parsed_content("train::trainer")


def _literal(value: Any) -> Any:
    """MONAI runs or resolves strings that start with `$`, `@` or `%`, which an absolute path never does."""
    if isinstance(value, list):
        return [_literal(item) for item in value]
    return str(value.resolve()) if isinstance(value, Path) else value


def _user_error(error: BaseException) -> BaseException:
    """MONAI wraps what a component raises; the user needs the message inside."""
    cause: BaseException | None = error
    while cause is not None:
        if isinstance(cause, StainsegError | OSError):
            return cause
        cause = cause.__cause__
    raise error
