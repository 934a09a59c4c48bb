"""Finding the references who are in the input too. Ids cannot tell: files share them by chance, and rename people."""

import dask
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale.io.lazy import as_lazy, slices
from popscale.kernels.likelihood import Floats
from popscale.kernels.linkage import Indices
from popscale.variables import PADDING

# So many chunks are read, spread along the input, and in them so many sites in all.
_CHUNKS, _SITES = 8, 2048
_PEOPLE_PER_BATCH = 4096
# As shares of the distance between strangers. Siblings are at a half, so even an id in common cannot join them.
_SAME_CALLS, _SAME_CALLS_AND_ID = 0.1, 0.3
# Where strangers would differ by less, likeness may be chance.
_LEAST_DISTANCE = 30


def _probes(ds: xr.Dataset, shared: NDArray[np.bool_]) -> Indices:
    chunks = [np.flatnonzero(shared[rows]) + rows.start for rows in slices(as_lazy(ds.call_genotype).chunks[0])]
    filled = [chunk for chunk in chunks if len(chunk)]
    sites = np.concatenate(filled[:: -(-len(filled) // _CHUNKS)])
    return sites[:: -(-len(sites) // _SITES)]


def _counts(calls: NDArray[np.int8]) -> tuple[Floats, Floats]:
    """Each call's ALT alleles as a diploid's, or 0, and whether it is known."""
    first, last = calls[..., 0], calls[..., :2][..., -1]
    second = np.where(last == PADDING, first, last)
    known = ((first | second) >= 0).astype(np.float32)
    return known * (first > 0) + known * (second > 0), known


def twins(
    ds: xr.Dataset, references: xr.Dataset, shared: NDArray[np.bool_], swapped: NDArray[np.bool_]
) -> tuple[Indices, Indices]:
    """Pairs of a sample and a reference who are one person. The references have the input's `shared` variants."""
    sites = _probes(ds, shared)
    rows = (shared.cumsum() - 1)[sites]
    own_calls, their_calls = dask.compute(as_lazy(ds.call_genotype)[sites], as_lazy(references.call_genotype)[rows])
    theirs, their_known = _counts(their_calls)
    theirs = np.where(swapped[rows, None], 2 * their_known - theirs, theirs)
    variances = np.ma.masked_array(theirs, their_known == 0).var(axis=1).filled(0).astype(np.float32)
    ids, _ = pd.factorize(np.append(ds.sample_id.values, references.sample_id.values))
    own_ids, their_ids = np.split(ids, [ds.sizes["samples"]])

    pairs = []
    for first in range(0, ds.sizes["samples"], _PEOPLE_PER_BATCH):
        batch = slice(first, first + _PEOPLE_PER_BATCH)
        ours, our_known = _counts(own_calls[:, batch])
        distance = (ours**2).T @ their_known + our_known.T @ theirs**2 - 2 * ours.T @ theirs
        between_strangers = (2 * variances * our_known.T) @ their_known
        limit = np.where(own_ids[batch, None] == their_ids, _SAME_CALLS_AND_ID, _SAME_CALLS)
        same = (distance < limit * between_strangers) & (between_strangers >= _LEAST_DISTANCE)
        pairs.append(np.argwhere(same) + np.array([first, 0]))
    samples, people = np.concatenate(pairs).T
    return samples, people
