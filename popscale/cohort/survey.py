"""What the haplotype methods learn from the check of plausibility that the global ones make as they load."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.cohort.load import FLIPPED, REPEATED, checked_cohort
from popscale.cohort.ploidy import AUTOSOMAL, Ploidy
from popscale.engine.executor import Executor


class Survey(NamedTuple):
    ploidy: Ploidy
    #: For each sample, as in `Census`.
    homozygous: NDArray[np.bool_]
    copy_of: NDArray[np.intp]
    #: The variants that repeat an earlier one, and the A/T and C/G SNPs if a batch has them on the other strand.
    repeated: NDArray[np.bool_]
    flipped: NDArray[np.bool_]


def survey(ds: xr.Dataset, executor: Executor, source: str = "The input", varied: bool = True) -> Survey:
    """Refuse calls that no cohort could have. With `varied`, some site must have both alleles.

    This frees the executor's last matrix.
    """
    cohort = checked_cohort(ds.drop_dims("cnvs", errors="ignore"), executor, None, {"include": "all"}, source, varied)
    census, nowhere = cohort.census, np.zeros(ds.sizes["variants"], bool)
    ploidy = cohort.ploidy or Ploidy(np.full(len(nowhere), AUTOSOMAL, np.int32), census.haploid[None])
    repeated, flipped = (cohort.implausible.get(reason, nowhere) for reason in (REPEATED, FLIPPED))
    return Survey(ploidy, census.homozygous, census.copy_of, repeated, flipped)
