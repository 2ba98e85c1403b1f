"""From the classes in a lab's labels to the types of a network."""

import logging
from collections.abc import Iterable, Sequence

import cv2
import numpy as np

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.training.data.fields import Field

logger = logging.getLogger(__name__)

MAX_TYPES = 32
_NEAR_MICRONS = 2.0


def classes_in(fields: Iterable[Field]) -> list[str]:
    """The class names in loaded fields."""
    return distinct_names(
        name for field in fields if "nuclei_labels" in field for name in field["nuclei_labels"].class_names
    )


def distinct_names(names: Iterable[str]) -> list[str]:
    """Sorted, and with names that differ only in letter case as one."""
    return list({name.casefold(): name for name in sorted(names, key=lambda name: (name.casefold(), name))}.values())


def choose_types(classes: Sequence[str], starting_types: Sequence[str]) -> list[str]:
    """The starting model's types, unless the labels have two or more classes and one of them is new to it."""
    known = {name.casefold() for name in starting_types}
    if all(name.casefold() in known for name in classes):
        return list(starting_types)
    if len(classes) == 1:
        logger.info("The labels have only the class %r, so no types are learnt from them", classes[0])
        return list(starting_types)
    return checked_types(classes)


def checked_types(names: Sequence[str]) -> list[str]:
    """Refuse classes that cannot be a model's types."""
    if len(names) > MAX_TYPES:
        raise StainsegError(
            f"the labels have {len(names)} classes, such as {', '.join(names[:3])}, but a model has {MAX_TYPES} types "
            "at most; merge them with --classes, or set `types: []` with --config to learn none"
        )
    for name in names:
        if name.startswith(("$", "@", "%")):  # MONAI would run or resolve it in the trained bundle's configs
            raise StainsegError(f'the class {name!r} starts with {name[0]}; rename it with --classes "{name}=NAME"')
    return list(names)


def type_numbers(classes: np.ndarray, types: Sequence[str]) -> np.ndarray:
    """For each class name, 1 + its place in `types`, or 0 if it is not there."""
    numbers = {name.casefold(): number for number, name in enumerate(types, start=1)}
    found, which = np.unique(classes, return_inverse=True)
    return np.array([numbers.get(name.casefold(), 0) for name in found], np.uint8)[which]


def type_map(field: Field, types: Sequence[str]) -> np.ndarray:
    """H×W uint8: the `type_numbers` of a loaded, labelled field's pixels."""
    labels = field["nuclei_labels"]
    own = labels.class_names
    return type_numbers(np.array(["", *own], object), types)[labels.type_map(own)]


def classed_nuclei(field: Field, found: np.ndarray, types: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Match a field's classed nuclei or clicks to the H×W ids that a model `found`.

    Returns:
        For each whose class is among `types`: the index of the nucleus under or just beside its centre (-1 if the
        model found none there), and the index of its type.
    """
    labels = field["nuclei_labels"]
    numbers = type_numbers(labels.classes, types).astype(np.intp)
    x, y = labels.centres[numbers > 0].astype(np.intp).clip(0, np.array(found.shape[::-1]) - 1).T
    side = 2 * round(_NEAR_MICRONS / field["pixel_size"].mean) + 1
    near = cv2.dilate(found.astype(np.float32), cv2.getStructuringElement(cv2.MORPH_ELLIPSE, (side, side)))
    return np.where(found[y, x] > 0, found[y, x], near[y, x]).astype(np.intp) - 1, numbers[numbers > 0] - 1
