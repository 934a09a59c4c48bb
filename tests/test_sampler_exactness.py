"""With no draws of the corners, the sampler is exact for the posterior that docs/method.md states."""

import numpy as np
import plain
import pytest
from scipy import stats

from popscale.admixture.model import PRIOR_DRIFT, ProportionPrior, contrasts
from popscale.admixture.sampling import chain, jumps, moves
from popscale.cohort.load import load_cohort
from popscale.engine.executor import Resources, open_executor
from popscale.kernels.frequencies import SHAPE, TAILS
from popscale.kernels.newton import BOUND


def prior_of(k):
    """Corners, a sparse group and a tight one."""
    return ProportionPrior(np.array([0.3 / k] * k + [0.5, 0.2]), np.array([[0.1, 0.15, 0.2][:k], [5.0] * k]))


def draw_q(rng, prior, shape):
    k = prior.concentrations.shape[1]
    parts = rng.choice(len(prior.weights), shape, p=prior.weights)
    alpha = prior.concentrations[(parts - k).clip(0)]
    logs = np.log(rng.gamma(alpha + 1)) + np.log(rng.random(alpha.shape)) / alpha
    q = np.where(parts[..., None] < k, np.eye(k)[parts % k], np.exp(logs - logs.max(axis=-1, keepdims=True)))
    return q / q.sum(axis=-1, keepdims=True)


def draw_untied(rng, shape):
    return BOUND + (1 - 2 * BOUND) * rng.beta(SHAPE, SHAPE, shape)


def tie_density(f, tie, weights):
    distances = weights * np.einsum("...ja,...ab,...jb->...j", f, tie, f)
    return (1 + distances / TAILS) ** (-(TAILS + f.shape[-1] - 1) / 2)


def sample(calls, weights, q, f, seed, burn_in, draws, thin):
    k = q.shape[1]
    model = moves.Model(weights, len(weights), 1.0, np.ones(len(q), bool))
    origin = chain.Origin(moves.Mode(prior_of(k), q, np.zeros((k, k, 0))), f)

    def run(passes, _):
        state, first = chain.start(model, passes, ([seed], origin)), 0
        for length in burn_in:
            sweeps = range(first, first + length)
            state, _ = chain.advance(model, chain.Round(first, length, 1), sweeps, 0, passes, ([seed], state))
            state, first = chain.retune(model, length, passes, state), sweeps.stop
        last = chain.Round(first, draws * thin, thin)
        return chain.advance(model, last, range(first, first + last.length), len(calls), passes, ([seed], state))[1]

    with open_executor(Resources(threads=1), 0) as executor:
        (kept,) = load_cohort(plain.dataset(calls), executor, autosomes="all").calls.map(run, [None])
    return [np.array(values, float) for values in zip(*kept.values(), strict=True)][:2]


def statistics(q, f):
    """None depends on the order of the ancestries."""
    h = np.einsum("dia,dja->dij", q, f)
    of_q = q[:, 0].max(axis=1), (q[:, 0] * q[:, 1]).sum(axis=1), (q.max(axis=2) > 0.999).mean(axis=1)
    return np.column_stack([h[:, 0, 0], h[:, 1, -1], f[:, 0].std(axis=1), f[:, -1].min(axis=1), *of_q])


@pytest.mark.parametrize("k", [2, 3])
def test_a_tiny_posterior_matches_numerical_integration(k, monkeypatch):
    # With so few calls nearly every jump would be from the prior, and the planned ones would go untested.
    monkeypatch.setattr(jumps, "_FEW_CALLS", 0.3)
    calls = np.array([[[1, 1], [0, 0], [0, 1]], [[1, 1], [0, 0], [-1, -1]], [[1, -2], [0, -2], [0, -2]]], np.int8)
    rng, count, weights = np.random.default_rng(0), 600_000, np.array([0.02, 0.04, 0.05])
    q, f, basis = draw_q(rng, prior_of(k), (count, 3)), draw_untied(rng, (count, 3, k)), contrasts(k)
    ties = stats.wishart(k + 3, np.eye(k - 1) / (k * PRIOR_DRIFT)).rvs(count, rng).reshape(count, k - 1, k - 1)
    (ref, alt), h = plain.allele_counts(calls), np.einsum("dia,dja->dji", q, f)
    posterior = (h**alt * (1 - h) ** ref).prod(axis=(1, 2)) * tie_density(f, basis @ ties @ basis.T, weights).prod(
        axis=1
    )
    values = statistics(q, f)
    mean = np.average(values, axis=0, weights=posterior)
    sd = np.sqrt(np.average((values - mean) ** 2, axis=0, weights=posterior))

    chains = (sample(calls, weights, q[seed], f[seed], seed, (20, 100), 8000, 1) for seed in range(4))
    drawn = np.vstack([statistics(*each) for each in chains])
    np.testing.assert_allclose((drawn.mean(axis=0) - mean) / sd, 0, atol=0.07)
    np.testing.assert_allclose(drawn.std(axis=0) / sd, 1, atol=0.06)


def test_true_values_rank_uniformly_among_the_draws(monkeypatch):
    """Simulation-based calibration, with a fixed tie so that the loci can be drawn from their prior."""
    k, samples, loci, replicates, draws = 3, 8, 30, 100, 9
    tie, weights = 8 * (np.eye(k) - 1 / k), np.ones(loci)
    for module in (moves, chain):
        monkeypatch.setattr(module, "draw_tie", lambda *_: tie)
    rng, ranks = np.random.default_rng(5), []
    for replicate in range(replicates):
        q, candidates = draw_q(rng, prior_of(k), (1, samples)), draw_untied(rng, (300, loci, k))
        f = candidates[
            (rng.random((300, loci)) < tie_density(candidates, tie, weights)).argmax(axis=0), np.arange(loci)
        ]
        calls = (rng.random((loci, samples, 2)) < (f @ q[0].T)[..., None]).astype(np.int8)
        start = rng.dirichlet(np.ones(k), samples), rng.uniform(0.3, 0.7, (loci, k))
        drawn = statistics(*sample(calls, weights, *start, replicate, (20, 100), draws, 30))
        # Jitter breaks the ties among proportions of exactly 0 or 1.
        truth = statistics(q, f[None]) + 1e-5 * rng.random(7)
        ranks.append((drawn + 1e-5 * rng.random(drawn.shape) < truth).sum(axis=0))
    counts = np.array([np.bincount(column // 2, minlength=5) for column in np.transpose(ranks)])
    assert stats.chisquare(counts, axis=1).pvalue.min() > 0.002
