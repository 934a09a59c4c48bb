"""What the bounds cost along the ridge. `popscale.admixture.ridge` explains the move."""

import numpy as np

from popscale.kernels.calls import TILE
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import Floats
from popscale.kernels.newton import BOUND, OVERSHOOT, STIFFNESS, VALUE
from popscale.kernels.simd import LANES, Vector, load, scratch, splat, store, where


@kernel
def steps_as_tiles(steps: Floats) -> Floats:
    """`[rows, 3, K]` as `[rows / 64, 3, K, 64]`. Spare lanes have no stiffness, so they cost nothing."""
    tiles = np.zeros((-(-len(steps) // TILE), 3, steps.shape[2], TILE), np.float32)
    for row in range(len(steps)):
        for part in range(3):
            for a in range(steps.shape[2]):
                tiles[row // TILE, part, a, row % TILE] = steps[row, part, a]
    return tiles


@device
def _add(sums: Floats, entry: int, lane: int, term: Vector) -> None:
    store(sums, (entry, lane), load(sums, (entry, lane)) + term)


@kernel
def bound_cost(tiles: Floats, change: Floats, simplex: bool, with_hessian: bool) -> Floats:
    """The cost of moving every row by `row @ change`: half the stiffness-weighted squares of what leaves the bounds.

    Returns sums by lane, `[entries, 64]`: the cost, less that of staying; its gradient `[a, b]` in the share of
    coordinate `b` that is added to `a`; and for each `a` the lower triangle of its Hessian in those shares.
    """
    k = len(change)
    sums = np.zeros((1 + k * k + with_hessian * k * k * (k + 1) // 2, TILE), np.float32)
    centred, shifts, moved = scratch(k), scratch(k), scratch(k)
    for tile in range(len(tiles)):
        for lane in range(0, TILE, LANES):
            # Equal frequencies do not move, so measuring from the first keeps values near 1 precise.
            origin = splat(0) if simplex else load(tiles, (tile, VALUE, 0, lane))
            for a in range(k):
                moved[a] = load(tiles, (tile, VALUE, a, lane))
                centred[a] = moved[a] - origin
            for a in range(k):
                shift = splat(0)
                for b in range(k):
                    shift += centred[b] * change[b, a]
                shifts[a] = shift
            for a in range(k):
                moved[a] += shifts[a]

            entry = 1 + k * k
            for a in range(k):
                value = load(tiles, (tile, VALUE, a, lane))
                overshoot = load(tiles, (tile, OVERSHOOT, a, lane))
                below = (value - BOUND) + overshoot + shifts[a]
                above = splat(0) if simplex else (value - (1 - BOUND)) + overshoot + shifts[a]
                excess = where(below < 0, below, where(above > 0, above, 0))
                stiffness = load(tiles, (tile, STIFFNESS, a, lane))
                _add(sums, 0, lane, 0.5 * stiffness * (excess - overshoot) * (excess + overshoot))
                stiffness = where((below < 0) | (above > 0), stiffness, 0)
                for b in range(k):
                    weight = stiffness * moved[b]
                    _add(sums, 1 + a * k + b, lane, weight * excess)
                    for c in range((b + 1) * with_hessian):
                        _add(sums, entry, lane, weight * moved[c])
                        entry += 1
    return sums
