"""Phased stretches joined into whole contigs, as lazy variables."""

from pathlib import Path
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.genome import Genome
from popscale.cohort.packing import as_pairs
from popscale.engine.spill import roomy_zeros
from popscale.io.evidence import certain_likelihoods
from popscale.io.lazy import as_lazy
from popscale.kernels.haplotypes import WORD
from popscale.kernels.likelihood import Floats
from popscale.local.imputing import WHOLE, Phased
from popscale.variables import MISSING, PADDING

#: The code of a person who has no call or read in a stretch.
_UNSEEN = 4


class Stretch(NamedTuple):
    """Variants: all that a task phases, and those that it answers for."""

    sites: slice
    core: slice

    @property
    def inner(self) -> slice:
        return slice(self.core.start - self.sites.start, self.core.stop - self.sites.start)


def _as_calls(codes: NDArray[np.uint8], given: NDArray[Any], placed: NDArray[np.bool_]) -> NDArray[np.int8]:
    """The model knows only REF and not REF, so put back which ALT it was, and a haploid call's padding."""
    given = as_pairs(given, np.ones(len(given), bool), 0, 0)
    calls = np.stack([codes & 1, codes >> 1], axis=2).view(np.int8)
    if (rows := np.flatnonzero((given > 1).any(axis=(1, 2)))).size:
        some, old = calls[rows], given[rows]
        both = (some.sum(axis=2, keepdims=True) == 2) & (old > 0)
        calls[rows] = np.where(both, old, some * np.maximum(old.max(axis=2, keepdims=True), 1))
    calls[codes == _UNSEEN] = MISSING
    calls[..., 1][given[..., 1] == PADDING] = PADDING
    calls[~placed] = given[~placed]
    return calls


def _as_probabilities(stored: NDArray[np.uint16], calls: NDArray[np.int8]) -> Floats:
    """Where none was stored, the call was certain."""
    chances = stored / np.float32(WHOLE)
    found = np.concatenate([(1 - chances[..., :1] - chances[..., 1:]).clip(0), chances], axis=2)
    return np.where((stored[..., :1] | stored[..., 1:]) > 0, found, certain_likelihoods(calls))


def _states(codes: NDArray[np.uint8]) -> NDArray[np.intp]:
    """Each haplotype's rank among the distinct ones of a window, from the commonest down."""
    powers = 1 << np.arange(len(codes), dtype=np.uint32)
    words = np.column_stack([powers @ (codes >> copy & 1) for copy in (0, 1)])
    _, kinds, counts = np.unique(words, return_inverse=True, return_counts=True)
    return np.argsort(np.argsort(-counts, kind="stable"))[kinds].reshape(-1, 2)


class Joined:
    def __init__(self, ds: xr.Dataset, folder: Path | None) -> None:
        shape = ds.sizes["variants"], ds.sizes["samples"]
        self._ds, self._folder, self._jumps = ds, folder, np.zeros(shape[0])
        # The first haplotype's allele, and twice the second's. Pages of zeros that are never written take no memory.
        self._codes = roomy_zeros(shape, np.uint8, folder)
        self._chances = roomy_zeros((*shape, 2), np.uint16, folder)

    def add(self, stretch: Stretch, samples: slice, phased: Phased) -> None:
        """Stretches must come in order. Each person's is turned to agree with the last, most of all near the seam."""
        sites, inner = stretch.sites, stretch.inner
        first, second = np.unpackbits(phased.alleles, axis=2, count=sites.stop - sites.start).transpose(1, 2, 0)
        if inner.start:
            shared = slice(sites.start, min(stretch.core.start + inner.start, sites.stop))
            old, length = self._codes[shared, samples], shared.stop - shared.start
            signs = ((old & 1).view(np.int8) - (old >> 1).view(np.int8)) * (
                first[:length].view(np.int8) - second[:length].view(np.int8)
            )
            turned = np.exp(-np.abs(np.arange(length) - inner.start) * 8 / inner.start) @ signs < 0
            first, second = np.where(turned, second, first), np.where(turned, first, second)
        # The margin ahead is for the next stretch to compare itself with, and to overwrite.
        self._codes[stretch.core.start : sites.stop, samples] = np.where(phased.seen, first | second << 1, _UNSEEN)[
            inner.start :
        ]
        self._jumps[stretch.core] += phased.jumps[inner] * len(phased.seen) / self._codes.shape[1]
        if len(phased.probabilities):
            self._chances[stretch.core, samples] = phased.probabilities[inner]

    def calls(self, genome: Genome) -> xr.Dataset:
        """A variant on no placed contig keeps its call, unphased."""
        given = as_lazy(self._ds.call_genotype).rechunk({2: -1})
        codes = da.from_array(self._codes, given.chunks[:2], name=False)
        placed = da.from_array(np.isfinite(genome.cm), given.chunks[:1])
        operands = codes, "vs", given, "vsp", placed, "v"
        calls = da.blockwise(_as_calls, "vsp", *operands, adjust_chunks={"p": 2}, meta=np.empty((0, 0, 0), np.int8))
        phased = da.broadcast_to(placed[:, None], codes.shape, codes.chunks)
        return variables.dataset(call_genotype=calls, call_genotype_mask=calls < 0, call_genotype_phased=phased)

    def estimates(self, genome: Genome) -> xr.Dataset:
        calls = self.calls(genome).call_genotype.data
        stored = da.from_array(self._chances, calls.chunks, name=False)
        spans = [contig.variants for contig in genome.contigs]
        windows = [
            (start, min(start + WORD, span.stop)) for span in spans for start in range(span.start, span.stop, WORD)
        ]
        starts, stops = np.transpose(windows)
        states = roomy_zeros((len(starts), self._codes.shape[1], 2), np.int32, self._folder)
        for window, (start, stop) in enumerate(windows):
            states[window] = _states(self._codes[start:stop])
        return variables.dataset(
            call_genotype_probability=da.map_blocks(
                _as_probabilities, stored, calls, chunks=(*calls.chunks[:2], (3,)), meta=np.empty((0, 0, 0), np.float32)
            ),
            variant_cm=genome.cm,
            variant_recombination_probability=self._jumps.clip(max=1),
            window_start=starts,
            window_stop=stops,
            window_contig=self._ds.variant_contig.values[starts],
            window_position=self._ds.variant_position.values[starts],
            window_haplotype_state=states,
            window_state_count=states.max(axis=(1, 2)) + 1,
        )
