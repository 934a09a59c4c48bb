"""People's proportions under frequencies that they had no part in."""

from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import progress
from popscale.admixture.bayes.people import Quadratics, proportion_posteriors, unconstrained
from popscale.admixture.linkage import inflation
from popscale.admixture.model import Frame, ProportionPrior, contrasts
from popscale.admixture.passes import residual_sums, sample_derivatives
from popscale.admixture.result import by_sample
from popscale.admixture.ridge import into_box, into_simplex
from popscale.cohort.calls import SAMPLES
from popscale.cohort.components import centred_coding, scaling
from popscale.cohort.load import Cohort
from popscale.engine.executor import Executor
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.newton import VALUE

# Newton's error is about the square of its last step.
_LAST_STEP, _ESCAPING, _MOST_ITERATIONS = 2e-3, 1.3, 50
# A least-squares quadratic holds for steps this long, since its weights hardly change.
_LAST_WEIGHTED_STEP = 0.05
# New people may be unlike the model's, so this share of the prior is a Dirichlet that allows any mixture.
_STRANGERS, _STRANGERS_CONCENTRATION = 0.3, 0.4
# A misfit of 1 is a sample with no heterozygotes.
_HOMOZYGOUS = 0.8


class Fitted(NamedTuple):
    """What a projection needs of a model, for each row of the calls."""

    f: Floats
    #: A maximum-likelihood model has zeros for these, and no frame.
    f_sd: Floats
    frame: Frame | None
    #: None if it must be measured on the new people.
    linkage_inflation: float | None


class Projection(NamedTuple):
    q: Doubles
    errors: Doubles
    #: How far each has drifted from its mixture, with the standard error of that. NaN where the calls cannot tell.
    misfit: Doubles
    misfit_errors: Doubles
    homozygous: NDArray[np.bool_]


def frame_of(model: xr.Dataset) -> Frame | None:
    if "prior_group_share" not in model:
        return None
    weights = np.append(model.ancestry_unadmixed_share.values, model.prior_group_share.values)
    prior = ProportionPrior(weights, np.ascontiguousarray(model.prior_group_concentration.values))
    return Frame(model.prior_corner.values, prior)


def _least_squares(cohort: Cohort, f: Floats) -> Floats:
    basis, weights = contrasts(f.shape[1]), scaling(cohort)[:, None]
    design = (f @ basis) * weights
    seen = (
        cohort.calls.product(SAMPLES, centred_coding(cohort), design) / 2 + (cohort.frequency - f.mean(axis=1)) @ design
    )
    return into_simplex(1 / f.shape[1] + seen @ np.linalg.pinv(design.T @ f @ basis) @ basis.T)


def _maxima(cohort: Cohort, f: Floats, advance: progress.Advance) -> tuple[Floats, Doubles]:
    """The likeliest proportions, and the standard errors that their curvature gives."""
    q = _least_squares(cohort, f)
    view, moving, errors = cohort.calls, cohort.called.copy(), np.zeros(q.shape)
    for _ in range(_MOST_ITERATIONS):
        step, errors_now = view.newton_with_errors(q, f)
        stepped = into_simplex(step[:, VALUE])
        far = np.abs(stepped - q) > _LAST_STEP * np.sqrt(np.minimum(q, stepped).clip(0.02)).min(axis=1)[:, None]
        # Next to the pole of ln h at 0, a step only doubles a proportion, however far it has to go.
        far |= stepped > _ESCAPING * q
        q[moving], errors[moving] = stepped[moving], errors_now[moving]
        moving &= far.any(axis=1)
        advance(f"{moving.sum():,} samples left")
        if not moving.any():
            break
        view = cohort.calls.of_samples(moving)
    return q, errors


def _quadratics(cohort: Cohort, f: Floats, advance: progress.Advance) -> tuple[Floats, Quadratics]:
    """The same proportions roughly, and each likelihood near them. Neither depends on the others in the batch.

    Doubt in the frequencies shows as dispersion, and so widens the likelihood, as having no heterozygotes does.
    """
    samples, k = cohort.calls.samples, f.shape[1]
    q = np.full((samples, k), 1 / k, np.float32)
    found = Quadratics(np.zeros((samples, k + k * (k + 1) // 2), np.float32), q.copy(), np.full(samples, -1))
    view, moving = cohort.calls, cohort.called.copy()
    for _ in range(_MOST_ITERATIONS):
        sums, dispersions = sample_derivatives(view, q, f)
        found.sums[moving], found.q[moving] = (sums / dispersions[:, None])[moving], q[moving]
        q[moving] = into_simplex(unconstrained(found.of(np.flatnonzero(moving))))
        moving &= (np.abs(q - found.q) > _LAST_WEIGHTED_STEP).any(axis=1)
        advance(f"{moving.sum():,} samples left")
        if not moving.any():
            break
        view = cohort.calls.of_samples(moving)
    return q, found


def _with_strangers(frame: Frame) -> Frame:
    prior = frame.prior
    strangers = np.full(prior.concentrations.shape[1], _STRANGERS_CONCENTRATION)
    weights = np.append((1 - _STRANGERS) * prior.weights, _STRANGERS)
    return Frame(frame.corners, ProportionPrior(weights, np.vstack([prior.concentrations, strangers])))


def project_cohort(executor: Executor, cohort: Cohort, model: Fitted, seed: int) -> Projection:
    """Posterior means under the model's prior or, if it has none, the likeliest proportions."""
    f, (samples, k) = into_box(model.f), (cohort.calls.samples, model.f.shape[1])
    q, errors = np.ones((samples, 1), np.float32), np.zeros((samples, 1))
    with progress.step("Projecting", "iterations") as advance:
        if k > 1 and model.frame:
            q, people = _quadratics(cohort, f, advance)
        elif k > 1:
            q, errors = _maxima(cohort, f, advance)
    linkage = model.linkage_inflation or inflation(cohort, q, f, np.random.default_rng(seed))

    gaps, spreads = residual_sums(cohort.calls, q, f, f[:, :0]).T.astype(np.float64)
    typical_spreads = (f * (1 - f)).mean(axis=0)
    # The doubt in a person's frequencies, as a share of `h (1 - h)`: 1 / 2n under a model of n people an ancestry.
    doubt = q**2 @ (np.mean(model.f_sd**2, axis=0) / typical_spreads)
    spreads[spreads == 0] = np.nan
    misfit = gaps / spreads - doubt
    misfit_errors = np.sqrt(linkage * np.sum((f * (1 - f)) ** 2) / np.sum(f * (1 - f)) / spreads)
    homozygous = misfit > np.maximum(_HOMOZYGOUS, 3 * misfit_errors)
    misfit[homozygous] = np.nan

    means, errors = q / q.sum(axis=1, keepdims=True, dtype=float), errors * np.sqrt(linkage * (1 + homozygous))[:, None]
    if k > 1 and model.frame:
        people = people._replace(sums=people.sums / np.float32(linkage))
        means, variances, _ = proportion_posteriors(executor, people, _with_strangers(model.frame))
        errors = np.sqrt(variances)
    return Projection(
        by_sample(cohort, means), by_sample(cohort, errors.clip(max=0.5)), misfit, misfit_errors, homozygous
    )
