"""SNP and CNV calls as one matrix of loci by samples, and the passes that the model makes over it."""

import copy
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.packing import ONE_TRIAL, Block, Loci, add_packing, assemble
from popscale.engine.executor import Executor, Graph
from popscale.engine.grid import Sums
from popscale.engine.matrix import COLUMNS, ROWS, BlockMatrix, Finish, Piece, Sweeps, Term
from popscale.kernels.calls import TILE, Words
from popscale.kernels.folds import keep_calls
from popscale.kernels.likelihood import Doubles, Floats, call_product, derivatives, from_tiles, gradients
from popscale.kernels.linkage import Indices, add_lines
from popscale.kernels.newton import newton_step
from popscale.kernels.uncertain import likeliest_calls

LOCI, SAMPLES = ROWS, COLUMNS


def _derivatives(by_sample: bool, block: Block, own: Floats, other: Floats) -> Sums:
    return block.total(lambda words: derivatives(words, by_sample, own, other))


def _gradients(by_sample: bool, block: Block, own: Floats, other: Floats) -> Sums:
    return block.total(lambda words: gradients(words, by_sample, own, other))


def _newton(by_sample: bool, sums: Sums, own: Floats) -> Sums:
    steps, gains = newton_step(sums[0], own, by_sample)
    return steps, np.array([[sums[1].sum(), gains.sum(dtype=np.float64)]])


def _product(by_sample: bool, block: Block, own: Floats, other: Floats) -> Sums:
    coding, design = (other[:, :4].copy(), other[:, 4:].copy()) if by_sample else (own, other)
    return block.total(lambda words: (call_product(words, by_sample, coding, design),))


def _untile(sums: Sums, own: Floats) -> Sums:
    return from_tiles(sums[0], len(own)), *sums[1:]


def _single_trials(block: Block, own: Floats, other: Floats) -> Sums:
    words = block.layers.get(ONE_TRIAL)
    if words is None:
        return (np.zeros(len(own), np.int64),)
    return (np.bitwise_count(words[:, :, 0] | words[:, :, 1]).sum(axis=1, dtype=np.int64).ravel()[: len(own)],)


def _masked(masks: Words, term: Term, block: Block, own: Floats, other: Floats) -> Sums:
    place = block.first_locus, block.first_tile
    return term(
        Block(*place, {weight: keep_calls(words, masks, *place) for weight, words in block.layers.items()}), own, other
    )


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

    def __init__(self, matrix: Sweeps) -> None:
        self._matrix = matrix
        self._masks: Words | None = None

    def _sweep(
        self, axis: int, term: Term, own: NDArray[Any], other: NDArray[Any], finish: Finish | None = None
    ) -> Sums:
        term = term if self._masks is None else partial(_masked, self._masks, term)
        return self._matrix.sweep(axis, term, _floats(own), _floats(other), finish)

    def slope(self, axis: int, own: NDArray[Any], other: NDArray[Any]) -> Slope:
        gradient, log_likelihood = self._sweep(axis, partial(_gradients, axis == SAMPLES), own, other, _untile)
        return Slope(_floats(gradient), log_likelihood)

    def curvature(self, axis: int, own: NDArray[Any], other: NDArray[Any]) -> tuple[Floats, Floats]:
        """Each row's gradient, and minus its Hessian as `[rows, K, K]`."""
        sums, k = self._sweep(axis, partial(_derivatives, axis == SAMPLES), own, other, _untile)[0], own.shape[1]
        larger, smaller = np.maximum(*np.indices((k, k))), np.minimum(*np.indices((k, k)))
        return sums[:, :k], sums[:, k + larger * (larger + 1) // 2 + smaller]


def _with_passes(function: Callable[[Passes, Any], Any], matrix: Sweeps, item: Any) -> Any:
    return function(Passes(matrix), item)


def _with_lines(rows: Indices, samples: int, function: Callable[[Words], Any], blocks: Iterator[Block]) -> Any:
    distinct, places = np.unique(rows, return_inverse=True)
    lines = np.zeros((len(distinct), 2, -(-samples // TILE)), np.uint64)
    for block in blocks:
        for words in block.layers.values():
            part = slice(*np.searchsorted(distinct, (block.first_locus, block.first_locus + len(words) * TILE)))
            add_lines(
                words if words.dtype == np.uint64 else likeliest_calls(words),
                distinct[part] - block.first_locus,
                lines[part],
                block.first_tile,
            )
    return function(lines[places])


class Calls(Passes):
    """The used loci of each source in turn, packed where the executor runs."""

    _matrix: BlockMatrix

    def __init__(self, executor: Executor, sources: Sequence[Loci], sexes: NDArray[np.int8]) -> None:
        graph: Graph = {}
        pieces: list[Piece] = []
        for source in sources:
            pieces += add_packing(graph, source, sexes, first_locus=pieces[-1].rows.stop if pieces else 0)
        shape = pieces[-1].rows.stop, len(sexes)
        self.uncertain = sources[0].calls.dtype.kind == "f"
        #: The ALT frequencies by which `product` weighs the genotypes that likelihoods leave open.
        self.prior = np.full(shape[0], 0.5, np.float32)
        nbytes = shape[0] * shape[1] * (16 if self.uncertain else 1) // 4
        super().__init__(BlockMatrix(executor, shape, nbytes, graph, pieces, assemble))
        self.loci, self.samples = shape
        self.digest = self._matrix.digest

    def keeping(self, masks: Words) -> "Calls":
        """The same blocks, with the calls that `keep_calls` drops taken as missing."""
        view = copy.copy(self)
        view._masks = masks
        return view

    def map(self, function: Callable[[Passes, Any], Any], items: Sequence[Any]) -> list[Any]:
        """`function(passes, item)` for each item, side by side if the calls are few enough."""
        return self._matrix.map(partial(_with_passes, function), items)

    def map_lines(self, jobs: Sequence[tuple[Indices, Callable[[Words], Any]]]) -> list[Any]:
        """Give each job's function its rows, as lines of all samples. A call of one allele reads as a homozygote."""
        everyone = np.arange(0, self.samples, TILE)
        return self._matrix.map_parts(
            [(rows, everyone, partial(_with_lines, rows, self.samples, work)) for rows, work in jobs]
        )

    def newton(self, axis: int, own: Floats, other: Floats) -> Step:
        """A Newton step for every locus's frequencies or every sample's proportions, the others held fixed."""
        term, finish = partial(_derivatives, axis == SAMPLES), partial(_newton, axis == SAMPLES)
        rows, totals = self._sweep(axis, term, own, other, finish)
        return Step(rows, *totals.sum(axis=0).tolist())

    def product(self, axis: int, coding: NDArray[Any] | Sequence[float], design: NDArray[Any]) -> Floats:
        """For each row along `axis`, the coded calls times `design`.

        `coding` has the numbers for a REF, a heterozygous and an ALT call, for each locus or for all.
        """
        codes = np.hstack([np.broadcast_to(coding, (self.loci, 3)), self.prior[:, None]], dtype=np.float32)
        own, other = (
            (codes, design)
            if axis == LOCI
            else (np.empty((self.samples, 0)), np.hstack([codes, design], dtype=np.float32))
        )
        return self._sweep(axis, partial(_product, axis == SAMPLES), own, other, _untile)[0]

    def single_trials(self) -> NDArray[np.int64]:
        """How many of each locus's calls have one allele."""
        return self._sweep(LOCI, _single_trials, np.empty((self.loci, 0)), np.empty((self.samples, 0)))[0]
