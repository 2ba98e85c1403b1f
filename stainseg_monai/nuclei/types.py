"""The shipped types of nuclei, and the colour in which every output draws each type."""

from collections.abc import Sequence
from itertools import cycle

EPITHELIAL, IMMUNE, STROMAL = "epithelial", "immune", "stromal"
UNTYPED, UNTYPED_COLOUR = "Nuclei", "#00e676"  # the class of every nucleus from a model without types

# None is a colour of H&E, and the first three differ in lightness as well as hue, for colour-blind readers.
_SHIPPED_COLOURS = {EPITHELIAL: "#ff5a00", IMMUNE: "#00c8ff", STROMAL: "#c8f000"}
_OTHER_COLOURS = ("#00e676", "#ffd000", "#2060ff", "#00a090", "#a05a00", "#000000", "#e00000", "#909090")


def type_colours(types: Sequence[str]) -> dict[str, str]:
    """A `#rrggbb` colour for each of a model's types, in their order."""
    others = cycle(_OTHER_COLOURS)
    return {name: _SHIPPED_COLOURS.get(name) or next(others) for name in types}


def class_colours(types: Sequence[str]) -> dict[str, str]:
    """The same for formats in which each nucleus needs a class: a model without types has the one class `Nuclei`."""
    return type_colours(types) or {UNTYPED: UNTYPED_COLOUR}


def as_rgb(colour: str) -> list[int]:
    return list(bytes.fromhex(colour.removeprefix("#")))
