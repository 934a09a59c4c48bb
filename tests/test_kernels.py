import os
import platform
import subprocess
import sys

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st

from popscale.kernels.calls import pack_calls
from popscale.kernels.draws import draw_calls
from popscale.kernels.likelihood import call_product, derivatives, from_tiles
from popscale.kernels.newton import BOUND, OVERSHOOT, STIFFNESS, VALUE, newton_step
from popscale.kernels.ridge import bound_cost, steps_as_tiles

seeds, sizes = st.integers(0, 2**32), st.integers(1, 150)


def problem(seed, loci, samples, k, lowest=0.02):
    rng = np.random.default_rng(seed)
    q = rng.dirichlet(np.ones(k), samples).astype(np.float32)
    f = rng.uniform(lowest, 1 - lowest, (loci, k)).astype(np.float32)
    alt = rng.binomial(2, np.minimum(f @ q.T, 1))
    called = rng.random((loci, samples)) > 0.1
    return q, f, (2 - alt) * called, alt * called


def unpacked(sums, rows, k):
    flat, hessian = from_tiles(sums, rows).astype(float), np.zeros((rows, k, k))
    lower = np.tril_indices(k)
    hessian[:, lower[0], lower[1]] = hessian[:, lower[1], lower[0]] = flat[:, k:]
    return flat[:, :k], hessian


@given(seeds, sizes, sizes, st.sampled_from([1, 2, 3, 4, 6, 7, 13, 64]), st.booleans())
def test_derivatives_match_float64(seed, loci, samples, k, by_sample):
    q, f, ref, alt = problem(seed, loci, samples, k)
    own, other, counts = (q, f, (ref.T, alt.T)) if by_sample else (f, q, (ref, alt))
    sums, log_likelihood = derivatives(plain.pack(ref, alt), by_sample, own, other)
    gradient, hessian = unpacked(sums, len(own), k)
    expected = plain.derivatives(*counts, own.astype(float), other.astype(float))
    steps = np.eye(k) - by_sample / k
    np.testing.assert_allclose(gradient @ steps, expected[0] @ steps, rtol=1e-4, atol=2e-3)
    np.testing.assert_allclose(steps @ hessian @ steps, steps @ expected[1] @ steps, rtol=1e-4, atol=2e-3)
    np.testing.assert_allclose(log_likelihood, expected[2], rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("frequency", [np.float32(BOUND), np.float32(1 - BOUND)])
def test_the_least_likely_calls_keep_their_precision(frequency):
    q, _, _, _ = problem(0, 1, 1024, 3)
    f, alt = np.full((64, 3), frequency), np.full((64, 1024), 2 * (frequency < 0.5))
    _, log_likelihood = derivatives(plain.pack(2 - alt, alt), False, f, q)
    np.testing.assert_allclose(log_likelihood, 2048 * np.log(min(float(frequency), 1 - float(frequency))), rtol=1e-7)


@given(seeds, sizes, sizes, st.integers(1, 12), st.booleans())
def test_call_product_matches_float64(seed, loci, samples, columns, by_sample):
    _, _, ref, alt = problem(seed, loci, samples, 2)
    rng = np.random.default_rng(seed)
    coding = rng.standard_normal((loci, 3), np.float32)
    design = rng.standard_normal((loci if by_sample else samples, columns), np.float32)
    coded = np.take_along_axis(coding.astype(float), alt, axis=1) * (ref + alt > 0)
    expected = (coded.T if by_sample else coded) @ design
    found = from_tiles(call_product(plain.pack(ref, alt), by_sample, coding, design), len(expected))
    np.testing.assert_allclose(found, expected, atol=1e-4)


@given(seeds, st.integers(2, 4), st.booleans())
def test_newton_step_solves_each_bounded_quadratic(seed, k, simplex):
    q, f, ref, alt = problem(seed, 40, 12, k) if simplex else problem(seed, 12, 40, k)
    own, other = (q, f) if simplex else (f, q)
    sums, _ = derivatives(plain.pack(ref, alt), simplex, own, other)
    steps, gains = newton_step(sums, own, simplex)
    for row, (gradient, hessian) in enumerate(zip(*unpacked(sums, len(own), k), strict=True)):
        down, up = (
            np.where((np.diag(hessian) * room**2 > 0.5) & (room > 5 * BOUND), 0.8 * room, room - BOUND)
            for room in (own[row].astype(float), 1 - own[row].astype(float))
        )
        gain, step = plain.best_step(gradient, hessian, -down, np.full(k, np.inf) if simplex else up, simplex)
        np.testing.assert_allclose(steps[row, VALUE] - own[row], step, atol=2e-3)
        assert gains[row] == pytest.approx(gain, rel=2e-3, abs=1e-3)


def test_overshoot_is_where_a_lone_bound_holds_a_value_back():
    hessian, gradient = np.array([[2.0, 1.0], [1.0, 2.0]]), np.array([-1.0, 0.1])
    start = np.array([[BOUND, 0.3]], np.float32)
    sums = np.repeat(np.append(gradient, hessian[np.tril_indices(2)]).astype(np.float32)[None, :, None], 64, axis=2)
    steps, _ = newton_step(sums, start, False)
    assert steps[0, OVERSHOOT] == pytest.approx([np.linalg.solve(hessian, gradient)[0], 0], abs=1e-4)
    assert steps[0, STIFFNESS, 0] == pytest.approx(1 / np.linalg.inv(hessian)[0, 0], rel=1e-3)


@given(seeds, sizes, st.integers(1, 6), st.booleans())
def test_bound_cost_matches_float64(seed, rows, k, simplex):
    rng = np.random.default_rng(seed)
    wanted, stiffness = rng.normal(0.5, 0.5, (rows, k)), rng.random((rows, k))
    ceiling = np.inf if simplex else 1 - BOUND
    value = wanted.clip(BOUND, ceiling)
    change = rng.normal(0, 0.1, (k, k))
    change -= change.mean(axis=int(simplex), keepdims=True)
    excess = wanted + value @ change - (wanted + value @ change).clip(BOUND, ceiling)
    moved, active = value + value @ change, stiffness * (excess != 0)
    expected = (
        [(stiffness * (excess**2 - (wanted - value) ** 2)).sum() / 2],
        (active * excess).T @ moved,
        np.einsum("ia,ib,ic->abc", active, moved, moved)[:, *np.tril_indices(k)],
    )
    tiles = steps_as_tiles(np.stack([value, wanted - value, stiffness], axis=1, dtype=np.float32))
    found = bound_cost(tiles, change.astype(np.float32), simplex, True).sum(axis=1)
    np.testing.assert_allclose(found, np.concatenate(expected, axis=None), rtol=1e-4, atol=1e-4)


@given(seeds, sizes, st.integers(0, 63))
def test_pack_calls_sorts_calls_by_their_trials(seed, samples, first_bit):
    calls = np.random.default_rng(seed).integers(-2, 3, (64, samples, 2), np.int8)
    ref, alt = (np.pad(count, ((0, 0), (first_bit, 0))) for count in plain.allele_counts(calls))
    for trials, words in zip((2, 1), pack_calls(calls.reshape(64, -1), first_bit), strict=True):
        kept = ref + alt == trials
        np.testing.assert_array_equal(words, plain.pack(ref * kept, alt * kept)[0].transpose(2, 0, 1))


def test_drawn_calls_follow_the_model():
    rng = np.random.default_rng(0)
    f, q = rng.random((30, 2), np.float32), np.tile(np.float32([[0.25], [0.75]]), 20_000)
    calls = draw_calls(f, rng.integers(2**64, size=30, dtype=np.uint64), q, 0.1)
    h, counts = f @ q[:, 0], calls.sum(axis=2)
    for count, share in ((-2, 0.1), (0, 0.9 * (1 - h) ** 2), (1, 0.9 * 2 * h * (1 - h)), (2, 0.9 * h**2)):
        np.testing.assert_allclose((counts == count).mean(axis=1), share, atol=0.015)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86-64 CPUs")
@pytest.mark.parametrize(("cpu", "features", "lanes"), [("x86-64", "", 8), ("haswell", "+avx,+avx2,+fma", 16)])
def test_narrower_cpus_give_the_same_fit(cpu, features, lanes, fileset, tmp_path):
    import popscale

    script = f"""
import numpy, popscale, popscale.kernels.simd
assert popscale.kernels.simd.LANES == {lanes}
numpy.save({str(tmp_path / "q.npy")!r}, popscale.fit(popscale.read({str(fileset)!r}), k=3).sample_ancestry)
"""
    env = os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    subprocess.run([sys.executable, "-c", script], env=env, check=True)
    expected = popscale.fit(popscale.read(fileset), k=3).sample_ancestry
    np.testing.assert_allclose(np.load(tmp_path / "q.npy"), expected, atol=2e-3)
