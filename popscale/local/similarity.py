"""Similarity between haplotypes or people over a stretch, and clusters in it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.likelihood import Doubles, Floats

_RESTARTS, _ITERATIONS = 6, 12


def standardised(values: NDArray[Any], known: NDArray[Any], floor: float) -> Floats:
    """`[rows, sites]` from 0 to 1, centred and scaled. `floor` is added to each variance, against rare alleles."""
    values, known = values.astype(np.float32), known.astype(np.float32)
    p = (values * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return (values - p) * known / np.sqrt(p * (1 - p) + np.float32(floor))


def gram(x: Floats) -> Floats:
    """Without its diagonal, and scaled to a mean square of 1, so that a stretch in strong LD does not outvote others."""
    products = x @ x.T
    np.fill_diagonal(products, 0)
    return products / max(np.sqrt((products * products).mean()), np.float32(1e-9))


def leading(matrix: Floats, count: int) -> tuple[Floats, Floats]:
    """The largest eigenvalues, falling, and their vectors."""
    from scipy.linalg import eigh

    values, vectors = eigh(matrix, subset_by_index=(max(0, len(matrix) - count), len(matrix) - 1), check_finite=False)
    return values[::-1], vectors[:, ::-1]


def squared_distances(points: NDArray[Any], centres: NDArray[Any]) -> Doubles:
    return ((points[..., :, None, :] - centres[..., None, :, :]) ** 2).sum(axis=-1)


def clusters(points: NDArray[Any], k: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """By the best of several runs of k-means++, side by side. scikit-learn's would take longer to import."""
    centres = points[rng.integers(len(points), size=(_RESTARTS, 1))].astype(float)
    for _ in range(k - 1):
        odds = squared_distances(points, centres).min(axis=2) / rng.standard_exponential((_RESTARTS, len(points)))
        centres = np.concatenate([centres, points[odds.argmax(axis=1), None]], axis=1)
    for _ in range(_ITERATIONS):
        members = np.eye(k)[(distances := squared_distances(points, centres)).argmin(axis=2)].swapaxes(1, 2)
        centres = members @ points / np.maximum(members.sum(axis=2, keepdims=True), 1)
    return distances[distances.min(axis=2).sum(axis=1).argmin()].argmin(axis=1)
