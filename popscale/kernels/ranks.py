"""Ranks with ties."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import kernel


@kernel
def doubled_ranks(values: NDArray[np.float32], order: NDArray[np.int64]) -> NDArray[np.int32]:
    """Twice each value's rank in its row, from 0, given the `order` that sorts each row. Ties share their mean."""
    ranks = np.empty(values.shape, np.int32)
    for row in range(len(values)):
        first = 0
        for last in range(values.shape[1]):
            if last + 1 == values.shape[1] or values[row, order[row, last + 1]] != values[row, order[row, last]]:
                for tied in range(first, last + 1):
                    ranks[row, order[row, tied]] = first + last
                first = last + 1
    return ranks
