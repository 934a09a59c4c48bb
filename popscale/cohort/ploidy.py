"""How many copies each sample has of each region of the genome."""

from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.io.lazy import as_lazy
from popscale.variables import MISSING, PADDING

#: The first regions. Each later one is the rest of a sex-linked contig.
AUTOSOMAL, PSEUDOAUTOSOMAL = 0, 1


@dataclass(frozen=True)
class Ploidy:
    #: For each variant.
    region: NDArray[np.int32]
    #: `[regions, samples]`: who has one copy.
    haploid: NDArray[np.bool_]

    def part(self, variants: Any, samples: Any) -> "Ploidy":
        return Ploidy(self.region[variants], self.haploid[:, samples])

    def one_copy(self) -> NDArray[np.bool_]:
        """`[variants, samples]`."""
        return np.ascontiguousarray(self.haploid[self.region])

    def applied_to(self, calls: NDArray[Any]) -> NDArray[Any]:
        """Pairs of alleles, with one allele where a sample has one copy, unless the call is a heterozygote.

        A lone `.` becomes two where it has two. So does a pseudoautosomal homozygote, which PLINK 2 writes as haploid.
        """
        first, second, one_copy = calls[..., 0], calls[..., 1], self.one_copy()
        is_halved = one_copy & ((first == second) | (second == MISSING))
        is_doubled = ~one_copy & (second == PADDING) & ((first == MISSING) | (self.region == PSEUDOAUTOSOMAL)[:, None])
        return np.stack([first, np.where(is_halved, PADDING, np.where(is_doubled, first, second))], axis=-1)

    def written_into(self, ds: xr.Dataset) -> xr.Dataset:
        """With `call_genotype` as `applied_to` leaves it, but a heterozygote of one copy missing."""
        given = as_lazy(ds.call_genotype).rechunk({2: -1})
        if given.shape[2] != 2:
            return ds
        region, haploid = (
            da.from_array(self.region, given.chunks[:1]),
            da.from_array(self.haploid, (-1, given.chunks[1])),
        )
        meta = np.empty((0, 0, 0), given.dtype)
        calls = da.blockwise(_written, "vsp", given, "vsp", region, "v", haploid, "rs", concatenate=True, meta=meta)
        return ds.assign(variables.dataset(call_genotype=calls, call_genotype_mask=calls < 0))


def _written(calls: NDArray[Any], region: NDArray[np.int32], haploid: NDArray[np.bool_]) -> NDArray[Any]:
    ploidy = Ploidy(region, haploid)
    calls = ploidy.applied_to(calls)
    calls[ploidy.one_copy() & (calls[..., 1] != PADDING)] = MISSING, PADDING
    return calls
