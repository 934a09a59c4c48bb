"""SNP and CNV calls as one matrix of loci by samples, and the passes that the model makes over it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.tokenize import tokenize
from numpy.typing import NDArray

from popscale.cohort.packing import (
    ONE_TRIAL,
    TWO_TRIALS,
    Block,
    Loci,
    add_packing,
    assemble,
    hard_calls,
    in_one_form,
    rows_of,
)
from popscale.engine.executor import Executor, Graph
from popscale.engine.grid import Sums
from popscale.engine.matrix import COLUMNS, ROWS, BlockMatrix, Finish, Piece, Sweeps, Term
from popscale.kernels.calls import HAS_ALT, HAS_REF, TILE, Words, count_by_sample, count_genotypes
from popscale.kernels.folds import keep_calls
from popscale.kernels.langevin import simplex_errors
from popscale.kernels.likelihood import Doubles, Floats, call_product, derivatives, from_tiles, gradients, symmetric
from popscale.kernels.linkage import Indices, add_lines
from popscale.kernels.newton import VALUE, newton_step
from popscale.kernels.uncertain import dosage_variances

LOCI, SAMPLES = ROWS, COLUMNS


def _derivatives(by_sample: bool, block: Block, own: Floats, other: Floats) -> Sums:
    return block.total(lambda words: derivatives(words, by_sample, own, other))


def _gradients(by_sample: bool, block: Block, own: Floats, other: Floats) -> Sums:
    return block.total(lambda words: gradients(words, by_sample, own, other))


def _newton(by_sample: bool, sums: Sums, own: Floats) -> Sums:
    steps, gains = newton_step(sums[0], own, by_sample)
    return steps, gains[: len(own)], sums[1].sum(keepdims=True)


def _newton_with_errors(sums: Sums, own: Floats) -> Sums:
    hessians = symmetric(from_tiles(sums[0], len(own))[:, own.shape[1] :], own.shape[1])
    return newton_step(sums[0], own, True)[0], simplex_errors(hessians)


def _product(by_sample: bool, block: Block, own: Floats, other: Floats) -> Sums:
    coding, design = (other[:, :4].copy(), other[:, 4:].copy()) if by_sample else (own, other)
    return block.total(lambda words: (call_product(words, by_sample, coding, design),))


def _untile(sums: Sums, own: Floats) -> Sums:
    return from_tiles(sums[0], len(own)), *sums[1:]


def _allele_counts(block: Block, own: Floats, other: Floats) -> Sums:
    def count(words: Words) -> Sums:
        return (count_genotypes(words)[: len(own)] @ np.array([[2.0, 0], [2, 1], [2, 2]]),)

    return block.total(count)


def _single_trials(block: Block, own: Floats, other: Floats) -> Sums:
    words = block.layers.get(ONE_TRIAL)
    if words is None:
        return (np.zeros(len(own), np.int64),)
    calls = np.bitwise_count(words[:, :, :1] | words[:, :, 1:]) if words.dtype == np.uint64 else words != 0
    return (calls.sum(axis=(1, 2), dtype=np.int64).ravel()[: len(own)],)


#: Changes how a block's calls count, without changing the block that is kept.
Filter = Callable[[Block], Block]


def _in_folds(masks: Words, block: Block) -> Block:
    place = block.first_locus, block.first_tile
    return Block(*place, {weight: keep_calls(words, masks, *place) for weight, words in block.layers.items()})


def _as_flags(marks: NDArray[np.bool_]) -> Words:
    """A word for each 64 along the last axis."""
    count = marks.shape[-1]
    padded = np.zeros((*marks.shape[:-1], count + -count % TILE), bool)
    padded[..., :count] = marks
    return np.packbits(padded, axis=-1, bitorder="little").view(np.uint64)


def _flagged(flags: Words, words: Words, first_tile: int) -> Words:
    """The words with the other samples' calls missing."""
    mine = flags[first_tile : first_tile + words.shape[1]]
    if words.dtype == np.uint64:
        return words & mine[:, None, None]
    return words * np.unpackbits(mine.view(np.uint8), bitorder="little").reshape(-1, TILE, 1)


def _of_samples(flags: Words, block: Block) -> Block:
    layers = {weight: _flagged(flags, words, block.first_tile) for weight, words in block.layers.items()}
    return Block(block.first_locus, block.first_tile, layers)


def _with_one_trial(flags: Words, block: Block) -> Block:
    if TWO_TRIALS not in block.layers:
        return block
    moved = _flagged(flags, block.layers[TWO_TRIALS], block.first_tile)
    singles = np.bitwise_or(*in_one_form([moved, block.layers[ONE_TRIAL]])) if ONE_TRIAL in block.layers else moved
    layers = {TWO_TRIALS: block.layers[TWO_TRIALS] ^ moved, ONE_TRIAL: singles}
    filled = {weight: words for weight, words in layers.items() if words.any()}
    return Block(block.first_locus, block.first_tile, filled or block.layers)


def _filtered(filters: Sequence[Filter], block: Block) -> Block:
    for each in filters:
        block = each(block)
    return block


def _filtered_term(filters: Sequence[Filter], term: Term, block: Block, own: Floats, other: Floats) -> Sums:
    return term(_filtered(filters, block), own, other)


def _locus_counts(block: Block, own: Floats, other: Floats) -> Sums:
    return (np.sum([count_genotypes(hard_calls(words))[: len(own)] for words in block.layers.values()], axis=0),)


def _dosage_variances(block: Block, own: Floats, other: Floats) -> Sums:
    uncertain = [dosage_variances(words)[: len(own)] for words in block.layers.values() if words.dtype == np.uint32]
    return (sum(uncertain, np.zeros(len(own))),)


def _tallies(block: Block, own: Floats, other: Floats) -> Sums:
    groups = _as_flags(other.T > 0)
    tallies = np.zeros((len(own), len(groups), 4), np.int32)
    for weight, words in block.layers.items():
        counts = count_by_sample(hard_calls(words), groups)[: len(own)]
        tallies[..., :3] += counts
        if weight == ONE_TRIAL:
            tallies[..., 3] = counts.sum(axis=2)
    return (tallies,)


def _sample_counts(block: Block, own: Floats, other: Floats) -> Sums:
    coding = np.tile(np.array([1, 1, 1, 0.5], np.float32), (len(other), 1))
    layers = [from_tiles(call_product(words, True, coding, other), len(own)) for words in block.layers.values()]
    return (np.hstack(layers).sum(axis=1, dtype=np.int64),)


def _floats(values: NDArray[Any]) -> Floats:
    """Kernels are compiled for this one kind of array."""
    return np.require(values, np.float32, ("C", "W"))


class Step(NamedTuple):
    #: `[rows, 3, K]`, as `newton_step` returns it.
    rows: Floats
    #: Before the step.
    log_likelihood: float
    predicted_gain: float


class Slope(NamedTuple):
    """Of each row."""

    gradient: Floats
    log_likelihood: Doubles


class Passes:
    """What the model asks of the calls, whether they are spread out or lie in this task."""

    def __init__(self, matrix: Sweeps, filters: tuple[Filter, ...] = ()) -> None:
        self._matrix, self._filters = matrix, filters

    def sweep(
        self, axis: int, term: Term, own: NDArray[Any], other: NDArray[Any], finish: Finish | None = None
    ) -> Sums:
        """As `BlockMatrix.sweep`, over the calls as this view counts them."""
        term = partial(_filtered_term, self._filters, term) if self._filters else term
        return self._matrix.sweep(axis, term, _floats(own), _floats(other), finish)

    def slope(self, axis: int, own: NDArray[Any], other: NDArray[Any]) -> Slope:
        gradient, log_likelihood = self.sweep(axis, partial(_gradients, axis == SAMPLES), own, other, _untile)
        return Slope(_floats(gradient), log_likelihood)

    def curvature(self, axis: int, own: NDArray[Any], other: NDArray[Any]) -> tuple[Floats, Floats]:
        """Each row's gradient, and minus its Hessian as `[rows, K, K]`."""
        sums = self.sweep(axis, partial(_derivatives, axis == SAMPLES), own, other, _untile)[0]
        k = own.shape[1]
        return sums[:, :k], symmetric(sums[:, k:], k)


def _with_passes(function: Callable[[Passes, Any], Any], filters: tuple[Filter, ...], matrix: Sweeps, item: Any) -> Any:
    return function(Passes(matrix, filters), item)


class Lines(NamedTuple):
    """`work` on some rows as `[rows, 2, words]`, of all samples or of some tiles of 64."""

    rows: Indices
    work: Callable[[Words], Any]
    tiles: Indices | None = None


def tiles_of(*groups: Indices) -> tuple[Indices, list[Indices]]:
    """The tiles that hold some groups of samples, and each group's places in lines of only those tiles."""
    tiles = np.unique(np.concatenate(groups) // TILE)
    return tiles, [np.searchsorted(tiles, group // TILE) * TILE + group % TILE for group in groups]


def dosages(samples: Indices | slice, lines: Words) -> Floats:
    """`[rows, samples]` counts of ALT, NaN where missing."""
    if isinstance(samples, slice):
        flags: NDArray[Any] = np.unpackbits(lines.view(np.uint8), axis=2, bitorder="little")[..., samples]
    else:
        flags = lines.view(np.uint8)[..., samples // 8] >> (samples % 8).astype(np.uint8) & 1
    return np.array([np.nan, 0, 2, 1], np.float32)[flags[:, HAS_REF] + 2 * flags[:, HAS_ALT]]


def _with_lines(filters: Sequence[Filter], job: Lines, blocks: Iterator[Block]) -> Any:
    assert job.tiles is not None
    distinct, places = np.unique(job.rows, return_inverse=True)
    lines = np.zeros((len(distinct), 2, len(job.tiles)), np.uint64)
    for block in blocks:
        for words in _filtered(filters, block).layers.values():
            part = slice(*np.searchsorted(distinct, (block.first_locus, block.first_locus + len(words) * TILE)))
            first, stop = np.searchsorted(job.tiles, (block.first_tile, block.first_tile + words.shape[1]))
            calls = hard_calls(words)
            add_lines(
                calls, distinct[part] - block.first_locus, job.tiles[first:stop] - block.first_tile, lines[part], first
            )
    return job.work(lines if np.array_equal(distinct, job.rows) else lines[places])


class Calls(Passes):
    """The used loci of each source in turn, packed where the executor runs."""

    _matrix: BlockMatrix
    _trial_filters: tuple[Filter, ...] = ()

    def __init__(self, executor: Executor, sources: Sequence[Loci], samples: int) -> None:
        graph: Graph = {}
        pieces: list[Piece] = []
        for source in sources:
            pieces += add_packing(graph, source, first_locus=pieces[-1].rows.stop if pieces else 0)
        shape = pieces[-1].rows.stop, samples
        #: Whether any block may hold likelihoods or dosages.
        self.uncertain = any(source.uncertain for source in sources)
        #: The ALT frequencies by which `product` weighs the genotypes that likelihoods leave open.
        self.prior = np.full(shape[0], 0.5, np.float32)
        nbytes = shape[0] * shape[1] * (16 if self.uncertain else 1) // 4
        super().__init__(BlockMatrix(executor, shape, nbytes, graph, pieces, assemble))
        self.loci, self.samples = shape

    def keeping(self, masks: Words) -> "Calls":
        """The same blocks, with the calls that `keep_calls` drops taken as missing."""
        view = copy.copy(self)
        view._filters += (partial(_in_folds, masks),)
        return view

    def of_samples(self, kept: NDArray[np.bool_]) -> "Calls":
        """The same blocks, with the other samples' calls taken as missing."""
        view = copy.copy(self)
        view._filters += (partial(_of_samples, _as_flags(kept)),)
        return view

    def with_one_trial(self, samples: NDArray[np.bool_]) -> "Calls":
        """The same blocks, with each call of these samples counted as one allele. A heterozygote is half of each."""
        view = copy.copy(self)
        view._trial_filters = (partial(_with_one_trial, _as_flags(samples)),)
        view._filters += view._trial_filters
        return view

    def of_everyone(self) -> "Calls":
        view = copy.copy(self)
        view._filters = self._trial_filters
        return view

    def of_rows(self, rows: Indices) -> "Calls":
        """New blocks, of some rows in rising order."""
        view = copy.copy(self)
        view._matrix = self._matrix.of_rows(rows, rows_of, assemble)
        view.loci = len(rows)
        view.prior = self.prior[rows]
        return view

    def digest(self) -> str:
        return self._matrix.digest() + tokenize(self._filters)

    def map(self, function: Callable[[Passes, Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function(passes, item)` for each item, side by side if the calls are few enough."""
        return self._matrix.map(partial(_with_passes, function, self._filters), items)

    def map_lines(self, jobs: Sequence[Lines]) -> list[Any]:
        """A call of one allele reads as a homozygote."""
        parts = []
        for job in jobs:
            tiles = np.arange(-(-self.samples // TILE)) if job.tiles is None else job.tiles
            parts.append((job.rows, TILE * tiles, partial(_with_lines, self._filters, job._replace(tiles=tiles))))
        return self._matrix.map_parts(parts)

    def _by_locus(self, term: Term) -> NDArray[Any]:
        return self.sweep(LOCI, term, np.empty((self.loci, 0)), np.empty((self.samples, 0)))[0]

    def genotype_counts(self) -> NDArray[np.int64]:
        """Each locus's REF, heterozygous and ALT calls, or likeliest ones. One of a single allele counts in full."""
        return self._by_locus(_locus_counts)

    def tallies(self, groups: NDArray[np.bool_]) -> NDArray[np.int32]:
        """For each sample and each column of `[loci, groups]`: its REF, heterozygous and ALT calls, as
        `genotype_counts` counts them, and how many of them have one allele.
        """
        return self.sweep(SAMPLES, _tallies, np.empty((self.samples, 0)), groups)[0]

    def allele_counts(self) -> Doubles:
        """Each locus's called alleles, and how many of them are ALT."""
        return self._by_locus(_allele_counts)

    def dosage_variances(self) -> Doubles:
        """How much of each locus's variance, summed over the samples, imputation has left unknown at the least."""
        return self._by_locus(_dosage_variances)

    def single_trials(self) -> NDArray[np.int64]:
        """How many of each locus's calls have one allele."""
        return self._by_locus(_single_trials)

    def call_counts(self, rows: NDArray[np.bool_]) -> NDArray[np.int64]:
        """Each sample's calls among some rows."""
        return self.sweep(SAMPLES, _sample_counts, np.empty((self.samples, 0)), rows[:, None])[0]

    def newton(self, axis: int, own: Floats, other: Floats, pinned: NDArray[np.bool_] | None = None) -> Step:
        """A Newton step for every locus's frequencies or every sample's proportions, the others held fixed.

        `pinned` rows stay as they are.
        """
        term = partial(_derivatives, axis == SAMPLES)
        finish = partial(_newton, axis == SAMPLES)
        rows, gains, totals = self.sweep(axis, term, own, other, finish)
        if pinned is not None:
            rows[pinned, VALUE], gains[pinned] = own[pinned], 0
        return Step(rows, float(totals.sum()), float(gains.sum(dtype=np.float64)))

    def newton_with_errors(self, q: Floats, f: Floats) -> tuple[Floats, Floats]:
        """The samples' Newton steps, and the standard errors that the same curvature gives."""
        steps, errors = self.sweep(SAMPLES, partial(_derivatives, True), q, f, _newton_with_errors)
        return steps, errors

    def product(self, axis: int, coding: NDArray[Any] | Sequence[float], design: NDArray[Any]) -> Floats:
        """For each row along `axis`, the coded calls times `design`.

        `coding` has the numbers for a REF, a heterozygous and an ALT call, for each locus or for all.
        """
        codes = np.hstack([np.broadcast_to(coding, (self.loci, 3)), self.prior[:, None]], dtype=np.float32)
        if axis == LOCI:
            return self.sweep(LOCI, partial(_product, False), codes, design, _untile)[0]
        other = np.hstack([codes, design], dtype=np.float32)
        return self.sweep(SAMPLES, partial(_product, True), np.empty((self.samples, 0)), other, _untile)[0]
