"""Finding pairs of loci in linkage disequilibrium, and dropping one of each."""

from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import Lines
from popscale.cohort.load import Cohort
from popscale.kernels.calls import Words
from popscale.kernels.linkage import Indices, prune, squared_correlations

# What one task holds: so many calls as lines, and so many pairs.
_CALLS_PER_TASK, _PAIRS_PER_TASK = 2**27, 2**21


class Pairs(NamedTuple):
    """Indices into a list of rows, ordered by the later."""

    later: Indices
    earlier: Indices


def _linked(least: float, order: Indices, starts: Indices, stops: Indices, lines: Words) -> Pairs:
    """`order` has the line of each later locus, and then of each candidate."""
    values = squared_correlations(lines, order[: len(starts)], order[len(starts) :], starts, stops)
    found, ends = np.flatnonzero(values > np.float32(least)), np.cumsum(stops - starts)
    later = np.searchsorted(ends, found, side="right")
    return Pairs(later, (stops - ends)[later].astype(np.int64) + found)


def linked_pairs(
    cohort: Cohort, rows: Indices, others: Indices, starts: Indices, stops: Indices, least: float
) -> Pairs:
    """Each of `rows` against `others[start:stop]`: the pairs whose r-squared is over `least`."""
    widest = int((stops - starts).max(initial=1))
    step = max(64, min(_CALLS_PER_TASK // cohort.calls.samples, _PAIRS_PER_TASK // max(widest, 1)))
    jobs, offsets = [], []
    for first in range(0, len(rows), step):
        part = slice(first, first + step)
        low, high = starts[part].min(), stops[part].max()
        distinct, order = np.unique(np.concatenate([rows[part], others[low:high]]), return_inverse=True)
        jobs.append(Lines(distinct, partial(_linked, least, order, starts[part] - low, stops[part] - low)))
        offsets.append((first, low))
    found = [
        np.array(pairs) + np.array(offset)[:, None]
        for pairs, offset in zip(cohort.calls.map_lines(jobs), offsets, strict=True)
    ]
    return Pairs(*np.hstack([np.empty((2, 0), np.int64), *found]))


def keys_of(cohort: Cohort, rows: Indices) -> Indices:
    """Places as single numbers, with contigs further apart than any distance asked about."""
    return cohort.places[rows, 0] * 2**42 + cohort.places[rows, 1]


def neighbours(cohort: Cohort, rows: Indices, least: float, most_rows: int, most_bases: int = 2**40) -> Pairs:
    """The linked pairs in one window, among `rows` that are in order of place."""
    order, keys = np.arange(len(rows)), keys_of(cohort, rows)
    return linked_pairs(
        cohort, rows, rows, np.maximum(np.searchsorted(keys, keys - most_bases), order - most_rows + 1), order, least
    )


def survivors(cohort: Cohort, rows: Indices, pairs: Pairs) -> NDArray[np.bool_]:
    return prune(pairs.later, pairs.earlier, cohort.minor_frequency[rows])
