"""The colour map that comes nearest to any change of colours."""

from itertools import product

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from stainseg_monai.stain.colour_map import NODES, ColourMap, lattice

_SMOOTHNESS, _PULL_TO_IDENTITY = 2e-5, 1e-9


def fit_colour_map(before: np.ndarray, after: np.ndarray) -> ColourMap:
    """By least squares over N×3 pairs of colours. The change fades smoothly towards colours that no pair shows."""
    blend = _interpolation(before)
    step, same = sparse.diags([-1.0, 1.0], [0, 1], (NODES - 1, NODES)), sparse.identity(NODES)
    bend = sparse.diags([1.0, -2.0, 1.0], [0, 1, 2], (NODES - 2, NODES))
    rough = bend.T @ bend + 0.02 * step.T @ step
    axes = ((rough, same, same), (same, rough, same), (same, same, rough))
    roughness = sum(sparse.kron(sparse.kron(blue, green), red) for blue, green, red in axes)
    system = blend.T @ blend / len(before) + _SMOOTHNESS * roughness + _PULL_TO_IDENTITY * sparse.identity(NODES**3)
    wanted = blend.T @ (after.astype(np.float64) - before) / len(before)
    system, scaling = system.tocsr(), sparse.diags(1 / system.diagonal())
    change = np.stack([cg(system, channel, M=scaling, rtol=1e-5)[0] for channel in wanted.T], axis=1)
    return ColourMap((lattice() + change).clip(0, 255))


def _interpolation(colours: np.ndarray) -> sparse.csr_matrix:
    """Each colour's trilinear weights on the lattice's nodes."""
    position = colours * ((NODES - 1) / 255)
    below = np.minimum(position.astype(np.intp), NODES - 2)
    corners = np.array(list(product((0, 1), repeat=3)))
    weights = np.stack([(1 - np.abs(position - below - corner)).prod(axis=1) for corner in corners], axis=1)
    nodes = (below[:, None] + corners) @ NODES ** np.arange(3)
    rows = np.arange(len(colours) + 1) * len(corners)
    return sparse.csr_matrix((weights.ravel(), nodes.ravel(), rows), (len(colours), NODES**3))
