"""How right `fit`'s default estimate is, beside the maximum likelihood, on real people and on simulations."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import popscale
from pipelines.benchmarks.harness import header, matching, parser, rmse, row
from pipelines.popstr_simulations import MOSAICS, mosaic
from popscale import variables

SHAPES = ((3000, 9000, 3), (3000, 9000, 12), (4000, 8000, 6), (20_000, 5000, 5), (100_000, 10_000, 8))
POPULATIONS = ("CEU", "CHB", "YRI")


def by_label(result: Any) -> Any:
    return result.sample_ancestry.groupby(result.sample_label).mean().to_pandas()


def coverage(result: Any, truth: NDArray[Any]) -> float:
    """Of the true shares from 0.05 to 0.95, by 1.96 standard errors."""
    result = result.isel(ancestries=matching(result.sample_ancestry.values, truth))
    covered = np.abs(result.sample_ancestry.values - truth) < 1.96 * result.sample_ancestry_sd.values
    return float(covered[(truth > 0.05) & (truth < 0.95)].mean())


def hapmap(options: Any) -> None:
    ds = popscale.read(options.data / "hapmap3-957/data.bed", labels=options.data / "hapmap3-957/labels.tsv")
    header("K", "QC", "CEU", "YRI", "CHB", "JPT", "ASW, European", "CEU by maximum likelihood")
    for qc in (False, True):
        for k in range(3, 8):
            means, maximum = (by_label(popscale.fit(ds, k=k, qc=qc, estimate=each)) for each in ("mean", "ml"))
            east_asian = means.loc[["CHB", "JPT"]].idxmax(axis=1).unique()
            shares = [*means.loc[["CEU", "YRI"]].max(axis=1), *means.loc[["CHB", "JPT"], east_asian].sum(axis=1)]
            shares += [means.loc["ASW", means.loc["CEU"].idxmax()], maximum.loc["CEU"].max()]
            row(k, qc, *(f"{share:.3f}" for share in shares))

    header("Model's people a population", "Seed", *POPULATIONS)
    for count in (25, 50):
        for seed in range(options.seeds):
            rng = np.random.default_rng(seed)
            groups = [rng.permutation(np.flatnonzero(ds.sample_label == each))[:count] for each in POPULATIONS]
            fitted = np.sort(np.concatenate(groups))
            held_out = popscale.project(ds.drop_isel(samples=fitted), model=popscale.fit(ds.isel(samples=fitted), k=3))
            row(count, seed, *(f"{share:.3f}" for share in by_label(held_out).loc[list(POPULATIONS)].max(axis=1)))


def simulated(options: Any) -> None:
    header("Samples x SNPs", "K", "RMSE of Q", "By maximum likelihood", "Covered")
    for seed, (samples, variants, k) in enumerate(SHAPES, 200):
        ds = popscale.simulate_cohort(samples=samples, variants=variants, k=k, seed=seed)
        truth = ds.true_sample_ancestry.values
        result, maximum = (popscale.fit(ds, k=k, estimate=each) for each in ("mean", "ml"))
        errors = (f"{rmse(each.sample_ancestry.values, truth):.4f}" for each in (result, maximum))
        row(f"{samples:,} x {variants:,}", k, *errors, f"{coverage(result, truth):.1%}")

    header("Linked mosaics", "People", "Inflation", "Covered")
    for case, name, count, references in MOSAICS:
        ds, truth = mosaic(options.data / "local-cases" / case, name, count, references)
        result = popscale.fit(ds, k=truth.shape[1]).isel(samples=slice(count))
        row(case, count, f"{float(result.linkage_inflation):.1f}", f"{coverage(result, truth):.1%}")


def _drawn_from(q: NDArray[Any], variants: int, seed: int, fst: float | None = None) -> xr.Dataset:
    ds = popscale.simulate_cohort(samples=len(q), variants=variants, k=q.shape[1], seed=seed, fst=fst)
    h = ds.true_variant_ancestry_frequency.values @ q.T
    calls = np.random.default_rng(seed).random((*h.shape, 2), np.float32) < h[..., None]
    return ds.assign(variables.dataset(call_genotype=calls.astype(np.int8)))


def _two_way(second: NDArray[Any]) -> NDArray[Any]:
    return np.column_stack([1 - second, second])


def admixed(options: Any) -> None:
    cohorts = {
        "Half unadmixed, half Beta(12, 3)": lambda rng: _two_way(np.append(np.zeros(300), rng.beta(12, 3, 300))),
        "Dirichlet(2, 2, 2)": lambda rng: rng.dirichlet([2, 2, 2], 600),
        "A cline": lambda rng: _two_way(rng.random(600)),
    }
    header("600 x 8,000", "RMSE over the maximum likelihood's, by seed")
    for name, draw in cohorts.items():
        ratios = []
        for seed in range(300, 300 + options.seeds):
            q = draw(np.random.default_rng(seed))
            ds = _drawn_from(q, 8000, seed)
            results = (popscale.fit(ds, k=q.shape[1], estimate=each) for each in ("mean", "ml"))
            ours, maximum = (rmse(each.sample_ancestry.values, q) for each in results)
            ratios.append(ours / maximum)
        row(name, ", ".join(f"{ratio:.2f}" for ratio in ratios))

    header("200 people with a true 5%, at SNPs", "Their mean, by seed")
    q = _two_way(np.repeat([0, 1, 0.05], 200))
    for variants in (20_000, 40_000):
        fits = (popscale.fit(_drawn_from(q, variants, 300 + seed, 0.03), k=2) for seed in range(options.seeds))
        row(
            f"{variants:,}",
            ", ".join(f"{float(each.sample_ancestry[400:].mean('samples').min()):.3f}" for each in fits),
        )


def main() -> None:
    parts = {part.__name__: part for part in (hapmap, simulated, admixed)}
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=parts)
    arguments.add_argument("--data", type=Path, help="folder with the HapMap 3 data and local-cases")
    arguments.add_argument("--seeds", type=int, default=5)
    options = arguments.parse_args()
    logging.disable(logging.WARNING)
    parts[options.part](options)


if __name__ == "__main__":
    main()
