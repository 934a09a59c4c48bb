"""Passes over a block of packed calls: the likelihood's derivatives, and matrix products.

A call is binomial in `h = q . f`, which is symmetric in the sample's `q` and the locus's `f`. So one
kernel serves both updates. Its *own* rows (samples or loci) sit in the vector lanes and get the sums;
the *other* rows are summed over. Each 64 x 64 tile is two small matrix products, `h = own @ other.T`
and `sums += terms @ design`, around a step that turns each call and its `h` into terms.

Sums come back tiled, as `(own rows / 64, columns, 64)`.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.calls import HAS_ALT, HAS_REF, TILE, Words, is_empty, read_tile
from popscale.kernels.jit import device, kernel
from popscale.kernels.simd import LANES, Vector, load, load_bits, scratch, splat, split_exponent, store, where
from popscale.kernels.uncertain import expected_code, likelihood_terms, read_likelihoods

Floats = NDArray[np.float32]
Doubles = NDArray[np.float64]


@device
def to_tiles(rows: Floats) -> Floats:
    """`(rows, columns)` as `(rows / 64, columns, 64)`. The last row fills any spare lanes."""
    tiles = np.empty((-(-len(rows) // TILE), rows.shape[1], TILE), np.float32)
    for tile in range(len(tiles)):
        for column in range(rows.shape[1]):
            for lane in range(TILE):
                tiles[tile, column, lane] = rows[min(tile * TILE + lane, len(rows) - 1), column]
    return tiles


def from_tiles(tiles: Floats, rows: int) -> Floats:
    """Undo `to_tiles`."""
    return tiles.transpose(0, 2, 1).reshape(-1, tiles.shape[1])[:rows]


def symmetric(triangles: NDArray[Any], k: int) -> NDArray[Any]:
    """`[..., K, K]` from lower triangles."""
    larger, smaller = np.maximum(*np.indices((k, k))), np.minimum(*np.indices((k, k)))
    return triangles.take(larger * (larger + 1) // 2 + smaller, axis=-1)


@device
def _add_columns(sums: Floats, tile: int, lane: int, terms: Vector, design: Floats, first: int, width: int) -> None:
    """Add `terms @ design` to up to five columns. `width` is a constant, so its tests fold away."""
    a = b = c = d = e = splat(0)
    for row in range(TILE):
        term = terms[row]
        a += term * design[first, row]
        if width > 1:
            b += term * design[first + 1, row]
        if width > 2:
            c += term * design[first + 2, row]
        if width > 3:
            d += term * design[first + 3, row]
        if width > 4:
            e += term * design[first + 4, row]
    totals = (a, b, c, d, e)
    for offset in range(width):
        at = (tile, first + offset, lane)
        store(sums, at, load(sums, at) + totals[offset])


@device
def add_product(sums: Floats, tile: int, lane: int, terms: Vector, design: Floats, first: int, stop: int) -> None:
    """Add `terms @ design` to columns `first` to `stop`, in groups that keep the multipliers busy."""
    while first < stop:
        left = stop - first
        width = left if left <= 5 else 3 if left <= 7 else 5
        if width == 5:
            _add_columns(sums, tile, lane, terms, design, first, 5)
        elif width == 4:
            _add_columns(sums, tile, lane, terms, design, first, 4)
        elif width == 3:
            _add_columns(sums, tile, lane, terms, design, first, 3)
        elif width == 2:
            _add_columns(sums, tile, lane, terms, design, first, 2)
        else:
            _add_columns(sums, tile, lane, terms, design, first, 1)
        first += width


@device
def centre(tiles: Floats) -> Floats:
    """Take 1 from the frequencies of each locus whose ALT is the commoner allele, and return these shifts.

    Proportions sum to 1, so `h` just shifts too. That keeps a rare REF allele as precise as a rare ALT.
    """
    shifts = np.empty((len(tiles), TILE), np.float32)
    for tile in range(len(tiles)):
        for lane in range(0, TILE, LANES):
            total = splat(0)
            for a in range(tiles.shape[1]):
                total += load(tiles, (tile, a, lane))
            shift = where(total > tiles.shape[1] / 2, 1, 0)
            store(shifts, (tile, lane), shift)
            for a in range(tiles.shape[1]):
                store(tiles, (tile, a, lane), load(tiles, (tile, a, lane)) - shift)
    return shifts


@device
def _binomial_terms(
    bits: Words, row: int, lane: int, h: Vector, h_less_one: Vector, slopes: Vector, curvatures: Vector
) -> Vector:
    """Store the first and minus the second derivative of ln p in `h`, and return p up to its sign."""
    has_ref = load_bits(bits, (HAS_REF, row), lane)
    has_alt = load_bits(bits, (HAS_ALT, row), lane)
    called = has_ref | has_alt
    # An ALT allele has probability h, and a REF allele -(h - 1). Either way its slope is 1 / factor.
    first = where(has_ref, h_less_one, h)
    second = where(has_alt, h, h_less_one)
    probability = where(called, first * second, 1)
    inverse = where(called, 1 / probability, 0)
    slope = (first + second) * inverse
    slopes[row] = slope
    curvatures[row] = slope * slope - (inverse + inverse)
    return probability


@device
def tile_room(words: Any) -> Any:
    """This and the next few take either kind of block. Numba compiles only the branch that applies."""
    if isinstance(words[0, 0, 0, 0], np.uint64):
        return np.empty((2, TILE), np.uint64)
    return np.empty((2, TILE, TILE), np.float32)


@device
def read_any_tile(words: Any, by_sample: bool, own_tile: int, other_tile: int, tile: Any) -> bool:
    """Whether the tile has anything to read."""
    if tile.ndim == 3:
        read_likelihoods(words, by_sample, own_tile, other_tile, tile)
        return True
    if is_empty(words, by_sample, own_tile, other_tile):
        return False
    read_tile(words, by_sample, own_tile, other_tile, tile)
    return True


@device
def call_terms(
    tile: Any, row: int, lane: int, h: Vector, h_less_one: Vector, slopes: Vector, curvatures: Vector
) -> Vector:
    if tile.ndim == 3:
        return likelihood_terms(tile, row, lane, h, h_less_one, slopes, curvatures)
    return _binomial_terms(tile, row, lane, h, h_less_one, slopes, curvatures)


@device
def fill_design(design: Floats, other: Floats) -> None:
    """The other rows' values, then the products of each pair of them, as a lower triangle."""
    k = len(other)
    for lane in range(0, TILE, LANES):
        column = k
        for a in range(k):
            value = load(other, (a, lane))
            store(design, (a, lane), value)
            for b in range(a + 1):
                store(design, (column, lane), value * load(design, (b, lane)))
                column += 1


@device
def _derivatives(words: Words, by_sample: bool, own: Floats, other: Floats, second: bool) -> tuple[Floats, Doubles]:
    k = own.shape[1]
    columns = k + second * k * (k + 1) // 2
    own_tiles, other_tiles = to_tiles(own), to_tiles(other)
    shifts = centre(other_tiles if by_sample else own_tiles)
    sums = np.zeros((len(own_tiles), columns, TILE), np.float32)
    # The likelihood is a running product, held as mantissa and exponent: no logarithm per call.
    mantissas = np.ones((len(own_tiles), TILE), np.float32)
    exponents = np.zeros((len(own_tiles), TILE), np.float32)
    design = np.empty((columns, TILE), np.float32)
    bits = tile_room(words)
    mine, slopes, curvatures = scratch(k), scratch(TILE), scratch(TILE)

    for other_tile in range(len(other_tiles)):
        theirs = other_tiles[other_tile]
        if second:
            fill_design(design, theirs)
        for tile in range(len(own_tiles)):
            if not read_any_tile(words, by_sample, tile, other_tile, bits):
                continue
            for lane in range(0, TILE, LANES):
                for a in range(k):
                    mine[a] = load(own_tiles, (tile, a, lane))
                mantissa, exponent = load(mantissas, (tile, lane)), load(exponents, (tile, lane))
                own_shift = splat(0) if by_sample else load(shifts, (tile, lane))
                for row in range(0, TILE, 2):
                    h0 = h1 = splat(0)
                    for a in range(k):
                        h0 += mine[a] * theirs[a, row]
                        h1 += mine[a] * theirs[a, row + 1]
                    s0 = splat(shifts[other_tile, row]) if by_sample else own_shift
                    s1 = splat(shifts[other_tile, row + 1]) if by_sample else own_shift
                    p0 = call_terms(bits, row, lane, h0 + s0, h0 + (s0 - 1), slopes, curvatures)
                    p1 = call_terms(bits, row + 1, lane, h1 + s1, h1 + (s1 - 1), slopes, curvatures)
                    mantissa, power = split_exponent(mantissa * (p0 * p1))
                    exponent += power
                store(mantissas, (tile, lane), mantissa)
                store(exponents, (tile, lane), exponent)
                add_product(sums, tile, lane, slopes, theirs, 0, k)
                if second:
                    add_product(sums, tile, lane, curvatures, design, k, columns)

    log_likelihood = np.empty(len(own))
    for row in range(len(own)):
        at = (row // TILE, row % TILE)
        log_likelihood[row] = np.log(np.float64(mantissas[at])) + np.log(2.0) * exponents[at]
    return sums, log_likelihood


@kernel
def derivatives(words: Words, by_sample: bool, own: Floats, other: Floats) -> tuple[Floats, Doubles]:
    """For each own row: its gradient and minus its Hessian (tiled), and its log-likelihood.

    A sample's derivatives hold for steps that sum to zero, which are all that it can take.
    """
    return _derivatives(words, by_sample, own, other, True)


@kernel
def gradients(words: Words, by_sample: bool, own: Floats, other: Floats) -> tuple[Floats, Doubles]:
    """As `derivatives`, with no Hessian."""
    return _derivatives(words, by_sample, own, other, False)


@device
def _coded(bits: Any, row: int, lane: int, ref: Vector, both: Vector, alt: Vector, p: Vector) -> Vector:
    if bits.ndim == 3:
        return expected_code(bits, row, lane, (ref, both, alt), p)
    has_alt = load_bits(bits, (HAS_ALT, row), lane)
    return where(load_bits(bits, (HAS_REF, row), lane), where(has_alt, both, ref), where(has_alt, alt, 0))


@kernel
def call_product(words: Words, by_sample: bool, coding: Floats, design: Floats) -> Floats:
    """`coded calls @ design` for each own row, tiled.

    `coding[locus]` holds the numbers that stand for a REF, a heterozygous and an ALT call, and then the ALT
    frequency, which likelihoods need. A missing call is 0.
    """
    design_tiles, codes = to_tiles(design), to_tiles(coding)
    sums = np.zeros((words.shape[1 if by_sample else 0], design.shape[1], TILE), np.float32)
    bits = tile_room(words)
    coded = scratch(TILE)
    for other_tile in range(len(design_tiles)):
        theirs = design_tiles[other_tile]
        for tile in range(len(sums)):
            if not read_any_tile(words, by_sample, tile, other_tile, bits):
                continue
            for lane in range(0, TILE, LANES):
                if by_sample:
                    code = codes[other_tile]
                    for row in range(TILE):
                        coded[row] = _coded(
                            bits, row, lane, code[0, row], code[1, row], code[2, row], splat(code[3, row])
                        )
                else:
                    ref, both = load(codes, (tile, 0, lane)), load(codes, (tile, 1, lane))
                    alt, p = load(codes, (tile, 2, lane)), load(codes, (tile, 3, lane))
                    for row in range(TILE):
                        coded[row] = _coded(bits, row, lane, ref, both, alt, p)
                add_product(sums, tile, lane, coded, theirs, 0, len(theirs))
    return sums
