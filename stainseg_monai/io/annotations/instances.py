"""From the values of a mask to one id for each nucleus."""

from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
import shapely

from stainseg_monai.core.errors import StainsegError
from stainseg_monai.io.annotations.annotations import UNANNOTATED

_MAX_CLASSES = 8
_MIN_OBJECT_PX = 10


class Pieces(NamedTuple):
    """The connected patches of equal positive value in a map, numbered from 1 in `ids`."""

    ids: np.ndarray
    values: np.ndarray
    areas: np.ndarray


def _groups(count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Number `count` things so that each pair of `first` and `second` shares a number."""
    from scipy import sparse  # slow to import, and `stainseg run` never needs it

    links = sparse.coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    return sparse.csgraph.connected_components(links, directed=False)[1]


def pieces_of(values: np.ndarray) -> Pieces:
    """Pixels that touch at a corner are connected."""
    padded = np.pad(values.clip(0), [(0, 0), (1, 1)])
    starts = (padded > 0) & (padded != np.roll(padded, 1, axis=1))
    runs = np.cumsum(starts).reshape(padded.shape) - 1
    # Where two runs of neighbouring rows touch, the start of one of them touches the other.
    y, x = np.nonzero(starts)
    rows, columns = (y[:, None] + np.repeat([-1, 1], 3)).clip(0, len(padded) - 1), x[:, None] + np.tile([-1, 0, 1], 2)
    touches = padded[rows, columns] == padded[y, x][:, None]
    piece_of_run = _groups(len(y), np.nonzero(touches)[0], runs[rows, columns][touches])
    ids = np.where(padded > 0, np.append(piece_of_run, 0)[runs] + 1, 0)[:, 1:-1].astype(np.int32)
    first_runs = np.unique(piece_of_run, return_index=True)[1]
    return Pieces(ids, padded[y, x][first_runs], np.bincount(ids.ravel())[1:])


def instance_ids(path: Path, mask: np.ndarray, rgb: np.ndarray | None = None) -> np.ndarray:
    """Ids from 1, with 0 for background, from an instance mask or a binary mask of either polarity."""
    annotated = mask >= 0
    values, areas = np.unique(mask[annotated], return_counts=True)
    if len(values) == 2:
        nuclei = _binary_nuclei(mask == values[1], mask == values[0], rgb)
        ids = cv2.connectedComponents(nuclei.astype(np.uint8), connectivity=4)[1]
    elif len(values) < 2:
        ids = np.zeros(mask.shape, np.int32)
    else:
        is_nucleus = ~_is_background(values, areas)
        ranks = (np.cumsum(is_nucleus) * is_nucleus)[np.searchsorted(values, mask)] * annotated
        ids = _split_reused_ids(path, pieces_of(ranks))
    return np.where(annotated, ids, UNANNOTATED).astype(np.int32)


def _is_background(values: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Zero, or another value that covers far more than a nucleus does. Then zero may be a nucleus's id."""
    commonest, sizes = areas.argmax(), areas / np.median(np.delete(areas, areas.argmax()))
    if values[commonest] == 0 or sizes[commonest] < (20 if values[0] == 0 else 3):
        return values == 0
    return (values == values[commonest]) | ((values == 0) & (sizes > 8))


def _split_reused_ids(path: Path, pieces: Pieces) -> np.ndarray:
    """Give distant pieces of one value their own ids, but keep the fragments of one nucleus together."""
    count, values = len(pieces.areas), pieces.values.max()
    if count == values:
        return np.append(0, pieces.values)[pieces.ids]
    _check_values_are_not_classes(path, pieces)
    from scipy import ndimage

    boxes = shapely.box(*np.array([(x.start, y.start, x.stop, y.stop) for y, x in ndimage.find_objects(pieces.ids)]).T)
    typical_area = np.median(pieces.areas[pieces.areas >= min(_MIN_OBJECT_PX, pieces.areas.max())])
    first, second = shapely.STRtree(boxes).query(boxes, "dwithin", 3 * np.sqrt(typical_area))
    is_one = pieces.values[first] == pieces.values[second]
    nuclei = _groups(count, first[is_one], second[is_one])
    if nuclei.max() + 1 > 1.05 * values:  # values are reused throughout, so neighbours may share one by chance
        is_one &= (pieces.areas[first] < typical_area / 8) & shapely.dwithin(boxes[first], boxes[second], 2)
        nuclei = _groups(count, first[is_one], second[is_one])
    in_order_of_value = np.unique(pieces.values.astype(np.int64) * count + nuclei, return_inverse=True)[1]
    return np.append(0, in_order_of_value + 1)[pieces.ids]


def _check_values_are_not_classes(path: Path, pieces: Pieces) -> None:
    """A mask of classes has few values, and a smoothed binary mask has specks of many values around each object."""
    is_object = pieces.areas >= _MIN_OBJECT_PX
    objects = np.bincount(pieces.values[is_object], minlength=1).max()
    if objects > _MAX_CLASSES and (pieces.values.max() <= _MAX_CLASSES or is_object.mean() < 0.3):
        raise StainsegError(
            f"{path}: one value covers {objects} separate objects; give each nucleus its own id, or save a binary "
            "mask with just two values and no smoothing. A map of classes belongs under types"
        )


def _binary_nuclei(high: np.ndarray, low: np.ndarray, rgb: np.ndarray | None) -> np.ndarray:
    """Nuclei are the side that clearly absorbs more red, or failing that, the side whose largest patch is smaller."""
    if rgb is not None and min(high.mean(), low.mean()) > 0.05:
        lighter_by = rgb[high, 0].mean() - rgb[low, 0].mean()
        if abs(lighter_by) > 10:
            return low if lighter_by > 0 else high
    return min(high, low, key=lambda side: cv2.connectedComponentsWithStats(side.astype(np.uint8))[2][1:, 4].max())


def renumbered(ids: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The map with ids that run from 1 without gaps, and the earlier id of each."""
    present = np.flatnonzero(np.bincount(ids[ids > 0]))
    return np.where(ids > 0, np.searchsorted(present, ids) + 1, ids).astype(np.int32), present


def centres_of(ids: np.ndarray) -> np.ndarray:
    """The N×2 centroids (x, y) of ids that run from 1 without gaps."""
    y, x = np.nonzero(ids > 0)
    owners = ids[y, x] - 1
    return np.stack([np.bincount(owners, x), np.bincount(owners, y)], axis=1) / np.bincount(owners)[:, None] + 0.5


def majority(ids: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each id from 1, the commonest positive value under it, or 0, and how many pixels have that value."""
    both, span = (ids > 0) & (values > 0), int(values.max(initial=0)) + 1
    pairs, counts = np.unique(ids[both].astype(np.int64) * span + values[both], return_counts=True)
    order = np.lexsort((-counts, pairs // span))
    owners, firsts = np.unique(pairs[order] // span, return_index=True)
    winners, votes = np.zeros((2, max(ids.max(initial=0), 0)), np.int64)
    winners[owners - 1], votes[owners - 1] = pairs[order[firsts]] % span, counts[order[firsts]]
    return winners, votes
