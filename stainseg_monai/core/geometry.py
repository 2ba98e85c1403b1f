"""Rectangles and pixel sizes. Arrays are indexed (y, x); coordinates are written (x, y)."""

from collections.abc import Iterator
from typing import NamedTuple

from stainseg_monai.core.errors import StainsegError

MIN_MPP = 0.05
MAX_MPP = 2.5
CELL = 16  # network pixels along the side of a cell, the unit of `ModelGrid`


class Box(NamedTuple):
    """A rectangle of pixels; `right` and `bottom` lie just outside it."""

    left: int
    top: int
    right: int
    bottom: int

    @property
    def width(self) -> int:
        return self.right - self.left

    @property
    def height(self) -> int:
        return self.bottom - self.top

    @property
    def shape(self) -> tuple[int, int]:
        return self.height, self.width

    @property
    def area(self) -> int:
        return max(self.width, 0) * max(self.height, 0)

    def grow(self, x: int, y: int) -> "Box":
        return Box(self.left - x, self.top - y, self.right + x, self.bottom + y)

    def clip(self, other: "Box") -> "Box":
        return Box(
            max(self.left, other.left),
            max(self.top, other.top),
            min(self.right, other.right),
            min(self.bottom, other.bottom),
        )

    def snap(self, x: int, y: int) -> "Box":
        """The smallest box around this one whose edges are multiples of `x` and `y`."""
        return Box(self.left // x * x, self.top // y * y, -(-self.right // x) * x, -(-self.bottom // y) * y)

    def within(self, outer: "Box") -> tuple[slice, slice]:
        """The slices that select this box from an array that covers `outer`."""
        return (
            slice(self.top - outer.top, self.bottom - outer.top),
            slice(self.left - outer.left, self.right - outer.left),
        )

    def cells(self, width: int, height: int) -> Iterator["Box"]:
        """Row by row, the whole cells that this box touches, of a grid anchored at the origin."""
        outer = self.snap(width, height)
        for top in range(outer.top, outer.bottom, height):
            for left in range(outer.left, outer.right, width):
                yield Box(left, top, left + width, top + height)


class PixelSize(NamedTuple):
    """Micrometres per pixel along each axis."""

    x: float
    y: float

    @property
    def area(self) -> float:
        return self.x * self.y

    @property
    def mean(self) -> float:
        return self.x if self.x == self.y else self.area**0.5

    @property
    def plausible(self) -> bool:
        return all(MIN_MPP <= side <= MAX_MPP for side in self)

    @classmethod
    def stated(cls, mpp: object, name: str = "mpp") -> "PixelSize":
        """Check a pixel size that the user gave for the option called `name`."""
        if isinstance(mpp, PixelSize):
            size = mpp
        else:
            try:
                size = cls(*[float(str(mpp).replace(",", "."))] * 2)
            except ValueError:
                raise StainsegError(f"{name} must be µm per pixel, a number such as 0.25, not {mpp!r}") from None
        if not size.plausible:
            raise StainsegError(
                f"{name} {size.mean:g} is implausible: give µm per pixel between {MIN_MPP} and {MAX_MPP} "
                "(about 0.25 at 40×, 0.5 at 20×)"
            )
        return size
