"""The sampler draws from the posterior that docs/method.md states."""

import numpy as np
import plain
import pytest
from scipy import stats

from popscale.admixture.sampling import chain, moves
from popscale.cohort.load import load_cohort
from popscale.engine.executor import Resources, open_executor
from popscale.kernels import edges, langevin
from popscale.kernels.newton import BOUND


def draw_alpha_and_q(rng, count, samples, k):
    alpha = np.exp(rng.normal(edges.PRIOR_MEAN, edges.PRIOR_SD, (count, k)))
    shapes = np.broadcast_to(alpha[:, None], (count, samples, k))
    logs = np.log(rng.gamma(shapes + 1)) + np.log(rng.random(shapes.shape)) / shapes
    q = np.exp(logs - logs.max(axis=2, keepdims=True))
    return alpha, q / q.sum(axis=2, keepdims=True)


def draw_untied(rng, count, priors, k):
    shape = np.where(priors[:, langevin.COMMON, None], 1, 0.25)
    return BOUND + (1 - 2 * BOUND) * rng.beta(shape, shape, (count, len(priors), k))


def tie_density(f, tie, priors):
    distances = priors[:, langevin.WEIGHT] * np.einsum("...ja,...ab,...jb->...j", f, tie, f)
    return (1 + distances / langevin.TAILS) ** (-(langevin.TAILS + f.shape[-1] - 1) / 2)


def sample(calls, priors, k, seed, burn_in, draws, thin):
    model, rng = moves.Model(priors, 1.0), np.random.default_rng(seed)
    origin = [seed], rng.dirichlet(np.ones(k), calls.shape[1]), rng.uniform(0.3, 0.7, (len(calls), k))

    def run(passes, _):
        state, first = chain.start(model, passes, origin), 0
        for length in burn_in:
            state, _ = chain.advance(
                model, chain.Round(first, length, 1), range(first, first := first + length), 0, passes, ([seed], state)
            )
            state = chain.retune(model, length, passes, state)
        last = chain.Round(first, draws * thin, thin)
        return chain.advance(model, last, range(first, first + last.length), len(calls), passes, ([seed], state))[1]

    with open_executor(Resources(threads=1), 0) as executor:
        (kept,) = load_cohort(plain.dataset(calls), executor, autosomes="all").calls.map(run, [None])
    return [np.array(values, float) for values in zip(*kept.values(), strict=True)][:3]


def statistics(q, f, alpha):
    """None depends on the order of the ancestries."""
    h = np.einsum("dia,dja->dij", q, f)
    return np.column_stack(
        [
            *(h[:, 0, 0], h[:, 1, -1], f[:, 0].std(axis=1), f[:, -1].min(axis=1)),
            *(
                q[:, 0].max(axis=1),
                (q[:, 0] * q[:, 1]).sum(axis=1),
                np.log(alpha).mean(axis=1),
                np.log(alpha).max(axis=1),
            ),
        ]
    )


@pytest.mark.parametrize("k", [2, 3])
def test_a_tiny_posterior_matches_numerical_integration(k):
    calls = np.array([[[1, 1], [0, 0], [0, 1]], [[1, 1], [0, 0], [-1, -1]], [[1, -2], [0, -2], [0, -2]]], np.int8)
    priors = np.array([[0.02, 1], [0.04, 1], [0.05, 0]])
    rng = np.random.default_rng(0)
    count = 600_000
    alpha, q = draw_alpha_and_q(rng, count, 3, k)
    f = draw_untied(rng, count, priors, k)
    basis = moves.contrasts(k)
    ties = stats.wishart(k + 2, np.eye(k - 1) / (k * moves.PRIOR_DRIFT)).rvs(count, rng).reshape(count, k - 1, k - 1)
    (ref, alt), h = plain.allele_counts(calls), np.einsum("dia,dja->dji", q, f)
    weights = (h**alt * (1 - h) ** ref).prod(axis=(1, 2)) * tie_density(f, basis @ ties @ basis.T, priors).prod(axis=1)
    values = statistics(q, f, alpha)
    mean = np.average(values, axis=0, weights=weights)
    sd = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=weights))

    # One chain's means are off by about 0.05 SD by chance alone.
    drawn = np.vstack([statistics(*sample(calls, priors, k, seed, (20, 100), 15_000, 1)) for seed in range(5)])
    np.testing.assert_allclose((drawn.mean(axis=0) - mean) / sd, 0, atol=0.07)
    np.testing.assert_allclose(drawn.std(axis=0) / sd, 1, atol=0.06)


def test_true_values_rank_uniformly_among_the_draws(monkeypatch):
    """Simulation-based calibration, with a fixed tie so that the loci can be drawn from their prior."""
    k, samples, loci, replicates, draws = 3, 8, 30, 120, 9
    tie = 8 * (np.eye(k) - 1 / k)
    priors = np.column_stack([np.ones(loci), np.arange(loci) < loci / 2])
    for module in (moves, chain):
        monkeypatch.setattr(module, "draw_tie", lambda *_: tie)
    rng, ranks = np.random.default_rng(5), []
    for replicate in range(replicates):
        alpha, q = draw_alpha_and_q(rng, 1, samples, k)
        candidates = draw_untied(rng, 300, priors, k)
        f = candidates[(rng.random((300, loci)) < tie_density(candidates, tie, priors)).argmax(axis=0), np.arange(loci)]
        calls = (rng.random((loci, samples, 2)) < (f @ q[0].T)[..., None]).astype(np.int8)
        drawn = statistics(*sample(calls, priors, k, replicate, (20, 200), draws, 50))
        # Jitter breaks the ties among proportions of exactly 0 or 1.
        ranks.append(
            (drawn + 1e-5 * rng.random(drawn.shape) < statistics(q, f[None], alpha) + 1e-5 * rng.random(8)).sum(axis=0)
        )
    counts = np.array([np.bincount(column // 2, minlength=5) for column in np.transpose(ranks)])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 0.002
