"""The posterior mean and covariance of each locus's frequencies, a vector of loci at a time.

The likelihood is taken as the quadratic that `derivatives` gives. The mean is the posterior's mode on the logit scale,
which for a Beta is exact, and the covariance is the inverse curvature there.
"""

import numpy as np

from popscale.kernels.calls import TILE
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Floats, to_tiles
from popscale.kernels.newton import factorise, lower_index, solve
from popscale.kernels.simd import LANES, Vector, load, scratch, splat, store, where

#: The degrees of freedom of the prior that ties a locus's frequencies together.
TAILS = 8.0
#: Each frequency's prior is Beta(SHAPE, SHAPE). It is Jeffreys's, which piles up at 0 and 1 as drift makes them do.
SHAPE = 0.5
#: The share of the prior's spread that is added to a locus's own, for what its calls leave open.
UNRESOLVED = 0.5

_NEWTON_STEPS = 4
# A step may go this share of the way to 0 or 1.
_FURTHEST = 0.75


@device
def _tie_pulls(f: Vector, tie: Floats, weight: Vector, pulls: Vector) -> Vector:
    """Fill minus the tie's gradient, and return its weight under Student's t, which eases for an outlier."""
    k, distance = len(tie), splat(0)
    for a in range(k):
        pull = splat(0)
        for b in range(k):
            pull += tie[a, b] * (f[b] - f[0])
        pulls[a] = pull
        distance += pull * (f[a] - f[0])
    eased = weight * (TAILS + k - 1) / (TAILS + weight * distance + UNRESOLVED * (k - 1))
    for a in range(k):
        pulls[a] *= eased
    return eased


@kernel
def locus_posteriors(sums: Floats, start: Floats, weights: Floats, tie: Floats) -> Floats:
    """For each locus, its means and then its covariance's lower triangle, given the tiled `derivatives` at `start`."""
    k = start.shape[1]
    pairs = lower_index(k, 0)
    start_tiles, weight_tiles = to_tiles(start), to_tiles(weights.reshape(-1, 1))
    moments, turned = np.empty((len(start), k + pairs), np.float32), np.empty((k + pairs, TILE), np.float32)
    hessian, factor = scratch(pairs), scratch(pairs)
    f, moved, step, free, pivots, work = scratch(k), scratch(k), scratch(k), scratch(k), scratch(k), scratch(k)

    for tile in range(len(start_tiles)):
        for lane in range(0, TILE, LANES):
            weight = load(weight_tiles, (tile, 0, lane))
            for a in range(k):
                f[a], moved[a], free[a] = load(start_tiles, (tile, a, lane)), splat(0), splat(1)
            for _ in range(_NEWTON_STEPS):
                eased = _tie_pulls(f, tie, weight, step)
                for a in range(k):
                    step[a] = load(sums, (tile, a, lane)) - step[a] + SHAPE / f[a] - SHAPE / (1 - f[a])
                    for b in range(a + 1):
                        curvature = load(sums, (tile, k + lower_index(a, b), lane))
                        hessian[lower_index(a, b)] = curvature + eased * tie[a, b]
                        step[a] -= curvature * moved[b]
                        if b < a:
                            step[b] -= curvature * moved[a]
                    hessian[lower_index(a, a)] += SHAPE / (f[a] * f[a]) + SHAPE / ((1 - f[a]) * (1 - f[a]))
                factorise(hessian, free, k, factor, pivots, work)
                solve(factor, pivots, k, step)
                length = splat(1)
                for a in range(k):
                    room = _FURTHEST * where(step[a] < 0, 0 - f[a], 1 - f[a])
                    length = where(length * step[a] / room > 1, room / step[a], length)
                for a in range(k):
                    f[a] += length * step[a]
                    moved[a] += length * step[a]
            for a in range(k):
                store(turned, (a, lane), f[a])
                for b in range(k):
                    step[b] = splat(a == b)
                solve(factor, pivots, k, step)
                for b in range(a + 1):
                    store(turned, (k + lower_index(a, b), lane), step[b])
        for row in range(tile * TILE, min((tile + 1) * TILE, len(start))):
            for column in range(k + pairs):
                moments[row, column] = turned[column, row - tile * TILE]
    return moments
