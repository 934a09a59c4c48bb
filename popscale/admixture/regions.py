"""Ancestries that one region of the genome has made, as an inversion does.

Populations differ all along the genome. So if a short stretch holds much of some difference among the ancestries,
that difference is between the stretch's haplotypes.
"""

from itertools import pairwise

import numpy as np

from popscale.admixture.model import contrasts
from popscale.cohort.load import Cohort
from popscale.cohort.pruning import keys_of
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.linkage import Indices

# A region holds this share of a difference, beyond so many times its share of the loci. The strongest selected
# regions hold a few percent of the difference between two human populations.
_LEAST_SHARE, _TIMES_USUAL = 0.15, 3.0
# A few informative loci do not make a region.
_FEWEST_LOCI = 10
# The differences tried are those of so many of the most divergent of so many bins.
_TRIED_BINS, _BINS = 6, 512


def _best_stretch(gains: Doubles, starts: Indices) -> tuple[float, slice]:
    """The run with the greatest sum, within one of the contigs that begin at `starts`."""
    # No run gains more than 1, so this fall keeps it from reaching back into the contig before.
    totals = np.cumsum(gains) - 2.0 * np.searchsorted(starts, np.arange(len(gains)), side="right")
    before = totals - gains
    rises = totals - np.minimum.accumulate(before)
    last = int(rises.argmax())
    return float(rises[last]), slice(int(before[: last + 1].argmin()), last + 1)


def find_region(cohort: Cohort, f: Floats) -> Indices:
    """The rows of the region that most nearly makes an ancestry of a fit, in order of place. Usually there are none."""
    k, placed = f.shape[1], np.flatnonzero((cohort.places[:, 1] > 0) & (cohort.trials > 0))
    if k == 1 or len(placed) < 4 * _FEWEST_LOCI:
        return placed[:0]
    rows = placed[np.argsort(keys_of(cohort, placed), kind="stable")]
    p = cohort.frequency[rows, None]
    differences = f[rows] @ contrasts(k).astype(np.float32) / np.sqrt(p * (1 - p) + np.float32(0.01))
    values, vectors = np.linalg.eigh((differences.T @ differences).astype(np.float64))
    whitened = differences @ (vectors / np.sqrt(values.clip(1e-6))).astype(np.float32)

    edges = np.linspace(0, len(rows), min(_BINS, len(rows) // _FEWEST_LOCI) + 1).astype(int)
    bins = [slice(*ends) for ends in pairwise(edges)]
    divergence = np.add.reduceat(np.einsum("ja,ja->j", whitened, whitened), edges[:-1])
    starts = np.flatnonzero(np.diff(cohort.places[rows, 0], prepend=-1))
    best_gain, best = _LEAST_SHARE, slice(0)
    for tried in np.argsort(-divergence, kind="stable")[:_TRIED_BINS]:
        direction = np.linalg.eigh(whitened[bins[tried]].T @ whitened[bins[tried]])[1][:, -1]
        shares = np.square(whitened @ direction, dtype=np.float64).clip(max=_LEAST_SHARE / _FEWEST_LOCI)
        gain, stretch = _best_stretch(shares - _TIMES_USUAL / len(rows), starts)
        if gain > best_gain:
            best_gain, best = gain, stretch
    return rows[best]
