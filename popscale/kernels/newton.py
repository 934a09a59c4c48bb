"""One bounded Newton step for each sample or locus, a vector of rows at a time.

Each row maximises its quadratic model `g . d - d . H d / 2` within its bounds, and for samples with
`sum(d) = 0`, by a primal-dual active set: solve with some coordinates pinned, pin those that left
the box, release those that pull inward, and repeat.
"""

import numpy as np

from popscale.kernels.calls import TILE
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Floats, to_tiles
from popscale.kernels.simd import LANES, Vector, any_lane, load, scratch, splat, store, where

#: Every proportion and frequency stays this far from 0 and 1, as in ADMIXTURE.
BOUND = 1e-5
#: The columns of a step: the new value, how far past its bound it would go, and the curvature there.
VALUE, OVERSHOOT, STIFFNESS = 0, 1, 2

_CEILING = 1 - BOUND
_DAMPING = 1e-5
_ROUNDS_WITH_RELEASE = 6


@device
def lower_index(row: int, column: int) -> int:
    """Where an entry of a lower triangle is kept."""
    return row * (row + 1) // 2 + column


@device
def _room(distance: Vector, curvature: Vector, to_bound: Vector) -> Vector:
    """How far a value may move toward a bound.

    The quadratic model is blind to the pole of ln h at 0. `curvature * distance**2` is large when some
    observed allele rests on this value, which then keeps a fifth of its distance.
    """
    return where((curvature * distance * distance > 0.5) & (distance > 5 * BOUND), 0.8 * distance, to_bound)


@device
def factorise(hessian: Vector, free: Vector, k: int, factor: Vector, pivots: Vector, work: Vector) -> None:
    """`L D L'` of the Hessian's free part. `pivots` gets `1 / D`, and 0 for a pinned coordinate."""
    for a in range(k):
        diagonal = hessian[lower_index(a, a)]
        for b in range(a):
            entry = hessian[lower_index(a, b)]
            for c in range(b):
                entry -= work[c] * factor[lower_index(b, c)]
            work[b] = entry
            factor[lower_index(a, b)] = entry * pivots[b]
            diagonal -= entry * entry * pivots[b]
        floor = _DAMPING * hessian[lower_index(a, a)]
        pivots[a] = free[a] / where(diagonal > floor, diagonal, floor)


@device
def solve(factor: Vector, pivots: Vector, k: int, x: Vector) -> None:
    for a in range(k):
        entry = x[a]
        for b in range(a):
            entry -= factor[lower_index(a, b)] * x[b]
        x[a] = entry
    for a in range(k - 1, -1, -1):
        entry = x[a] * pivots[a]
        for b in range(a + 1, k):
            entry -= factor[lower_index(b, a)] * x[b]
        x[a] = where(pivots[a] > 0, entry, 0)


@device
def _slope_after(gradient: Vector, hessian: Vector, step: Vector, k: int, slope: Vector) -> None:
    for a in range(k):
        entry = gradient[a]
        for b in range(k):
            entry -= hessian[lower_index(max(a, b), min(a, b))] * step[b]
        slope[a] = entry


@device
def _stiffness(
    hessian: Vector, factor: Vector, pivots: Vector, spread: Vector, k: int, a: int, simplex: bool, work: Vector
) -> Vector:
    """The curvature along coordinate `a` when the free coordinates follow it."""
    is_free = pivots[a] > 0
    form = along = total = splat(0)
    for b in range(k):
        entry = where(is_free, 1 if b == a else 0, hessian[lower_index(max(a, b), min(a, b))])
        along += entry * spread[b]
        total += spread[b]
        for c in range(b):
            entry -= factor[lower_index(b, c)] * work[c]
        work[b] = entry
        form += entry * entry * pivots[b]
    if simplex:
        along -= where(is_free, 0, 1)
        form -= along * along / total
    diagonal = hessian[lower_index(a, a)]
    curvature = where(is_free, 1 / where(form * diagonal > 0.25, form, 0.25 / diagonal), diagonal - form)
    return where(curvature > _DAMPING * diagonal, curvature, _DAMPING * diagonal)


@kernel
def newton_step(sums: Floats, rows: Floats, simplex: bool) -> tuple[Floats, Floats]:
    """Step `rows`, given their `derivatives`. Returns `(rows, 3, K)` and each row's predicted gain."""
    k = rows.shape[1]
    tiles = to_tiles(rows)
    result = np.empty((len(rows), 3, k), np.float32)
    gains = np.empty(len(tiles) * TILE, np.float32)
    out = np.empty((3, k, LANES), np.float32)
    hessian, factor = scratch(lower_index(k, 0)), scratch(lower_index(k, 0))
    gradient, lowest, highest, side, free = scratch(k), scratch(k), scratch(k), scratch(k), scratch(k)
    pivots, step, slope, spread, work = scratch(k), scratch(k), scratch(k), scratch(k), scratch(k)

    for first in range(0, len(rows), LANES):
        tile, lane = first // TILE, first % TILE
        for entry in range(lower_index(k, 0)):
            hessian[entry] = load(sums, (tile, k + entry, lane))
        for a in range(k):
            value = load(tiles, (tile, a, lane))
            gradient[a] = load(sums, (tile, a, lane))
            curvature = hessian[lower_index(a, a)] * (1 + _DAMPING) + 1e-6
            hessian[lower_index(a, a)] = curvature
            lowest[a] = 0 - _room(value, curvature, value - BOUND)
            highest[a] = splat(np.inf) if simplex else _room(1 - value, curvature, _CEILING - value)
            side[a] = where(value < 1.01 * BOUND, -1, where(value > 1 - 1.01 * BOUND, 0 if simplex else 1, 0))

        # Once nothing is released, each round pins a coordinate or is the last.
        for attempt in range(_ROUNDS_WITH_RELEASE + k + 1):
            for a in range(k):
                free[a] = 1 - side[a] * side[a]
                step[a] = where(side[a] < 0, lowest[a], where(side[a] > 0, highest[a], 0))
                spread[a] = free[a]
            factorise(hessian, free, k, factor, pivots, work)
            _slope_after(gradient, hessian, step, k, slope)
            solve(factor, pivots, k, slope)
            multiplier = splat(0)
            if simplex:
                solve(factor, pivots, k, spread)
                total = splat(0)
                for a in range(k):
                    multiplier += step[a] + slope[a]
                    total += spread[a]
                multiplier /= total
            for a in range(k):
                step[a] += slope[a] - multiplier * spread[a]
            _slope_after(gradient, hessian, step, k, slope)

            changes = splat(0)
            for a in range(k):
                slope[a] -= multiplier
                now = where(step[a] < lowest[a], -1, where(step[a] > highest[a], 1, side[a]))
                if attempt < _ROUNDS_WITH_RELEASE:
                    now = where(side[a] * slope[a] < 0, 0, now)
                changes += (now - side[a]) * (now - side[a])
                side[a] = now
            if not any_lane(changes > 0):
                break

        gain = splat(0)
        for a in range(k):
            gain += 0.5 * step[a] * (gradient[a] - multiplier + slope[a])
            value = load(tiles, (tile, a, lane)) + step[a]
            stiffness = _stiffness(hessian, factor, pivots, spread, k, a, simplex, work)
            at_bound = ((side[a] < 0) & (value < 1.1 * BOUND)) | ((side[a] > 0) & (value > 1 - 1.1 * BOUND))
            store(out, (VALUE, a, 0), where(at_bound, where(side[a] < 0, BOUND, 1 - BOUND), value))
            store(out, (OVERSHOOT, a, 0), where(at_bound, slope[a] / stiffness, 0))
            store(out, (STIFFNESS, a, 0), stiffness)
        store(gains, (first,), gain)
        for offset in range(min(LANES, len(rows) - first)):
            for part in range(3):
                for a in range(k):
                    result[first + offset, part, a] = out[part, a, offset]
    return result, gains[: len(rows)]
