"""Draw the figure in the docs: HapMap 3 people, fitted from their SNPs and CNVs together.

python -m pipelines.hapmap hapmap3.bed hm3_cnv_submission.txt labels.tsv docs/hapmap.png
"""

import argparse

import xarray as xr

import popscale
from popscale import bar_plot


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("genotypes", "cnv", "labels", "figure"):
        parser.add_argument(name)
    options = parser.parse_args()
    result = popscale.fit(popscale.read(options.genotypes, cnv=options.cnv, labels=options.labels), k=3)
    assert isinstance(result, xr.Dataset)
    bar_plot(result).savefig(options.figure, dpi=130)
    print(result.sample_ancestry.groupby(result.sample_label).mean().to_pandas().round(3))


if __name__ == "__main__":
    main()
