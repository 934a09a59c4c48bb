"""Phase that holds only within sets of calls, as from reads, which VCF marks with PS."""

from collections.abc import Iterable
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.cohort.genome import Contig
from popscale.io.lazy import as_lazy, given_phase

_ABOVE_ANY = np.iinfo(np.int64).max


def has_several_sets(calls: Any, phased: Any, sets: Any) -> Any:
    """For each person, whether their phased heterozygotes lie in more than one set. Those with none form one."""
    counted = phased & (calls[..., 0] != calls[..., -1]) & (calls.min(axis=2) >= 0)
    sets = sets.astype(np.int64)
    return np.where(counted, sets, _ABOVE_ANY).min(axis=0) < np.where(counted, sets, -_ABOVE_ANY).max(axis=0)


def in_fragments(ds: xr.Dataset, contigs: Iterable[Contig]) -> NDArray[np.bool_]:
    """Whose phase does not hold along the whole of some contig."""
    if "call_PS" not in ds:
        return np.zeros(ds.sizes["samples"], bool)
    arrays = as_lazy(ds.call_genotype), given_phase(ds), as_lazy(ds.call_PS)
    found = [has_several_sets(*(array[contig.variants] for array in arrays)) for contig in contigs]
    return da.stack(found).any(axis=0).compute()


def turns_within_sets(disagrees: NDArray[np.bool_], sets: NDArray[Any]) -> NDArray[np.bool_]:
    """At each of a person's phased heterozygotes, whether to swap the model's haplotypes.

    Within a set the input's phase wins. Where a set begins, the model says how it joins what came before.
    """
    _, firsts, numbers = np.unique(sets, return_index=True, return_inverse=True)
    reversed_sets = np.zeros(len(firsts), bool)
    for first in np.sort(firsts)[1:]:
        turned_before = disagrees[first - 1] ^ reversed_sets[numbers[first - 1]]
        reversed_sets[numbers[first]] = disagrees[first] ^ turned_before
    return disagrees ^ reversed_sets[numbers]
