"""Comparing ancestries, within a fit and between fits."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def hudson_fst(frequencies: NDArray[Any]) -> NDArray[np.float64]:
    """Fst between each pair of columns, as a ratio of sums over loci."""
    f = frequencies.astype(np.float64)
    products, totals = f.T @ f, f.sum(axis=0)
    squares = np.diag(products)
    between = totals[:, None] + totals - 2 * products
    return np.maximum(squares[:, None] + squares - 2 * products, 0) / np.maximum(between, 1e-300)


def order_like(q: NDArray[Any], earlier: NDArray[Any] | None) -> NDArray[np.intp]:
    """An order for Q's columns: first the best match for each of `earlier`'s, then the rest, largest first."""
    by_size = np.argsort(-q.sum(axis=0), kind="stable")
    if earlier is None:
        return by_size
    # Imported here because it takes longer than a small fit.
    from scipy.optimize import linear_sum_assignment

    _, matched = linear_sum_assignment(earlier.T @ q, maximize=True)
    return np.concatenate([matched, by_size[~np.isin(by_size, matched)]])
