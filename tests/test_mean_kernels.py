"""The kernels of the posterior means, against plain float64 versions."""

from itertools import pairwise

import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, optimize

from popscale.admixture.bayes.corners import as_people
from popscale.admixture.bayes.marginal import Marginal, as_frame, as_vector
from popscale.admixture.bayes.people import Quadratics
from popscale.admixture.model import Frame, ProportionPrior
from popscale.kernels import cavity, frequencies, tilted
from popscale.kernels.likelihood import derivatives, from_tiles, symmetric
from popscale.kernels.proportions import mixture_posteriors, quadratic_forms, simplex_steps

SEEDS = st.integers(0, 2**32)


def problem(seed, loci, samples, k):
    rng = np.random.default_rng(seed)
    q = rng.dirichlet(np.ones(k), samples).astype(np.float32)
    f = rng.uniform(0.1, 0.9, (loci, k)).astype(np.float32)
    called = rng.random((loci, samples)) < 0.9
    alt = rng.binomial(2, (f @ q.T).clip(0, 1)) * called
    return rng, q, f, 2 * called - alt, alt


def centred(values):
    """A sample's derivatives hold for steps that sum to zero."""
    centring = np.eye(values.shape[-1]) - 1 / values.shape[-1]
    return values @ centring if values.ndim == 2 else centring @ values @ centring


@given(SEEDS, st.integers(1, 150), st.integers(1, 90), st.integers(2, 7), st.sampled_from([1.0, 0.5]), st.booleans())
def test_each_sample_is_left_out_of_the_frequencies(seed, loci, samples, k, weight, left_out):
    rng, q, f, ref, alt = problem(seed, loci, samples, k)
    roots = rng.normal(0, 0.02 / k**0.5, (loci, k, k)) * left_out
    covariances = roots @ roots.transpose(0, 2, 1)
    triangles = covariances[:, *np.tril_indices(k if left_out else 0)].astype(np.float32, order="C")
    sums = from_tiles(cavity.cavity_derivatives(plain.pack(ref, alt), weight, q, f, triangles), samples)

    trials, h = ref + alt, f.astype(float) @ q.T
    variances = np.einsum("ia,jab,ib->ji", q, covariances, q)
    pulls = weight * (alt - trials * h) / (h * (1 - h) - weight * trials * variances)
    others = f[:, None] - pulls[..., None] * np.einsum("jab,ib->jia", covariances, q)
    unseen = np.einsum("jia,ia->ji", others, q)
    hedged = 0.95 * unseen + 0.05 * f.mean(axis=1, keepdims=True)
    residuals, precisions = alt - trials * unseen, 1 / (hedged * (1 - hedged))
    gradients = np.einsum("ji,jia->ia", residuals * precisions, others)
    hessians = np.einsum("ji,ja,jb->iab", trials * precisions, f, f)
    np.testing.assert_allclose(centred(sums[:, :k]), centred(gradients), atol=2e-3)
    np.testing.assert_allclose(centred(symmetric(sums[:, k:-2], k)), centred(hessians), atol=2e-3)
    dispersion = weight * (residuals**2).sum(axis=0), (trials * h * (1 - h)).sum(axis=0)
    np.testing.assert_allclose(sums[:, -2:].T, dispersion, rtol=1e-3, atol=1e-4)


@given(SEEDS, st.integers(1, 150), st.integers(1, 90), st.integers(1, 6), st.integers(0, 9))
def test_residual_products_and_misfit(seed, loci, samples, k, columns):
    rng, q, f, ref, alt = problem(seed, loci, samples, k)
    design = rng.standard_normal((loci, columns), np.float32)
    sums = from_tiles(cavity.residual_products(plain.pack(ref, alt), q, f, design), samples)
    h = f.astype(float) @ q.T
    residuals = alt - (ref + alt) * h
    gaps = np.select([alt == 2, ref == 2, alt == 1], [(1 - h) ** 2, h**2, -h * (1 - h)])
    expected = np.column_stack([residuals.T @ design, gaps.sum(axis=0), (h * (1 - h) * (ref + alt) / 2).sum(axis=0)])
    np.testing.assert_allclose(sums, expected, atol=1e-3)


@pytest.mark.parametrize("k", [1, 3])
def test_frequencies_are_the_mode_on_the_logit_scale(k):
    _, q, f, ref, alt = problem(k, 70, 200, k)
    tie, weights = (30 * (np.eye(k) - 1 / k)).astype(np.float32), np.linspace(4, 9, 70, dtype=np.float32)
    for _ in range(4):
        moments = frequencies.locus_posteriors(derivatives(plain.pack(ref, alt), False, f, q)[0], f, weights, tie)
        f = moments[:, :k].copy()

    for locus in range(0, 70, 9):
        scale = frequencies.TAILS + frequencies.UNRESOLVED * (k - 1)

        def cost(x, locus=locus, scale=scale):
            h, distance = q @ x, weights[locus] * x @ tie @ x
            prior = frequencies.SHAPE * np.log(x * (1 - x)).sum()
            prior -= (frequencies.TAILS + k - 1) / 2 * np.log(scale + distance)
            return -(alt[locus] @ np.log(h) + ref[locus] @ np.log1p(-h) + prior)

        mode = optimize.minimize(cost, np.full(k, 0.5), bounds=[(1e-4, 1 - 1e-4)] * k, tol=1e-12).x
        np.testing.assert_allclose(f[locus], mode, atol=1e-3)
        eased = weights[locus] * (frequencies.TAILS + k - 1) / (scale + weights[locus] * mode @ tie @ mode)
        curvature = plain.derivatives(ref[[locus]], alt[[locus]], mode[None], q)[1][0] + eased * tie
        curvature += np.diag(frequencies.SHAPE * (mode**-2 + (1 - mode) ** -2))
        np.testing.assert_allclose(symmetric(moments[locus, k:], k), np.linalg.inv(curvature), rtol=0.02, atol=2e-6)


@pytest.mark.parametrize("alpha", [0.02, 0.5, 1.0, 7.0, 300.0])
def test_the_tilted_normals_moments(alpha):
    (table,) = tilted.moment_tables(np.array([[alpha]]))[0]
    for at in (60, 85, 100, 112, 125):
        z = np.sinh((at - 100) / 10)
        mode = (z + np.sqrt(z * z + 4 * alpha)) / 2

        def moment(of, z=z, mode=mode):
            def term(t):
                return of(t) * np.exp(alpha * (t - np.log(mode)) - ((np.exp(t) - z) ** 2 - (mode - z) ** 2) / 2)

            edges = np.log(mode) + np.array([-30 / min(alpha, 1), -30, -1, 0, 1, 12])
            return sum(integrate.quad(term, *ends, limit=200)[0] for ends in pairwise(edges))

        mass = moment(np.ones_like)
        mean, square, log = (moment(of) / mass for of in (np.exp, lambda t: np.exp(2 * t), lambda t: t))
        log_mass = np.log(mass) + alpha * np.log(mode) - (mode - z) ** 2 / 2 + min(z, 0) ** 2 / 2
        expected = log_mass, mean - max(z, 0), square - mean**2, log - np.log(mean)
        found = table[at, [tilted.LOG_MASS, tilted.MEAN, tilted.VARIANCE, tilted.MEAN_LOG]]
        np.testing.assert_allclose(found, expected, rtol=5e-3, atol=2e-3)


def quadratics(rng, q, noise):
    k = q.shape[1]
    roots = rng.standard_normal((len(q), k, 4 * k))
    hessians = roots @ roots.transpose(0, 2, 1) / (4 * k * noise**2)
    gradients = (roots @ rng.standard_normal((len(q), 4 * k, 1)))[..., 0] / np.sqrt(4 * k) / noise
    sums = np.hstack([gradients, hessians[:, *np.tril_indices(k)]], dtype=np.float32)
    return Quadratics(sums, q.astype(np.float32), np.full(len(q), -1)), gradients, hessians


@given(SEEDS, st.integers(2, 6))
def test_forms_and_steps_are_those_of_the_quadratic(seed, k):
    rng = np.random.default_rng(seed)
    people, gradients, hessians = quadratics(rng, rng.dirichlet(np.ones(k), 5), 0.05)
    points = rng.dirichlet(np.ones(k), 5)
    gaps = points - people.q
    expected = (gradients * gaps).sum(axis=1) - np.einsum("ia,iab,ib->i", gaps, hessians, gaps) / 2
    found = -np.einsum("ia,iab,ib->i", points, quadratic_forms(people.sums, people.q), points) / 2
    np.testing.assert_allclose(found, expected, atol=1e-3)
    for step, gradient, hessian in zip(simplex_steps(people.sums, k), gradients, hessians, strict=True):
        best = plain.best_step(gradient, hessian + np.eye(k), np.full(k, -9.0), np.full(k, 9.0), simplex=True)[1]
        np.testing.assert_allclose(step, best, atol=1e-5)


@pytest.mark.parametrize("alpha", [[1, 1, 1], [0.2, 0.5, 0.1], [60, 4, 0.1]])
def test_a_mixtures_posterior_matches_importance_sampling(alpha):
    rng = np.random.default_rng(1)
    people, *_ = quadratics(rng, np.array([[0.96, 0.04, 0], [0.88, 0.1, 0.02], [1, 0, 0]]), 0.04)
    forms, weights, concentrations = people.forms(), np.array([0.2, 0.1, 0.1, 0.6]), np.array([alpha], float)
    tables = tilted.moment_tables(concentrations)
    evidence, chances, squares, _ = mixture_posteriors(forms, np.tile(np.log(weights), (3, 1)), concentrations, tables)

    points = np.vstack([np.eye(3), rng.dirichlet(alpha, 400_000)])
    prior = np.append(weights[:3], np.full(400_000, weights[3] / 400_000))
    for person, form in enumerate(forms):
        posterior = prior * np.exp(-((points @ form) * points).sum(axis=1) / 2)
        assert evidence[person] == pytest.approx(np.log(posterior.sum()), abs=0.06)
        posterior /= posterior.sum()
        mean, found = posterior @ points, squares[person].sum(axis=1)
        np.testing.assert_allclose(chances[person, :3], posterior[:3], atol=0.02)
        np.testing.assert_allclose(found, mean, atol=2e-3)
        sd = np.sqrt(posterior @ points**2 - mean**2)
        np.testing.assert_allclose(np.sqrt(np.diag(squares[person]) - found**2), sd, atol=3e-3)


@pytest.mark.parametrize("held", [False, True])
def test_the_marginal_likelihoods_gradient_is_its_slope(held):
    rng = np.random.default_rng(2)
    q = np.vstack([np.eye(3).repeat(30, axis=0), rng.dirichlet(np.ones(3), 200)])
    marginal = Marginal(as_people(quadratics(rng, q, 0.04)[0]), np.eye(3), held)
    prior = ProportionPrior(np.array([0.1, 0.2, 0.1, 0.5, 0.1]), np.array([[0.7, 2, 1.5], [20, 5, 3]]))
    vector = as_vector(Frame(0.96 * np.eye(3) + 0.04 / 3, prior))
    gradient = marginal.at(as_frame(vector, 3)).gradient
    ends = [
        [marginal.at(as_frame(vector + way * step, 3)).log_posterior for way in (1, -1)] for step in 3e-3 * np.eye(17)
    ]
    np.testing.assert_allclose(np.subtract(*np.transpose(ends)) / 6e-3, gradient, rtol=0.1, atol=0.03 * gradient.std())
