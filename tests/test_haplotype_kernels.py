"""The kernels of local ancestry, phasing, likelihoods and quality control, against plain float64 versions."""

from itertools import product
from math import lgamma

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popscale.kernels import copying, phasing
from popscale.kernels.haplotypes import cut_windows, pack_haplotypes, unpacked
from popscale.kernels.linkage import squared_correlations
from popscale.kernels.quality import by_sample, hardy_weinberg, kinships
from popscale.kernels.simd import LANES
from popscale.kernels.tracts import ancestry_pairs

SEEDS = st.integers(0, 1000)


def windows_of(alleles, edges):
    flags = np.ones((len(alleles), alleles.shape[1] // 2), bool)
    return cut_windows(pack_haplotypes(alleles, flags, np.zeros(len(alleles), bool), 0), edges)


@given(SEEDS)
def test_windows_hold_the_alleles_and_which_are_known(seed):
    rng = np.random.default_rng(seed)
    edges = np.append(0, rng.integers(1, 33, 9).cumsum())
    alleles = rng.integers(-1, 3, (edges[-1], 6), np.int8)
    found, known = unpacked(windows_of(alleles, edges), np.diff(edges))
    np.testing.assert_array_equal(np.where(known, found, np.int8(-1)).T, alleles.clip(max=1))


@given(SEEDS)
def test_copying_evidence_is_that_of_a_forward_pass_from_each_end(seed):
    rng, edges = np.random.default_rng(seed), np.arange(0, 61, 5)
    alleles = np.where(rng.random((60, 130)) < 0.05, -1, rng.random((60, 130)) < 0.2).astype(np.int8)
    targets, donors, allowed = alleles[:, :2].copy(), alleles[:, 2:].copy(), rng.random(128) < 0.8
    weights = rng.random((12, 2, 128), np.float32)
    jumps = np.array([1, *rng.random(11), 1], np.float32)
    bits = np.packbits(allowed, bitorder="little").view(np.uint64)[None, None]
    found = copying.copying_evidence(
        windows_of(targets, edges), windows_of(donors, edges), weights, bits, np.zeros(12, np.int64), jumps
    )
    for target, a in product(range(2), range(2)):
        fits = 2.0 ** -np.minimum(7 * np.add.reduceat(donors + targets[:, [target]] == 1, edges[:-1]), 10)
        expected = np.ones(12)
        for order, into in ((range(12), jumps), (range(11, -1, -1), jumps[1:])):
            state = np.ones(128)
            for w in order:
                prior = ((1 - into[w]) * state + into[w]) * allowed
                state = prior * fits[w] / (prior * fits[w] @ weights[w, a])
                expected[w] *= prior * fits[w] @ weights[w, a] / (prior @ weights[w, a])
        np.testing.assert_allclose(found[:, a, target], expected, rtol=1e-3)


@given(SEEDS, st.integers(1, 4))
def test_the_pair_of_chains_matches_its_full_transition_matrix(seed, k):
    rng = np.random.default_rng(seed)
    evidence, share = rng.uniform(0.01, 1, (9, 2, k)), rng.dirichlet(np.ones(k))
    switches, swaps = rng.uniform(0.01, 0.4, (2, 9)).astype(np.float32)
    wide = [np.float32(each)[..., None].repeat(LANES, axis=-1) for each in (evidence, share, 1)]
    posterior, redraws, _ = ancestry_pairs(wide[0], wide[1], switches, swaps, wide[2])

    mirror = np.eye(k * k).reshape(k, k, -1).swapaxes(0, 1).reshape(k * k, -1)
    fits = (evidence[:, 0, :, None] * evidence[:, 1, None]).reshape(9, -1)

    def messages(tilt):
        forward, backward = [np.kron(share, share)], [np.ones(k * k)]
        ones = [(1 - go) * np.eye(k) + go * share * tilt for go in switches.astype(float)]
        steps = [
            np.kron(one, one) @ ((1 - swap) * np.eye(k * k) + swap * mirror) * fit
            for one, swap, fit in zip(ones, swaps, fits, strict=True)
        ]
        for early, late in zip(steps, steps[::-1], strict=True):
            forward.append(forward[-1] @ early)
            backward.append(late @ backward[-1])
        return np.array(forward[1:]) * backward[::-1][1:]

    joint = messages(1)
    np.testing.assert_allclose(posterior[..., 0], joint / joint[0].sum(), atol=1e-4)
    # The expected redraws of an ancestry are the slope of the log-likelihood in the log of their weight.
    slopes = [np.log(messages(1 + 1e-6 * tilt)[0].sum() / joint[0].sum()) / 1e-6 for tilt in np.eye(k)]
    np.testing.assert_allclose(redraws[..., 0].sum(axis=0), slopes, rtol=1e-3, atol=1e-4)


def test_redrawn_genotypes_follow_the_exact_posterior_over_pairs_of_donors():
    rng, sites, rate, error = np.random.default_rng(0), 40, 3.0, 2.0**-5
    alleles = rng.integers(2, size=(sites, 8), dtype=np.int8)
    cm = np.sort(rng.random(sites))
    likelihoods = np.float32(rng.dirichlet(np.ones(3), (4, sites)))
    codes = np.full((4, sites), phasing.UNCERTAIN, np.uint8)
    start = windows_of(alleles, np.array([0, 32, sites]))[:, 0].copy()
    sums = np.zeros((4, sites, 3), np.float32)
    for key in range(4000):
        phasing.redraw_haplotypes(
            start.copy(), *phasing.prefix_orders(start), codes, likelihoods, cm, rate, error, np.uint64(key), sums
        )

    p = np.where(alleles[:, 2:], 1 - error, error)
    one, two = p[:, :, None], p[:, None]
    terms = (
        np.stack([(1 - one) * (1 - two), one * (1 - two) + two * (1 - one), one * two], axis=3).reshape(sites, 36, 3)
        * likelihoods[0, :, None]
    )
    jumps = rate * np.diff(cm) / (1 + rate * np.diff(cm))
    moves = [np.kron(*[(1 - jump) * np.eye(6) + jump / 6] * 2) for jump in jumps]
    ahead, behind = [np.ones(36)], [np.ones(36)]
    for site, move in enumerate(moves):
        behind.append(behind[-1] * terms[site].sum(axis=1) @ move)
        ahead.append(moves[-1 - site] @ (ahead[-1] * terms[-1 - site].sum(axis=1)))
    expected = np.einsum("sp,spg,sp->sg", behind, terms, ahead[::-1])
    np.testing.assert_allclose(sums[0] / 4000, expected / expected.sum(axis=1, keepdims=True), atol=0.025)


@given(st.tuples(*[st.integers(0, 300)] * 3))
def test_hardy_weinberg_sums_the_exact_distribution(counts):
    rare, people = 2 * min(counts[0], counts[2]) + counts[1], sum(counts)
    possible = np.arange(rare % 2, rare + 1, 2)
    logs = np.array(
        [
            each * np.log(2) - lgamma(each + 1) - lgamma((rare - each) / 2 + 1) - lgamma(people - (rare + each) / 2 + 1)
            for each in possible
        ]
    )
    chances, seen = np.exp(logs - np.logaddexp.reduce(logs)), possible == counts[1]
    expected = chances[chances <= chances[seen] * (1 + 1e-9)].sum(), chances[possible >= counts[1]].sum()
    np.testing.assert_allclose(
        [hardy_weinberg(np.array([counts]), excess)[0] for excess in (False, True)], expected, rtol=1e-6
    )


@given(SEEDS)
def test_correlation_and_kinship_skip_missing_calls(seed):
    rng = np.random.default_rng(seed)
    calls = np.where(rng.random((100, 90, 1)) < 0.1, -1, rng.integers(2, size=(100, 90, 2)))
    words = plain.pack(*plain.allele_counts(calls))
    g = np.where(calls[..., 0] < 0, np.nan, calls.sum(axis=2))
    lines = words.transpose(0, 3, 2, 1).reshape(128, 2, -1)[:100].copy()
    (r2,) = squared_correlations(lines, np.array([0]), np.arange(100), np.array([1]), np.array([2]))
    assert r2 == pytest.approx(np.corrcoef(g[:2, np.isfinite(g[0] + g[1])])[0, 1] ** 2, abs=1e-6)
    one, two = g[np.isfinite(g[:, 3] + g[:, 70])][:, [3, 70]].T
    expected = 0.5 - ((one - two) ** 2).sum() / (4 * min((one == 1).sum(), (two == 1).sum()))
    assert kinships(by_sample(lines), np.array([70]), np.array([3]), 1, np.zeros(128, np.float32))[
        0, 0
    ] == pytest.approx(expected, abs=1e-6)
