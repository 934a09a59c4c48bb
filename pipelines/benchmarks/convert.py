"""`popscale convert` beside bio2zarr, with the same number of threads or processes. It needs PLINK 2 and bcftools.

python -m pipelines.benchmarks.convert --scratch DIR
"""

import shutil

import popscale
from pipelines.benchmarks import harness

CASES = (("plink", 10_000, 100_000), ("plink", 25_000, 200_000), ("vcf", 2_500, 40_000))


def main() -> None:
    options = harness.parser(__doc__).parse_args()
    harness.header("Input", "Samples x SNPs", "popscale s", "bio2zarr s", "Ratio", "popscale MB", "Same calls")
    for kind, samples, variants in CASES:
        source = harness.simulated(options.scratch / f"convert-{samples}.bed", samples=samples, variants=variants, k=5)
        prefix = source.with_suffix("")
        if kind == "vcf":
            harness.measure("plink2", "--bfile", prefix, "--export", "vcf", "bgz", "id-paste=iid", "--out", prefix)
            source = source.with_suffix(".vcf.gz")
            harness.measure("bcftools", "index", "--force", source)
        stores = [options.scratch / f"convert-{who}.zarr" for who in ("warm", "ours", "theirs")]
        for store in stores:
            shutil.rmtree(store, ignore_errors=True)
        _, ours = (
            harness.measure(harness.POPSCALE, "convert", source, "-o", to, "-t", options.threads) for to in stores[:2]
        )
        peer = harness.POPSCALE.with_name(f"{kind}2zarr")
        theirs = harness.measure(peer, "convert", source if kind == "vcf" else prefix, stores[2], "-p", options.threads)
        mine, other = (popscale.read(store).call_genotype for store in stores[1:])
        harness.row(
            source.name.partition(".")[2],
            f"{samples:,} x {variants:,}",
            *(f"{cost.seconds:.1f}" for cost in (ours, theirs)),
            f"{theirs.seconds / ours.seconds:.1f}x",
            f"{ours.megabytes:.0f}",
            "yes" if mine.equals(other) else "NO",
        )


if __name__ == "__main__":
    main()
