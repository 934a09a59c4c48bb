"""The posterior's summaries, as a dataset."""

import logging
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.special import betaincinv

from popscale import variables
from popscale.admixture.bayes.means import Means
from popscale.admixture.result import by_locus, by_sample, frequencies
from popscale.admixture.sampling.diagnostics import diagnose, rhat_of_moments
from popscale.admixture.sampling.schedule import Sampling
from popscale.admixture.sampling.verdict import align
from popscale.cohort.load import Cohort
from popscale.defaults import RHAT_LIMIT
from popscale.kernels.likelihood import Doubles, Floats

log = logging.getLogger(__name__)

_ENDS = {"lower": 0.025, "upper": 0.975}
_FEWEST_PEOPLE = 4


def _mean_and_sd(sums: Doubles, length: int) -> tuple[Doubles, Doubles]:
    """From `[chains, half, power, rows, K]`."""
    mean, square = sums.sum(axis=(0, 1)) / (len(sums) * length)
    return mean, np.sqrt((square - mean**2).clip(0))


def _spreads(
    draws: Floats, mean: Doubles, sd: Doubles, fit_sd: Doubles, called: NDArray[np.bool_]
) -> dict[str, Doubles]:
    """Q's, with the doubt about the priors added, which no draw under them can show.

    That about the prior on Q is what `fit`'s errors have beyond the draws'. The prior on F weighs about as much as one
    person of each ancestry. Where it does not suit the real frequencies, it shifts all admixed people alike, and more
    loci do not help. Only small cohorts notice.
    """
    of_frequencies = 4 * mean * (1 - mean) / np.maximum(mean[called].sum(axis=0), _FEWEST_PEOPLE)
    doubt = np.sqrt(of_frequencies**2 + (fit_sd**2 - sd**2).clip(0))
    # A proportion that is nearly always 0 has a mean above its upper point, which no plot could show.
    lower, upper = np.quantile(draws, list(_ENDS.values()), axis=(0, 1))
    below, above = (np.hypot(gap.clip(0), 1.96 * doubt) for gap in (mean - lower, upper - mean))
    return {
        "sd": np.hypot(sd, doubt).clip(max=0.5),
        "lower": (mean - below).clip(0),
        "upper": (mean + above).clip(max=1),
    }


def _frequency_estimates(cohort: Cohort, sums: Doubles, length: int, covariance: Doubles) -> xr.Dataset:
    """Draws of every frequency would not fit in memory, so the intervals are those of a Beta with the same moments."""
    mean, sd = _mean_and_sd(sums, length)
    size = (mean * (1 - mean) / np.maximum(sd**2, 1e-16) - 1).clip(1e-3)
    spreads = {name: betaincinv(mean * size, (1 - mean) * size, level) for name, level in _ENDS.items()}
    halves = np.array([-(-length // 2), length // 2])[:, None, None, None]
    means, squares = (sums / halves).reshape(-1, *sums.shape[2:]).swapaxes(0, 1)
    spreads |= {"sd": sd, "rhat": rhat_of_moments(means, (squares - means**2) * length / (length - 2), length / 2)}
    arrays: dict[str, NDArray[Any]] = {}
    for name, values in spreads.items():
        arrays |= by_locus(cohort, "{}_ancestry_frequency_" + name, values)
    return frequencies(cohort, mean, covariance).assign(variables.dataset(**arrays))


def _report(result: xr.Dataset, sweeps: int, worst: float) -> None:
    k, used = result.sizes["ancestries"], result.chain_used.values
    if result.converged:
        log.info("K=%d: the chains converged in %d sweeps (R-hat %.3f)", k, sweeps, worst)
    if not used.all():
        log.warning(
            "K=%d: the chains sit in different modes. The estimates describe only the mode with the highest "
            "likelihood (%d of %d chains), and the intervals leave out the doubt between modes. Try a smaller K",
            *(k, used.sum(), len(used)),
        )
    if worst >= RHAT_LIMIT:
        log.warning(
            "K=%d did not converge in %d sweeps (R-hat %.2f). Do not rely on its estimates or intervals. "
            "Raise --max-sweeps or --thin, or lower K",
            *(k, sweeps, worst),
        )


def summarise(cohort: Cohort, state: Sampling, start: Means, widening: float) -> xr.Dataset:
    """Ancestries come in the order of the means that the best chain started from. `widening` is for LD."""
    fit_sd = start.q_sd * np.sqrt(widening / start.linkage_inflation)
    alignment = align(state.chains, state.draws, state.length, cohort.called, start.q[cohort.called])
    used = alignment.used
    q = alignment.apply(state.draws.q)
    concentration = alignment.apply(state.draws.concentration)
    kept = q if used.all() else q[used]
    mean, sd = _mean_and_sd(alignment.apply([chain.q_sums for chain in state.chains])[used], state.length)
    spreads = dict(zip(("rhat", "ess"), diagnose(kept), strict=True)) | _spreads(kept, mean, sd, fit_sd, cohort.called)
    rhat, ess = diagnose(concentration[used])
    worst = max(np.quantile(spreads["rhat"][cohort.called], 0.99), rhat.max())

    q[:, :, ~cohort.called] = np.nan
    draws = {"draw_sample_ancestry": q, "draw_ancestry_concentration": concentration}
    if state.draws.f.size:
        draws |= by_locus(cohort, "draw_{}_ancestry_frequency", alignment.apply(state.draws.f))
    result = variables.dataset(
        sample_ancestry=by_sample(cohort, mean),
        **{f"sample_ancestry_{name}": by_sample(cohort, values) for name, values in spreads.items()},
        ancestry_concentration=concentration[used].mean(axis=(0, 1)),
        ancestry_concentration_rhat=rhat,
        ancestry_concentration_ess=ess,
        converged=bool(used.all() and worst < RHAT_LIMIT),
        burn_in=state.first,
        thinning=state.thin,
        chain_used=used,
        draw_log_likelihood=state.draws.log_likelihood,
        **draws,
    )
    _report(result, state.sweeps, worst)
    f_sums = alignment.apply([chain.f_sums for chain in state.chains])[used]
    return result.assign(_frequency_estimates(cohort, f_sums, state.length, start.f_covariance))
