"""Comparing ancestries, within a fit and between fits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

#: Two fits are different modes if some ancestry's proportions differ by this much, as RMS.
MODES_APART = 0.05


def hudson_fst(frequencies: NDArray[Any], covariance: NDArray[Any] | float = 0.0) -> NDArray[np.float64]:
    """Fst between each pair of columns, as a ratio of sums over loci.

    If they are posterior means, their summed `covariance` makes each sum its own posterior mean.
    """
    f = frequencies.astype(np.float64)
    products, totals = f.T @ f + covariance, f.sum(axis=0)
    squares = np.diag(products)
    between = totals[:, None] + totals - 2 * products
    return np.maximum(squares[:, None] + squares - 2 * products, 0) / np.maximum(between, 1e-300)


def order_like(q: NDArray[Any], earlier: NDArray[Any] | None) -> NDArray[np.intp]:
    """An order for Q's columns: first the best match for each of `earlier`'s, then the rest, largest first."""
    by_size = np.argsort(-q.sum(axis=0), kind="stable")
    if earlier is None:
        return by_size
    overlaps = earlier.T @ q
    matched = overlaps.argmax(axis=1)
    if len(np.unique(matched)) < len(matched):
        # Imported only where the first choices clash, because it takes longer than a small fit.
        from scipy.optimize import linear_sum_assignment

        _, matched = linear_sum_assignment(overlaps, maximize=True)
    return np.concatenate([matched, by_size[~np.isin(by_size, matched)]])


def largest_gap(q: NDArray[Any], other: NDArray[Any]) -> float:
    """Between two fits of one K, the RMS difference in the ancestry that agrees least."""
    return float(np.sqrt(np.mean((q[:, order_like(q, other)] - other) ** 2, axis=0)).max())
