"""The admixed cohorts of `local-cases`, and how local ancestry and phase are scored."""

from itertools import permutations
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

import popscale

COHORTS = ("g8", "g24", "g72", "g8-switched")
#: The percentage of alleles that the better of FLARE 0.6.0 and Recomb-Mix gets wrong, by references per population.
PEERS: dict[str, dict[int, tuple[float, ...]]] = {
    "chr22-3way": {
        2: (26.2, 27.8, 33.7, 29.5),
        4: (11.8, 18.3, 29.1, 22.2),
        16: (3.5, 7.7, 17.3, 9.6),
        100: (1.6, 4.4, 13.0, 7.0),
    },
    "chr1-2way": {2: (17.4, 18.1, 20.4, 18.4), 4: (3.7, 9.4, 14.4, 9.6), 16: (0.7, 2.0, 6.7, 2.8)},
    "coalescent-3way": {
        2: (24.9, 34.1, 33.8, 34.2),
        4: (1.3, 5.7, 12.9, 7.0),
        16: (0.8, 2.0, 5.3, 3.0),
        100: (0.4, 1.4, 2.6, 1.9),
    },
}


class Case(NamedTuple):
    folder: Path

    @property
    def map(self) -> Path:
        return self.folder / "genetic.map"

    def read(self, name: str) -> xr.Dataset:
        """References come with their labels, and the admixed with their truth."""
        labels, truth = self.folder / f"{name}.tsv", self.folder / f"{name}.truth.npz"
        ds = popscale.read(self.folder / f"{name}.vcf.gz", labels=labels if labels.exists() else None).compute()
        if truth.exists():
            ds["true_call_ancestry"] = ds.call_genotype.dims, np.load(truth)["ancestry"].reshape(ds.call_genotype.shape)
        return ds

    def paint(self, ds: xr.Dataset, references: int, **options: Any) -> xr.Dataset:
        return popscale.local_ancestry(ds, reference=self.read(f"ref{references}"), map=self.map, **options)


def together(*parts: xr.Dataset) -> xr.Dataset:
    """The samples of several datasets that have the same variants, with no labels or truth."""
    names = ["sample_id", "call_genotype", "call_genotype_phased"]
    return parts[0].drop_dims("samples").assign(xr.concat([part[names] for part in parts], "samples"))


def wrong(calls: NDArray[Any], truth: NDArray[Any]) -> float:
    """The percentage of alleles, under the better of the two pairings at each SNP."""
    ways = (
        (calls[..., 0] != truth[..., a]).view(np.uint8) + (calls[..., 1] != truth[..., b]) for a, b in ((0, 1), (1, 0))
    )
    return float(50 * np.minimum(*ways).mean())


def error(result: xr.Dataset, truth: NDArray[Any] | None = None, relabel: bool = False) -> float:
    """Of the samples that have a truth, which come first. `relabel` allows one relabelling for the whole."""
    truth = result.true_call_ancestry.values if truth is None else truth
    calls, k = result.call_ancestry.values[:, : truth.shape[1]], result.sizes["ancestries"]
    orders = np.array(list(permutations(range(k))) if relabel else [range(k)], np.int8)
    return wrong(min(orders, key=lambda order: wrong(order[calls[::20]], truth[::20]))[calls], truth)


def calibration(result: xr.Dataset) -> NDArray[np.bool_]:
    """Whether each haplotype's call is right, among those made at a probability from 0.85 to 0.95."""
    chances = result.window_ancestry_probability.values
    truth = result.true_call_ancestry.values[(result.window_start + result.window_stop).values // 2]
    return (chances.argmax(axis=3) == truth)[np.abs(chances.max(axis=3) - 0.9) <= 0.05]


def unphased(ds: xr.Dataset) -> xr.Dataset:
    calls = ds.call_genotype
    return ds.assign(
        call_genotype=(calls.dims, np.sort(calls.values, axis=2)), call_genotype_phased=ds.call_genotype_phased & False
    )


def phase_errors(calls: NDArray[Any], truth: NDArray[Any]) -> tuple[float, float]:
    """The percentages of wrong genotypes and of switches between heterozygotes, with singletons left out."""
    shared = np.minimum((truth > 0).sum(axis=(1, 2)), (truth == 0).sum(axis=(1, 2))) > 1
    calls, truth = calls[shared] > 0, truth[shared] > 0
    people, sites = ((calls[..., 0] != calls[..., 1]) & (truth[..., 0] != truth[..., 1])).T.nonzero()
    switches = np.diff(calls[sites, people, 0] == truth[sites, people, 0])[np.diff(people) == 0]
    return float(100 * (calls.sum(axis=2) != truth.sum(axis=2)).mean()), float(100 * switches.mean())
