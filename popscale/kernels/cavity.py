"""Each sample's likelihood under frequencies that its own calls did not help to estimate.

A sample pulls every frequency toward its own calls, and so confirms whatever proportions it was given. If a locus's
frequencies have the posterior covariance `S`, leaving the sample out moves them back by `S q` times the call's score.
This is the cavity of expectation propagation, and the Onsager term of approximate message passing.

The log-likelihood is given as the quadratic of weighted least squares, with the information that a call is expected to
have. The observed curvature would not do: near a corner, one private allele can make most of it.
"""

from typing import Any

import numpy as np

from popscale.kernels.calls import TILE, Words
from popscale.kernels.jit import device, kernel
from popscale.kernels.likelihood import (
    Floats,
    add_product,
    call_terms,
    centre,
    fill_design,
    read_any_tile,
    tile_room,
    to_tiles,
)
from popscale.kernels.newton import lower_index
from popscale.kernels.simd import LANES, Vector, load, scratch, splat, store, where

# Leaving a call out may take `h` this share of the way to 0 or 1, and may remove this share of its precision.
_FURTHEST, _MOST_LEVERAGE = 0.9, 0.7
# A call is weighted as if its sample had this share of every ancestry alike, which bounds the weight of a rare allele.
_HEDGE = 0.05


@device
def _row_products(values: Vector, columns: Floats, products: Vector) -> None:
    """For each row of a tile, the sum of `values` times its columns. Four at once keep the multipliers busy."""
    for row in range(0, TILE, 4):
        a = b = c = d = splat(0)
        for column in range(len(columns)):
            value = values[column]
            a += value * columns[column, row]
            b += value * columns[column, row + 1]
            c += value * columns[column, row + 2]
            d += value * columns[column, row + 3]
        products[row], products[row + 1], products[row + 2], products[row + 3] = a, b, c, d


@device
def _residual(
    calls: Any, row: int, lane: int, h: Vector, h_less_one: Vector, slopes: Vector, curvatures: Vector
) -> tuple[Vector, Vector]:
    """The ALT count less `2 h`, and how fast that falls as `h` rises: 2 for a call, and less for a few reads."""
    call_terms(calls, row, lane, h, h_less_one, slopes, curvatures)
    slope, curvature, spread = slopes[row], curvatures[row], 0 - h * h_less_one
    rate = curvature * spread + slope * (h + h_less_one)
    return slope * spread, where(rate > 0, rate, 0)


@device
def _pull(residual: Vector, rate: Vector, h: Vector, h_less_one: Vector, variance: Vector) -> Vector:
    """How far a call has moved `h`, in units of the variance of `h`."""
    spread = 0 - h * h_less_one
    left = spread - rate * variance
    pull = residual / where(left > (1 - _MOST_LEVERAGE) * spread, left, (1 - _MOST_LEVERAGE) * spread)
    room = _FURTHEST * where(residual > 0, h, h_less_one)
    return where(pull * variance / room > 1, room / variance, pull)


@kernel
def cavity_derivatives(words: Words, weight: float, q: Floats, f: Floats, covariances: Floats) -> Floats:
    """As the sums of `derivatives` for samples, with each left out of the frequencies. Two more columns have the sum of
    its squared residuals, and what that should be.

    `covariances` has each locus's lower triangle, or no columns if the samples had no part in the frequencies.
    `weight` is that of this layer of calls.
    """
    k = q.shape[1]
    pairs, doubts = lower_index(k, 0), covariances.shape[1]
    q_tiles, f_tiles, covariance_tiles = to_tiles(q), to_tiles(f), to_tiles(covariances)
    shifts = centre(f_tiles)
    sums = np.zeros((len(q_tiles), k + pairs + 2, TILE), np.float32)
    pulled = np.zeros((len(q_tiles), doubts, TILE), np.float32)
    design = np.empty((k + pairs, TILE), np.float32)
    calls, usual = tile_room(words), np.empty(TILE, np.float32)
    mine, my_pairs = scratch(k), scratch(pairs)
    means, variances, slopes, curvatures = scratch(TILE), scratch(TILE), scratch(TILE), scratch(TILE)
    pulls = variances

    for locus_tile in range(len(f_tiles)):
        fill_design(design, f_tiles[locus_tile])
        for lane in range(0, TILE, LANES):
            total = splat(0)
            for a in range(k):
                total += load(f_tiles, (locus_tile, a, lane))
            store(usual, (lane,), total / k)
        for tile in range(len(q_tiles)):
            if not read_any_tile(words, True, tile, locus_tile, calls):
                continue
            for lane in range(0, TILE, LANES):
                pair = 0
                for a in range(k):
                    mine[a] = load(q_tiles, (tile, a, lane))
                    for b in range(a + 1):
                        my_pairs[pair] = mine[a] * mine[b] * (1 if a == b else 2)
                        pair += 1
                _row_products(mine, f_tiles[locus_tile], means)
                _row_products(my_pairs, covariance_tiles[locus_tile], variances)
                squares, expected = load(sums, (tile, k + pairs, lane)), load(sums, (tile, k + pairs + 1, lane))
                for row in range(TILE):
                    shift, variance = shifts[locus_tile, row], variances[row]
                    h, h_less_one = means[row] + shift, means[row] + (shift - 1)
                    residual, rate = _residual(calls, row, lane, h, h_less_one, slopes, curvatures)
                    pull = _pull(weight * residual, weight * rate, h, h_less_one, variance)
                    left_out = means[row] - pull * variance
                    hedged = (1 - _HEDGE) * left_out + _HEDGE * usual[row]
                    precision = -1 / ((hedged + shift) * (hedged + (shift - 1)))
                    residual += rate * pull * variance
                    squares += weight * residual * residual
                    expected -= rate * h * h_less_one
                    slopes[row] = residual * precision
                    curvatures[row] = rate * precision
                    pulls[row] = pull * slopes[row]
                store(sums, (tile, k + pairs, lane), squares)
                store(sums, (tile, k + pairs + 1, lane), expected)
                add_product(sums, tile, lane, slopes, design, 0, k)
                add_product(sums, tile, lane, curvatures, design, k, k + pairs)
                add_product(pulled, tile, lane, pulls, covariance_tiles[locus_tile], 0, doubts)

    for tile in range(len(q_tiles) if doubts else 0):
        for a in range(k):
            for b in range(k):
                pair = lower_index(max(a, b), min(a, b))
                for lane in range(TILE):
                    sums[tile, a, lane] -= pulled[tile, pair, lane] * q_tiles[tile, b, lane]
    return sums


@kernel
def residual_products(words: Words, q: Floats, f: Floats, design: Floats) -> Floats:
    """For each sample, tiled: its calls' residuals times `design`, and then two sums for its misfit.

    The first sum estimates the squared gaps between `h` and the frequencies that the calls really come from. The
    second is of `h (1 - h)`, so their ratio is like an Fst.
    """
    k, columns = q.shape[1], design.shape[1]
    q_tiles, f_tiles, design_tiles = to_tiles(q), to_tiles(f), to_tiles(design)
    shifts = centre(f_tiles)
    sums = np.zeros((len(q_tiles), columns + 2, TILE), np.float32)
    calls = tile_room(words)
    mine, means, slopes, curvatures = scratch(k), scratch(TILE), scratch(TILE), scratch(TILE)
    for locus_tile in range(len(f_tiles)):
        for tile in range(len(q_tiles)):
            if not read_any_tile(words, True, tile, locus_tile, calls):
                continue
            for lane in range(0, TILE, LANES):
                for a in range(k):
                    mine[a] = load(q_tiles, (tile, a, lane))
                _row_products(mine, f_tiles[locus_tile], means)
                gaps, spreads = load(sums, (tile, columns, lane)), load(sums, (tile, columns + 1, lane))
                for row in range(TILE):
                    shift = shifts[locus_tile, row]
                    h, h_less_one = means[row] + shift, means[row] + (shift - 1)
                    call_terms(calls, row, lane, h, h_less_one, slopes, curvatures)
                    spread, square = 0 - h * h_less_one, slopes[row] * slopes[row]
                    gaps += 0.5 * (square - curvatures[row]) * spread * spread
                    spreads += where(square + curvatures[row] > 0, spread, 0)
                    slopes[row] = slopes[row] * spread
                store(sums, (tile, columns, lane), gaps)
                store(sums, (tile, columns + 1, lane), spreads)
                add_product(sums, tile, lane, slopes, design_tiles[locus_tile], 0, columns)
    return sums
