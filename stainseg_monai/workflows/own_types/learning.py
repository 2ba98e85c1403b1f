"""`stainseg train types`: from classed nuclei or clicks to a bundle with those types, and a verdict on it."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from stainseg_monai.core.atomic import whole_folder
from stainseg_monai.core.bundle import Bundle
from stainseg_monai.core.errors import StainsegError
from stainseg_monai.core.geometry import Box
from stainseg_monai.core.ownership import Guard
from stainseg_monai.io.annotations.fields import class_names_in
from stainseg_monai.io.tables import as_columns
from stainseg_monai.networks import build_network
from stainseg_monai.networks.export import to_onnx
from stainseg_monai.networks.loading import load_network
from stainseg_monai.networks.precision import pick_device
from stainseg_monai.training.data.classes import checked_types, distinct_names, type_numbers
from stainseg_monai.training.data.fields import Field, load_fields
from stainseg_monai.training.data.splits import MIN_UNITS, LabelledFields, in_fixed_order
from stainseg_monai.training.run_folder import require_empty
from stainseg_monai.training.starting import KEPT_SETTINGS, described, inherited_provenance, take_weights
from stainseg_monai.training.trained_bundle import Account, write_bundle
from stainseg_monai.training.verdict import Change, Verdict, counted, judge
from stainseg_monai.workflows.own_types.examples import ExampleMaker
from stainseg_monai.workflows.own_types.head import fit_head, log_probabilities, with_head

logger = logging.getLogger(__name__)

MIN_PER_CLASS = 5
_FOLDS = 5
_PIXELS_IN_ALL_VIEWS = 40_000_000  # on the network's grid; fewer views are taken of more fields
_SHIPPED_KINDS = {"FastNet": "fast", "AttCycle": "teacher", "TransCycle": "student"}
_UNITS = {"patient": "patient", "image_digest": "image", "region": "region"}
_DOUBT = "They lie in the fields that were learnt from, and say little about other tissue; click in three or more."


class _Pooled(NamedTuple):
    """The `Examples` of all fields, with the field that each nucleus lies in."""

    features: torch.Tensor
    classes: np.ndarray
    starting_types: np.ndarray
    fields: list[Field]


def learn_types(
    fields: Sequence[Field], start: Bundle, output: Path, device: str = "auto", name: str | None = None
) -> tuple[str, Verdict]:
    """Write to `output` the model `start` with a new type head, whose types are the classes in the listed `fields`.

    Returns:
        A table of how many nuclei of each class were learnt from and typed right in cross-validation, and the verdict.
    """
    require_empty(output)
    types, pixels = _survey(fields, start.spec.mpp)
    old = load_network(start).to(pick_device(device), memory_format=torch.channels_last)  # type: ignore[call-overload]
    pooled = _pool(
        fields, ExampleMaker(old, start.spec, types, int(np.clip(_PIXELS_IN_ALL_VIEWS // pixels, 1, 8))), types
    )

    architecture = {**start.architecture, "types": types}
    with torch.random.fork_rng():
        torch.manual_seed(0)
        network: Any = take_weights(build_network(architecture), start, keep_stain=True).eval()  # type: ignore[arg-type]
    head = network.decoders["nuclei"].types
    if not start.spec.types:
        _measure_statistics(head, pooled.features)
    given, verdict = _cross_validate(head, pooled, types, start.spec.types)
    head.load_state_dict(fit_head(head, pooled.features, pooled.classes).state_dict())

    right = [float(np.mean(given[pooled.classes == index] == index)) for index in range(len(types))]
    account = Account(
        inherited_provenance(start),
        f"{len(given)} classed nuclei in {counted(len({field['region'] for field in pooled.fields}), 'field')}",
        "the starting model's, with a new type head",
        {"typed_right": float(np.mean(given == pooled.classes))},
        verdict,
        "The outlines are the starting model's own. Every class counts alike, so a rare one may be named too often.",
        name,
    )
    _write(network, architecture, start, account, output)
    rows = zip(types, np.bincount(pooled.classes).tolist(), (f"{share:.0%}" for share in right), strict=True)
    return as_columns(["class", "nuclei", "typed right"], rows), verdict


def clicked_fields(
    labelled: Path, mpp: float | None = None, default_mpp: float | None = None, classes: str | None = None
) -> list[Field]:
    """All fields of a labelled set but its test rows. Cross-validation takes the place of a validation split."""
    fields = LabelledFields(labelled, None, mpp=mpp, default_mpp=default_mpp, classes=classes)
    return fields.train + fields.validation


def _survey(fields: Sequence[Field], model_mpp: float) -> tuple[list[str], float]:
    """The classes in the labels, and the fields' area in the network's pixels."""
    names: set[str] = set()
    pixels = 1.0
    for source, class_names in {field["source"]: field["class_names"] for field in fields}.items():
        with source.open() as slide:
            names |= set(
                class_names_in(slide, label=source.label, types=source.types, points=source.points, classes=class_names)
            )
            area = sum(Box(*field["box"]).area for field in fields if field["source"] == source)
            pixels += area * source.pixel_size(slide).area / model_mpp**2
    if len(types := distinct_names(names)) < 2:
        found = f"only the class {types[0]!r}" if types else "no classes"
        raise StainsegError(f"the labels have {found}; class some nuclei of each kind, and of a class such as 'other'")
    return checked_types(types), pixels


def _pool(fields: Sequence[Field], maker: ExampleMaker, types: Sequence[str]) -> _Pooled:
    made = [
        (field, maker(loaded)) for field, loaded in zip(fields, load_fields(fields, maker.standardization), strict=True)
    ]
    if missed := sum(examples.missed for _, examples in made if examples):
        logger.info("Passing over %s where the model finds no nucleus", counted(missed, "classed place"))
    found = [(field, examples) for field, examples in made if examples and len(examples.classes)]
    classes = np.concatenate([np.zeros(0, np.intp), *(examples.classes for _, examples in found)])
    for name, count in zip(types, np.bincount(classes, minlength=len(types)), strict=True):
        if count < MIN_PER_CLASS:
            raise StainsegError(
                f"the class {name!r} marks {count} of the nuclei that the model finds, and needs {MIN_PER_CLASS}; mark "
                f'a few dozen, check the pixel size, or leave it out with --classes "{name}="'
            )
    return _Pooled(
        torch.cat([examples.features for _, examples in found]),
        classes,
        np.concatenate([examples.starting_types for _, examples in found]),
        [field for field, examples in found for _ in examples.classes],
    )


@torch.no_grad()
def _measure_statistics(head: nn.Sequential, features: torch.Tensor) -> None:
    """A new head's batch norm has seen nothing yet."""
    convolution, norm = head[0][:2]  # type: ignore[index]
    hidden = convolution(features[:: 1 + len(features) // 2000, 0].float()[..., None])
    norm.running_mean.copy_(hidden.mean(dim=(0, 2, 3)))
    norm.running_var.copy_(hidden.var(dim=(0, 2, 3)))


def _cross_validate(
    head: nn.Sequential, pooled: _Pooled, types: Sequence[str], starting_types: Sequence[str]
) -> tuple[np.ndarray, Verdict]:
    """Type each nucleus with a head that saw nothing of its patient, or failing that of its image or region."""
    count = len(pooled.classes)
    key = next((key for key in _UNITS if len({field[key] for field in pooled.fields}) >= MIN_UNITS), None)
    units = [field[key] for field in pooled.fields] if key else list(map(str, range(count)))
    fold_of = {unit: number % _FOLDS for number, unit in enumerate(in_fixed_order(set(units)))}
    folds = [np.array([fold_of[unit] == fold for unit in units]) for fold in sorted(set(fold_of.values()))]
    given = np.zeros(count, np.intp)
    for held_out in folds:
        fitted = fit_head(head, pooled.features[~held_out], pooled.classes[~held_out])
        given[held_out] = log_probabilities(fitted, pooled.features[held_out, 0]).argmax(dim=1)

    as_classes = type_numbers(np.array(starting_types, object), types).astype(np.intp) - 1
    if (as_classes >= 0).sum() == len(types):
        rival, was_right = "the starting model's own types", as_classes[pooled.starting_types] == pooled.classes
    else:  # the same in every fold, or the folds' different mixes of classes would count as uncertainty
        rival, was_right = (
            "always naming the commonest class",
            np.full(count, np.bincount(pooled.classes).max() / count),
        )
    before, after = ([np.mean(right[fold]) for fold in folds] for right in (was_right, given == pooled.classes))
    data = f"{count} classed nuclei, cross-validated"
    if key:
        data += f" over {counted(len(fold_of), _UNITS[key])}"
    return given, judge([Change("the share typed right", before, after, 0.01)], rival, data, None if key else _DOUBT)


def _write(network: Any, architecture: dict[str, Any], start: Bundle, account: Account, output: Path) -> None:
    source = Bundle.shipped(_SHIPPED_KINDS[architecture["name"]])
    settings = {name: start.settings.get(name) for name in KEPT_SETTINGS} | {"halo_px": start.spec.halo_px}
    exports = {"onnx": to_onnx(network)}
    if start.int8_onnx.is_file():
        exports["int8.onnx"] = with_head(start.int8_onnx.read_bytes(), network.decoders["nuclei"].types)
    metadata = described(source, architecture, network.channel_names, settings)
    files = {"configs/reference_stain.json": start.reference_file.read_bytes()}
    with whole_folder(output.resolve(), replaces=()) as scratch:
        write_bundle(Guard(), scratch, source, metadata, network, account, files, exports)
