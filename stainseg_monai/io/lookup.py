"""3D look-up tables of colours."""

from functools import cache

import cv2
import numpy as np

NODES = 33
_LEVELS = 128
_FRACTION_BITS = 4
_STRIP_PIXELS, _WORTH_A_TABLE = 2**16, 8_000_000
_MIN_ROW, _USUAL_ROW, _MAX_ROW = 16, 256, 32766
_SAME_COLOUR, _DARKEST_GLASS = 0.01, 200


@cache
def lattice(nodes: int = NODES) -> np.ndarray:
    """The nodes³×3 colours at which a table holds values, from 0 to 255, with red changing fastest."""
    axis = np.linspace(0, 255, nodes)
    return np.stack(np.meshgrid(axis, axis, axis, indexing="ij")[::-1], axis=-1).reshape(-1, 3)


def nodes_around(rgb: np.ndarray) -> np.ndarray:
    """The rows of `lattice()` that mapping these H×W×3 uint8 pixels draws on."""
    # An even level from 8k to 8k + 6 lies between nodes k and k + 1.
    cells = NODES - 1
    counts = np.asarray(cv2.calcHist([np.ascontiguousarray(rgb)], [2, 1, 0], None, [cells] * 3, [0, 256] * 3))
    used = np.zeros((NODES,) * 3, bool)
    used[:cells, :cells, :cells] = counts.reshape((cells,) * 3) > 0
    flat = used.reshape(-1)
    for step in (1, NODES, NODES**2):
        flat[step:] |= flat[:-step].copy()
    return np.flatnonzero(flat)


class ColourTable:
    """Maps colours by trilinear interpolation. `outputs` holds the new colour for each row of `lattice`.

    Each channel's top seven bits are mapped and its last bit is added back, which is exact for the identity. The first
    pixels are interpolated one by one. Once many have come, a table of all 128³ colours is faster, with equal results.
    """

    # Built on first use, but not by `cached_property`, whose one lock would queue all threads.
    _planes: np.ndarray | None = None
    _unchanged_from: int | None = None
    _table: np.ndarray | None = None
    _pixels_mapped = 0

    def __init__(self, outputs: np.ndarray) -> None:
        self.outputs = outputs
        self.nodes = round(len(outputs) ** (1 / 3))

    def __getstate__(self) -> dict:
        return {**vars(self), "_pixels_mapped": 0, "_planes": None, "_table": None}

    def expect(self, pixels: int) -> None:
        """Say how many pixels are to come, so that a table of all colours, if it pays, serves from the first."""
        self._pixels_mapped += pixels

    def once(self, rgb: np.ndarray) -> np.ndarray:
        """Map the only pixels that this table will see, which a subclass may do faster."""
        return self(rgb)

    def __call__(self, rgb: np.ndarray) -> np.ndarray:
        """Map uint8 pixels of any shape, with red, green and blue along the last axis."""
        if rgb.ndim != 3 or rgb.shape[1] < _MIN_ROW or rgb.shape[1] > _MAX_ROW:
            return self._map_in_rows(rgb)
        mapped = np.empty(rgb.shape, np.uint8)
        # Strips stay in the processor's cache, and looking up needs less room than interpolating.
        rows = _STRIP_PIXELS * (1 if self._table is None else 2) // rgb.shape[1]
        for top in range(0, len(rgb), rows):
            strip = rgb[top : top + rows]
            if self._is_unchanged(strip):
                mapped[top : top + rows] = strip
                continue
            self._pixels_mapped += strip.size // 3
            if self._table is None and self._pixels_mapped > _WORTH_A_TABLE:
                self._table = self._all_colours()
            found = self._interpolated(strip) if self._table is None else _looked_up(self._table, strip)
            cv2.add(cv2.cvtColor(found, cv2.COLOR_RGBA2RGB), strip & 1, dst=mapped[top : top + rows])
        return mapped

    def even_levels(self) -> np.ndarray:
        """The 128×128×128×3 uint8 new colours, indexed by the top seven bits of blue, green and red."""
        packed = self._all_colours().reshape(_LEVELS, 256, 256)[:, :_LEVELS, :_LEVELS]
        return np.ascontiguousarray(packed[..., None].view(np.uint8)[..., :3])

    def _map_in_rows(self, rgb: np.ndarray) -> np.ndarray:
        """Lay the pixels out in rows of a length that OpenCV takes, and is fast on."""
        rows = np.zeros((-(-rgb.size // (3 * _USUAL_ROW)), _USUAL_ROW, 3), np.uint8)
        rows.reshape(-1)[: rgb.size] = rgb.reshape(-1)
        return self(rows).reshape(-1)[: rgb.size].reshape(rgb.shape)

    def _is_unchanged(self, rgb: np.ndarray) -> bool:
        if rgb[0].min() < _DARKEST_GLASS:  # one row rules out nearly all tissue
            return False
        if self._unchanged_from is None:
            self._unchanged_from = self._darkest_unchanged()
        return bool(rgb.min() >= self._unchanged_from)

    def _darkest_unchanged(self) -> int:
        """Pixels with no channel below this level map to themselves, as glass does with most normalizers."""
        nodes = lattice(self.nodes).T
        red, green, blue = np.abs(self.outputs.T - nodes) > _SAME_COLOUR
        darkest_channel = np.minimum(np.minimum(nodes[0], nodes[1]), nodes[2])[red | green | blue]
        # A node bears on colours up to the next node, and an odd level is mapped as the even one below it.
        return int(darkest_channel.max() + 255 / (self.nodes - 1)) + 3 if len(darkest_channel) else 0

    def _interpolated(self, rgb: np.ndarray) -> np.ndarray:
        red, green, blue = cv2.split(rgb)
        position, first_row = _positions(self.nodes)
        rows = cv2.LUT(green, position)
        rows += cv2.LUT(blue, first_row)
        return _bilinear(self._blue_planes().reshape(-1, self.nodes, 4), cv2.LUT(red, position), rows)

    def _all_colours(self) -> np.ndarray:
        """Packed colours at index blue·2¹⁶ + green·2⁸ + red, each below 128; the gaps are never touched."""
        columns, rows = np.meshgrid(*[_positions(self.nodes)[0][::2]] * 2)
        table = np.empty((_LEVELS, 256, 256), np.uint32)
        for blue, plane in enumerate(self._blue_planes()):
            table[blue, :_LEVELS, :_LEVELS] = _bilinear(plane, columns, rows).view(np.uint32)[..., 0]
        return table.reshape(-1)

    def _blue_planes(self) -> np.ndarray:
        """For each even level of blue, the green × red nodes in fixed point, with a fourth channel for speed."""
        if self._planes is None:
            channels, one = np.ascontiguousarray(self.outputs.T, np.float32), 2**_FRACTION_BITS
            # Half a level is added, so that dropping the fraction later rounds.
            fixed = cv2.addWeighted(channels, one, channels, 0, one / 2, dtype=cv2.CV_16U)
            fixed = cv2.threshold(fixed, 255.5 * one, 0, cv2.THRESH_TRUNC, dst=fixed)[1][:, None]
            grid = cv2.merge([*fixed, fixed[0]])
            stretch = np.array([[1, 0, 0], [0, 2 * (self.nodes - 1) / 255, 0]])
            flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
            planes = cv2.warpAffine(
                grid.reshape(self.nodes, -1, 4), stretch, (self.nodes**2, _LEVELS), None, flags, cv2.BORDER_REPLICATE
            )
            self._planes = planes.reshape(_LEVELS, self.nodes, self.nodes, 4)
        return self._planes


def _looked_up(table: np.ndarray, rgb: np.ndarray) -> np.ndarray:
    packed = cv2.cvtColor(rgb, cv2.COLOR_RGB2RGBA).view(np.uint32)
    packed >>= 1
    packed &= 0x7F7F7F
    return table.take(packed, mode="wrap").view(np.uint8)


@cache
def _positions(nodes: int) -> tuple[np.ndarray, np.ndarray]:
    """For each grey level, its place among the nodes and the first row of its blue plane.

    Places are multiples of 1/32, so that interpolation is exact in float32 and gives the same bits on every path.
    """
    entry = np.arange(256) // 2
    return (np.rint(2 * entry * (nodes - 1) / 255 * 32) / 32).astype(np.float32), (entry * nodes).astype(np.float32)


def _bilinear(nodes: np.ndarray, columns: np.ndarray, rows: np.ndarray) -> np.ndarray:
    fixed = cv2.remap(nodes, columns, rows, cv2.INTER_LINEAR)
    return np.right_shift(fixed, _FRACTION_BITS, out=fixed).astype(np.uint8)
