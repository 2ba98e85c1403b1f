"""Every setting of an analysis, declared once.

The flags of `stainseg run`, `stainseg label` and the Deploy application, the keywords of `Analyzer`, the settings of
the bundles, the summary and the fingerprint all derive from the fields of `Options`. To add an option, add a field.
"""

# ruff: noqa: RUF009  (`_option` returns a dataclass field)

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

from stainseg_monai.core.bundle import DEFAULT_MODEL
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import PixelSize

MIN_TILE, MAX_TILE = 64, 8192

Check = Callable[[str, Any], Any]


class Option(NamedTuple):
    """What is known about one field of `Options`.

    Args:
        default: the value when the user gives none.
        help: one sentence for `--help` and for the bundles' configs.
        check: takes the option's name and a value or its text, and returns the value or raises `StainsegError`.
        is_recorded: whether the value can change a result, and so enters the summary and the fingerprint as it is.
            Files and folders do not: they are recorded by their content.
        is_for_batches: whether it only applies to a run that writes result folders, and so not to Label or Deploy.
    """

    default: Any
    help: str
    check: Check = lambda name, value: value
    is_recorded: bool = True
    is_for_batches: bool = False


def _option(*args: Any, **kwargs: Any) -> Any:
    option = Option(*args, **kwargs)
    return field(default=option.default, metadata={"option": option})


def _one_of(*choices: str) -> Check:
    def check(name: str, value: object) -> object:
        if value not in choices:
            raise StainsegError(f"unknown {name} {value!r}; use {' or '.join(choices)}")
        return value

    return check


def _whole_number(lowest: int, highest: int) -> Check:
    def check(name: str, value: object) -> int:
        if not (str(value).isdecimal() and lowest <= int(str(value)) <= highest):
            raise StainsegError(f"{name} must be a whole number from {lowest} to {highest}, not {value!r}")
        return int(str(value))

    return check


def _microns_per_pixel(name: str, value: object) -> float:
    return PixelSize.stated(value, name).mean


def _device(name: str, value: object) -> str:
    kind, has_index, index = str(value).partition(":")
    if str(value) not in ("auto", "cpu") and (kind != "cuda" or (has_index and not index.isdecimal())):
        raise StainsegError(f"unknown device {str(value)!r}; use auto, cpu, cuda or cuda:N")
    return str(value)


@dataclass(frozen=True, eq=False)
class Options:
    """The settings of an analysis, checked when they are made. A number may be given as text, and None is the default.

    Besides a name or a path, `model` and `normalizer` take a `Bundle`, and `reference` takes H×W×3 uint8 pixels.
    """

    model: Any = _option(
        DEFAULT_MODEL, "fast, fast-lean, fast-research, teacher, student, or a bundle's folder.", is_recorded=False
    )
    normalizer: Any = _option(
        None,
        "guided (the default), macenko, vahadane, reinhard, none, a .cube file, hdgan, or a bundle that restains.",
        is_recorded=False,
    )
    reference: Any = _option(
        None, "an image, slide or folder whose stain to match; by default the model's.", is_recorded=False
    )
    device: str = _option("auto", "auto, cpu, cuda, or a numbered CUDA device.", _device, is_recorded=False)
    tile_size: int | None = _option(
        None, "the side of a tile in pixels; it affects speed and memory only.", _whole_number(MIN_TILE, MAX_TILE)
    )
    precision: str = _option("auto", "auto for the fastest number format, or f32.", _one_of("auto", "f32"))
    workers: int | None = _option(
        None,
        "how many tiles to work on at once; by default one for each processor core, as far as memory allows.",
        _whole_number(1, 256),
        is_recorded=False,
    )
    quality: str = _option(
        "standard",
        "standard, or high for test-time augmentation, which is a little more accurate and about four times as slow.",
        _one_of("standard", "high"),
    )
    mpp: float | None = _option(
        None, "µm per pixel, in place of what the files record.", _microns_per_pixel, is_recorded=False
    )
    default_mpp: float | None = _option(
        None, "µm per pixel, only for files that record none.", _microns_per_pixel, is_recorded=False
    )
    outputs: str | Iterable[str] | None = _option(
        None,
        "any of normalized,geojson,table,regions,report (the default) and "
        "parquet,anndata,asap,labels,nifti,cube,tissue,dicom.",
        is_recorded=False,
        is_for_batches=True,
    )
    region: str | os.PathLike | None = _option(
        None,
        "a QuPath, ASAP or ImageScope annotation, or a mask; only the nuclei within it count.",
        is_recorded=False,
        is_for_batches=True,
    )
    scheduler: str | None = _option(
        None,
        "the address of a Dask scheduler, whose workers then share the inputs.",
        is_recorded=False,
        is_for_batches=True,
    )

    def __post_init__(self) -> None:
        for name, option in OPTIONS.items():
            value = getattr(self, name)
            object.__setattr__(self, name, option.default if value is None else option.check(name, value))

    @property
    def changed(self) -> dict[str, Any]:
        """The values that are not the defaults, as keywords that make these options again."""
        return {name: value for name, value in vars(self).items() if value is not OPTIONS[name].default}

    @property
    def recorded(self) -> dict[str, Any]:
        """The values that go into the summary and the fingerprint as they are."""
        return {name: getattr(self, name) for name, option in OPTIONS.items() if option.is_recorded}


OPTIONS: dict[str, Option] = {declared.name: declared.metadata["option"] for declared in fields(Options)}
APP_OPTIONS = {name: option for name, option in OPTIONS.items() if not option.is_for_batches}
