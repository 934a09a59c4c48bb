"""Similarity between haplotypes or people over a stretch, and clusters in it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.likelihood import Doubles, Floats

#: Fewer than this, however alike, are relatives rather than a population.
SMALLEST_GROUP = 5
# Strangers must have enough opposite homozygotes to tell relatives by.
_RELATED, _LEAST_OPPOSITES = 0.1, 8
_RESTARTS, _ITERATIONS = 6, 12


def standardised(values: NDArray[Any], known: NDArray[Any], floor: float) -> Floats:
    """`[rows, sites]` from 0 to 1, centred and scaled. `floor` is added to each variance, against rare alleles."""
    values, known = values.astype(np.float32), known.astype(np.float32)
    p = (values * known).sum(axis=0) / np.maximum(known.sum(axis=0), 1)
    return (values - p) * known / np.sqrt(p * (1 - p) + np.float32(floor))


def gram(x: Floats) -> Floats:
    """With no diagonal, and a mean square of 1, so that a stretch in strong LD does not outvote others."""
    products = x @ x.T
    np.fill_diagonal(products, 0)
    return products / max(np.sqrt((products * products).mean()), np.float32(1e-9))


def capped(similarities: Floats, columns: NDArray[np.intp] | slice = slice(None)) -> Floats:
    """Limit each row's likeness to any one column, its own included, to what it has to a small group.

    Relatives then cannot pass for a population. `columns` says which rows the columns are.
    """
    rank = min(SMALLEST_GROUP, similarities.shape[-1])
    caps = np.partition(similarities, -rank, axis=-1)[..., -rank]
    return np.minimum(similarities, np.minimum(caps[..., None], caps[..., None, columns]))


def are_related(opposites: NDArray[np.integer]) -> NDArray[np.bool_]:
    """Given counts of opposite homozygotes with others along the last axis. Relatives have none, but for errors."""
    usual = np.quantile(opposites[..., :: -(-opposites.shape[-1] // 64)], 0.6, axis=-1, keepdims=True)
    return (opposites <= _RELATED * usual) & (usual >= _LEAST_OPPOSITES)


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
