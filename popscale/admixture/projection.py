"""New people's proportions under fixed frequencies."""

import logging
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from popscale import progress, variables
from popscale.admixture.result import by_sample
from popscale.admixture.ridge import into_box, into_simplex
from popscale.admixture.sampling.linkage import inflation
from popscale.admixture.sampling.moves import contrasts
from popscale.cohort.calls import SAMPLES
from popscale.cohort.components import centred_coding, scaling
from popscale.cohort.load import Cohort, load_cohort
from popscale.engine.executor import Resources, open_executor
from popscale.errors import InputError, require_seed
from popscale.io.models import read_global_model
from popscale.io.sites import match
from popscale.kernels.likelihood import Doubles, Floats
from popscale.kernels.newton import VALUE
from popscale.paths import Location

log = logging.getLogger(__name__)

# Newton's error is about the square of its last step.
_LAST_STEP, _ESCAPING, _MOST_ITERATIONS = 2e-3, 1.3, 50
# LD is the same for everyone, so it is measured on so many samples.
_LINKAGE_SAMPLES = 512


class Projection(NamedTuple):
    q: Doubles
    errors: Doubles


def _least_squares(cohort: Cohort, f: Floats) -> Floats:
    basis, weights = contrasts(f.shape[1]), scaling(cohort)[:, None]
    design = (f @ basis) * weights
    seen = (
        cohort.calls.product(SAMPLES, centred_coding(cohort), design) / 2 + (cohort.frequency - f.mean(axis=1)) @ design
    )
    return into_simplex(1 / f.shape[1] + seen @ np.linalg.pinv(design.T @ f @ basis) @ basis.T)


def project_cohort(cohort: Cohort, f: Floats, seed: int) -> Projection:
    """The standard errors come from the likelihood's curvature, widened for LD, and take the frequencies as exact."""
    k, f = f.shape[1], into_box(f)
    q = _least_squares(cohort, f) if k > 1 else np.ones((cohort.calls.samples, 1), np.float32)
    view, moving, errors = cohort.calls, cohort.called.copy(), np.zeros(q.shape)
    with progress.step("Projecting", "iterations") as advance:
        for _ in range(_MOST_ITERATIONS * (k > 1)):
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
    some = cohort.called & (cohort.called.cumsum() <= _LINKAGE_SAMPLES)
    widening = inflation(cohort.of_samples(some, tally=False), q, f, np.random.default_rng(seed))
    q64 = q / q.sum(axis=1, keepdims=True, dtype=float)
    return Projection(by_sample(cohort, q64), by_sample(cohort, (errors * np.sqrt(widening)).clip(max=0.5)))


def _frequencies(ds: xr.Dataset, model: xr.Dataset) -> dict[str, Doubles]:
    """For each locus of the input, the model's frequencies of its ALT, or NaN."""
    found = {}
    if "call_genotype" in ds and "variant_ancestry_frequency" in model:
        known = model.isel(variants=np.isfinite(model.variant_ancestry_frequency.values[:, 0]))
        rows, swapped = match(ds, known, "the model")
        f = np.where(rows[:, None] >= 0, known.variant_ancestry_frequency.values[rows], np.nan)
        found["variant"] = np.where(swapped[:, None], 1 - f, f)
    if "cnv_id" in ds and "cnv_ancestry_frequency" in model:
        table = pd.DataFrame(model.cnv_ancestry_frequency.values, model.cnv_id.values)
        found["cnv"] = table[~table.index.duplicated(keep=False)].reindex(ds.cnv_id.values).to_numpy()
        log.info(
            "Matched %d of %d CNVs with the model, by name", np.isfinite(found["cnv"][:, 0]).sum(), ds.sizes["cnvs"]
        )
    if not any(np.isfinite(f).any() for f in found.values()):
        raise InputError("The model has no frequency for any SNP or CNV of the input. Give a model of the same loci.")
    return found


def project(
    ds: xr.Dataset,
    *,
    model: xr.Dataset | Location,
    k: int | None = None,
    bim: Location | None = None,
    seed: int = 0,
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset:
    """Estimate new people's proportions, with standard errors in `sample_ancestry_sd`, from a model's frequencies.

    Parameters
    ----------
    model
        A result of `fit` or `posterior`, its folder, or an ADMIXTURE `.P` file.
    k
        Which of a folder's results to use. By default its recommended or largest K.
    bim
        The variants of a `.P` file. By default `NAME.bim` beside `NAME.K.P`.
    """
    variables.require(ds, "sample_id")
    fitted = read_global_model(model, k, bim)
    frequencies, count = _frequencies(ds, fitted), fitted.sizes["ancestries"]
    wanted = {kind: np.isfinite(f[:, 0]) for kind, f in frequencies.items()}
    # The model's contigs are its own choice, and are read with the ploidy that it gave them.
    rules = {
        "include": "all",
        **{name: fitted.attrs.get("settings", {}).get(name, ()) for name in ("autosomes", "sex_linked")},
    }
    reserved = (ds.sizes["samples"] + sum(map(len, wanted.values()))) * (400 + 100 * count)
    with open_executor(Resources(threads, memory, work_dir), reserved) as executor:
        cohort = load_cohort(ds, executor, wanted, **rules)
        f = np.vstack([frequencies[kind][used] for kind, used in cohort.used.items() if used.any()]).astype(np.float32)
        q, errors = project_cohort(cohort, f, require_seed(seed))
    found = variables.dataset(
        ancestry_id=fitted.ancestry_id.values,
        sample_ancestry=q,
        sample_ancestry_sd=errors,
        **{f"{kind}_used": used for kind, used in cohort.used.items()},
    )
    return variables.carried_over(ds, merge, "project", {"seed": seed, "model": fitted.attrs.get("inputs", [])}).assign(
        found
    )
