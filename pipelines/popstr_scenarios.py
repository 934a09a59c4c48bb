"""The eight simulation scenarios of the POPSTR paper, at HapMap 3's frequencies."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from scipy.stats import chi2

import popscale
from popscale import variables

Doubles = NDArray[np.float64]

PEOPLE, SNPS, CNVS = 1000, 2500, 792
POPULATIONS = (("YRI",), ("CEU",), ("CHB", "JPT"), ("MEX",))
#: Each is an even mixture of the Dirichlet distributions listed.
SCENARIOS = [
    mixture
    for k in (3, 4)
    for mixture in ([(0.05,) * k, (1.0,) * k], [(1.0,) * k], [(0.4,) * k], [(0.4, 0.05, 0.4, 0.05)[:k]])
]


class Frequencies(NamedTuple):
    snps: Doubles
    cnvs: Doubles


def hapmap(data: Path, cohort: str) -> xr.Dataset:
    bed = next((data / cohort).glob("*.bed"))
    return popscale.read(bed, cnv=data / "hapmap3-cnv/hm3_cnv_submission.txt", labels=data / cohort / "labels.tsv")


def dosages(ds: xr.Dataset) -> tuple[Doubles, Doubles]:
    """ALT counts, and whether each copy number is abnormal. NaN where missing."""
    calls, copies = ds.call_genotype.values, ds.cnv_copy_number.values
    return np.where(calls[..., 0] < 0, np.nan, calls.sum(axis=2)), np.where(copies < 0, np.nan, copies != 2)


def filtered(ds: xr.Dataset, snps: int | None, least_frequency: float) -> xr.Dataset:
    """The paper's filters: autosomes, missingness, frequency and pooled Hardy-Weinberg; then a sample of the rest."""
    g, present = dosages(ds)
    p, called = np.nanmean(g, axis=1) / 2, (~np.isnan(g)).sum(axis=1)
    excess = (g == 1).sum(axis=1) / np.maximum(2 * p * (1 - p) * called, 1e-9) - 1
    good = (np.minimum(p, 1 - p) >= least_frequency) & (called >= 0.95 * g.shape[1])
    good &= (chi2.sf(called * excess**2, 1) >= 1e-3) & (ds.contig_id.values.astype(int)[ds.variant_contig] <= 22)
    varied = (np.nanstd(present, axis=1) > 0) & (np.isnan(present).mean(axis=1) <= 0.05)
    rng = np.random.default_rng(0)
    return ds.isel(
        variants=np.sort(rng.permutation(np.flatnonzero(good))[:snps]),
        cnvs=np.sort(rng.permutation(np.flatnonzero(varied))[:CNVS]),
    )


def five_populations(data: Path) -> xr.Dataset:
    ds = hapmap(data, "hapmap3-957")
    return filtered(ds.isel(samples=np.isin(ds.sample_label, sum(POPULATIONS, ()))).compute(), SNPS, 0.1)


def hapmap_frequencies(data: Path) -> Frequencies:
    ds = five_populations(data)
    groups = [np.isin(ds.sample_label, names) for names in POPULATIONS]
    snps, cnvs = (np.column_stack([np.nanmean(x[:, group], axis=1) for group in groups]) for x in dosages(ds))
    return Frequencies(snps / 2, cnvs)


def draw_proportions(mixture: list[tuple[float, ...]], count: int, rng: np.random.Generator) -> Doubles:
    return np.vstack([rng.dirichlet(alpha, count // len(mixture)) for alpha in mixture])


def simulate(frequencies: Frequencies, mixture: list[tuple[float, ...]], seed: int) -> xr.Dataset:
    rng = np.random.default_rng(seed)
    q = draw_proportions(mixture, PEOPLE, rng)
    f, c = (part[:, : q.shape[1]] for part in frequencies)
    return variables.dataset(
        sample_id=np.array([f"person{index}" for index in range(PEOPLE)], object),
        contig_id=np.array(["1"], object),
        variant_contig=np.zeros(len(f), np.int32),
        variant_position=np.arange(1, len(f) + 1) * 100_000,
        variant_allele=np.tile(np.array(["A", "G"], object), (len(f), 1)),
        call_genotype=(rng.random((len(f), PEOPLE, 2)) < (f @ q.T)[..., None]).astype(np.int8),
        cnv_copy_number=(2 - (rng.random((len(c), PEOPLE)) < c @ q.T)).astype(np.int8),
        true_sample_ancestry=q,
        true_variant_ancestry_frequency=f,
        true_cnv_ancestry_frequency=c,
    )


def floor(ds: xr.Dataset, mixture: list[tuple[float, ...]]) -> float:
    """The RMSE of Q's posterior mean given the true frequencies and prior, from 20,000 draws of that prior."""
    points = draw_proportions(mixture, 20_000, np.random.default_rng(1)).astype(np.float32)
    logs = np.zeros((PEOPLE, len(points)), np.float32)
    truths = ds.true_variant_ancestry_frequency.values, ds.true_cnv_ancestry_frequency.values
    for counts, trials, f in zip(dosages(ds), (2, 1), truths, strict=True):
        h = (f.astype(np.float32) @ points.T).clip(1e-7, 1 - 1e-7)
        logs += counts.T.astype(np.float32) @ np.log(h / (1 - h)) + trials * np.log1p(-h).sum(axis=0, dtype=float)
    weights = np.exp(logs - logs.max(axis=1, keepdims=True))
    means = weights @ points / weights.sum(axis=1, keepdims=True)
    return float(np.sqrt(np.mean((means - ds.true_sample_ancestry.values) ** 2)))
