"""The POPSTR paper's two HapMap analyses: the choice of K, and how the data sources agree."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

import popscale
from pipelines.benchmarks.harness import header, matching, row
from pipelines.popstr_scenarios import filtered, five_populations, hapmap


def correlation(one: Any, other: Any) -> float:
    """The mean over people of the correlation between their two vectors of proportions, as in the paper."""
    first, second = one.sample_ancestry.values, other.sample_ancestry.values
    return float(
        np.mean([np.corrcoef(*pair)[0, 1] for pair in zip(first, second[:, matching(second, first)], strict=True)])
    )


def analyse(name: str, ds: xr.Dataset, k: int, output: Path) -> None:
    fits = popscale.fit(ds, k="2-6", cv=True)
    by_bic = min(fits.leaves, key=lambda node: float(node.bic)).name
    joint = popscale.posterior(ds, k=k)
    cnvs = popscale.posterior(ds.drop_dims("variants"), k=k)
    snps = popscale.fit(ds.drop_dims("cnvs"), k=k)
    popscale.save(joint, output / name)
    sizes = (ds.sizes[dim] for dim in ("samples", "variants", "cnvs"))
    agreements = (f"{correlation(*pair):.3f}" for pair in ((joint, snps), (joint, cnvs), (snps, cnvs)))
    row(name, *sizes, fits.attrs["recommended_k"], by_bic, k, bool(joint.converged), bool(cnvs.converged), *agreements)


def main() -> None:
    arguments = argparse.ArgumentParser(description=__doc__)
    arguments.add_argument("data", type=Path, help="folder with hapmap3-957, admixture-hapmap3 and hapmap3-cnv")
    arguments.add_argument("output", type=Path, help="folder for the two reports")
    options = arguments.parse_args()
    criteria = "K by CV", "K by BIC", "K", "Joint converged", "CNVs converged"
    header("Cohort", "People", "SNPs", "CNVs", *criteria, "Joint with ML", "Joint with CNVs", "ML with CNVs")
    analyse("five-populations", five_populations(options.data), 4, options.output)
    analyse(
        "four-populations", filtered(hapmap(options.data, "admixture-hapmap3").compute(), None, 0), 3, options.output
    )


if __name__ == "__main__":
    main()
