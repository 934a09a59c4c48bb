"""The passes over the calls that posterior means need, beyond those of the maximum likelihood."""

import numpy as np
from numpy.typing import NDArray

from popscale.cohort.calls import LOCI, SAMPLES, Passes
from popscale.cohort.packing import TWO_TRIALS, Block
from popscale.engine.grid import Sums
from popscale.kernels.calls import TILE
from popscale.kernels.cavity import cavity_derivatives, residual_products
from popscale.kernels.likelihood import Floats, derivatives, from_tiles

# A dispersion is taken toward 1 by the variance of about 50 calls. Dosages of less than this carry nothing.
_PRIOR_VARIANCE, _LEAST_DISPERSION = 20.0, 0.2


def _as_rows(sums: Sums, own: Floats) -> Sums:
    return (np.ascontiguousarray(from_tiles(sums[0], len(own))),)


def _split(loci: Floats, k: int) -> tuple[Floats, Floats]:
    return loci[:, :k].copy(), loci[:, k:].copy()


def _by_locus(block: Block, f: Floats, q: Floats) -> Sums:
    return block.total(lambda words: derivatives(words, False, f, q)[:1])


def _by_sample(block: Block, q: Floats, loci: Floats) -> Sums:
    f, covariances = _split(loci, q.shape[1])
    layers = [weight * cavity_derivatives(words, weight, q, f, covariances) for weight, words in block.layers.items()]
    return (sum(layers[1:], layers[0]),)


def _residuals(block: Block, q: Floats, loci: Floats) -> Sums:
    f, design = _split(loci, q.shape[1])
    total = np.zeros((-(-len(q) // TILE), design.shape[1] + 2, TILE), np.float32)
    for weight, words in block.layers.items():
        sums = residual_products(words, q, f, design)
        # A single allele cannot tell drift from chance.
        sums[:, -2:] *= weight == TWO_TRIALS
        total += weight * sums
    return (total,)


def locus_derivatives(calls: Passes, q: Floats, f: Floats) -> Floats:
    """Each locus's gradient and the lower triangle of minus its Hessian, tiled."""
    return calls.sweep(LOCI, _by_locus, f, q)[0]


def sample_derivatives(calls: Passes, q: Floats, loci: NDArray[np.floating]) -> tuple[Floats, Floats]:
    """The same for each sample, as rows, and its dispersion. If `loci` has covariances after its frequencies, each
    sample is left out of them.

    The dispersion is the variance of its residuals over the binomial's: more with inbreeding, or with drift from its
    ancestries, and less for imputed dosages.
    """
    sums = calls.sweep(SAMPLES, _by_sample, q, loci, _as_rows)[0]
    squares, expected = sums[:, -2:].T + np.float32(_PRIOR_VARIANCE)
    return sums[:, :-2], np.maximum(squares / expected, _LEAST_DISPERSION)


def residual_sums(calls: Passes, q: Floats, f: Floats, design: Floats) -> Floats:
    """For each sample, as `residual_products` gives them."""
    return calls.sweep(SAMPLES, _residuals, q, np.hstack([f, design], dtype=np.float32), _as_rows)[0]
