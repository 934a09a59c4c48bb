"""New people on a saved model."""

import logging

import numpy as np
import pandas as pd
import xarray as xr

from popscale import variables
from popscale.admixture.doubts import naming
from popscale.admixture.projection import Fitted, Projection, frame_of, project_cohort
from popscale.cohort.inbreeding import HOMOZYGOUS_NOTE
from popscale.cohort.load import load_cohort
from popscale.defaults import MEAN, ML
from popscale.engine.executor import Resources, open_executor
from popscale.errors import InputError, require_seed, some
from popscale.io.gvcf import with_reference_calls
from popscale.io.models import read_global_model, store_of
from popscale.io.sites import match
from popscale.io.sources import with_sources
from popscale.kernels.likelihood import Doubles
from popscale.paths import Location

log = logging.getLogger(__name__)

# People differ from their ancestries if their misfit is past this by so many standard errors. Neighbouring human
# populations are nearer than that. Frequencies that have no errors may be noisy enough to add the last.
_LEAST_MISFIT, _STANDARD_ERRORS, _ML_NOISE = 0.01, 4.0, 0.02
# With this share of the model's loci, LD is as the model found it.
_MOST_LOCI = 0.9


def _with_errors(model: xr.Dataset, name: str) -> Doubles:
    """Frequencies, and beside them their SDs or zeros."""
    f = model[name].values
    return np.hstack([f, model[f"{name}_sd"].values if f"{name}_sd" in model else np.zeros_like(f)])


def _frequencies(ds: xr.Dataset, model: xr.Dataset) -> dict[str, Doubles]:
    """For each locus of the input, the model's frequencies of its ALT and then their SDs, or NaN."""
    found, k = {}, model.sizes["ancestries"]
    if "call_genotype" in ds and "variant_ancestry_frequency" in model:
        known = model.isel(variants=np.isfinite(model.variant_ancestry_frequency.values[:, 0]))
        rows, swapped = match(ds, known, "the model")
        f = np.where(rows[:, None] >= 0, _with_errors(known, "variant_ancestry_frequency")[rows], np.nan)
        f[swapped, :k] = 1 - f[swapped, :k]
        found["variant"] = f
    if "cnv_id" in ds and "cnv_ancestry_frequency" in model:
        table = pd.DataFrame(_with_errors(model, "cnv_ancestry_frequency"), model.cnv_id.values)
        found["cnv"] = table[~table.index.duplicated(keep=False)].reindex(ds.cnv_id.values).to_numpy()
        log.info(
            "Matched %d of %d CNVs with the model, by name", np.isfinite(found["cnv"][:, 0]).sum(), ds.sizes["cnvs"]
        )
    if not any(np.isfinite(f).any() for f in found.values()):
        raise InputError("The model has no frequency for any SNP or CNV of the input. Give a model of the same loci.")
    return found


def _for_rows(model: xr.Dataset, rows: Doubles) -> Fitted:
    f, f_sd = np.hsplit(rows.astype(np.float32), 2)
    names = [name for kind in ("variant", "cnv") if (name := f"{kind}_ancestry_frequency") in model]
    loci = sum(np.isfinite(model[name].values[:, 0]).sum() for name in names)
    same_loci = "linkage_inflation" in model and len(f) >= _MOST_LOCI * loci
    return Fitted(f, f_sd, frame_of(model), float(model.linkage_inflation) if same_loci else None)


def _unsuited(ds: xr.Dataset, found: Projection, allowed: float) -> list[str]:
    """A warning for those whom no mixture explains: each alone, or together with their label or main ancestry."""
    groups = ds.sample_label.values if "sample_label" in ds else np.nan_to_num(found.q).argmax(axis=1)
    told = np.isfinite(found.misfit)
    precision = np.where(told, found.misfit_errors, np.inf) ** -2.0
    weighted = pd.DataFrame({"excess": np.nan_to_num(found.misfit - allowed) * precision, "precision": precision})
    unsuited = np.zeros(len(told), bool)
    for sums in (weighted, weighted.groupby(groups).transform("sum")):
        unsuited |= told & (sums.excess > _STANDARD_ERRORS * np.sqrt(sums.precision)).to_numpy()
    if not unsuited.any():
        return []
    return [
        f"The model does not suit {unsuited.sum():,} of the samples ({naming(ds, np.flatnonzero(unsuited))}). They "
        f"differ from any mixture of its ancestries as by an Fst of {found.misfit[unsuited].mean():.3f}, through "
        "ancestry that it lacks, inbreeding or genotyping error. Their proportions are only the nearest mixture"
    ]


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

    They are posterior means under the model's prior or, if it is a maximum-likelihood one, the likeliest proportions.
    `sample_misfit` tells how far each person lies from any mixture of the model's ancestries.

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
    ds = with_reference_calls(ds, fitted, "the model")
    ds = with_sources(ds, None if isinstance(model, xr.Dataset) else store_of(model), bim)
    frequencies, count = _frequencies(ds, fitted), fitted.sizes["ancestries"]
    wanted = {kind: np.isfinite(f[:, 0]) for kind, f in frequencies.items()}
    expected = frequencies["variant"][:, :count].mean(axis=1) if "variant" in frequencies else None
    # The model's contigs are its own choice, and are read with the ploidy that it gave them.
    rules = {
        "include": "all",
        **{name: fitted.attrs.get("settings", {}).get(name, ()) for name in ("autosomes", "sex_linked")},
    }
    reserved = (ds.sizes["samples"] + sum(map(len, wanted.values()))) * (400 + 100 * count) + ds.sizes[
        "samples"
    ] * 8 * count**2
    with open_executor(Resources(threads, memory, work_dir), reserved) as executor:
        cohort = load_cohort(ds, executor, wanted, expected, **rules)
        rows = np.vstack([frequencies[kind][used] for kind, used in cohort.used.items() if used.any()])
        found = project_cohort(executor, cohort, _for_rows(fitted, rows), require_seed(seed))
    if found.homozygous.any():
        log.info(HOMOZYGOUS_NOTE, f"{found.homozygous.sum():,}", some(ds.sample_id.values[found.homozygous], 10))
    warnings = _unsuited(ds, found, allowed=_LEAST_MISFIT + ("variant_ancestry_frequency_sd" not in fitted) * _ML_NOISE)
    for warning in warnings:
        log.warning("%s", warning)
    result = variables.dataset(
        ancestry_id=fitted.ancestry_id.values,
        sample_ancestry=found.q,
        sample_ancestry_sd=found.errors,
        sample_misfit=found.misfit,
        sample_homozygous=found.homozygous,
        **{f"{kind}_used": used for kind, used in cohort.used.items()},
    )
    settings = {"seed": seed, "model": fitted.attrs.get("inputs", []), "estimate": MEAN if frame_of(fitted) else ML}
    return variables.carried_over(ds, merge, "project", settings).assign(result).assign_attrs(warnings=warnings)
