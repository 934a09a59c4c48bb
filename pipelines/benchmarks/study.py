"""Quality control beside PLINK 2 and sgkit, and projection beside fastmixture2."""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np

import popscale
from pipelines.benchmarks.harness import POPSCALE, header, measure, parser, row, simulated, warm_up

_SGKIT = """
import sys, sgkit
ds = sgkit.load_dataset(sys.argv[1])
ds = sgkit.hardy_weinberg_test(sgkit.variant_stats(ds))
good = (ds.variant_call_rate >= 0.95) & (ds.variant_hwe_p_value >= 1e-6)
good &= ds.variant_allele_frequency.min("alleles") >= 0.05
ds = ds[["call_genotype", "variant_contig", "variant_position", "contig_id"]].isel(variants=good.values)
ds["call_dosage"] = ds.call_genotype.sum("ploidy", dtype="int8").clip(min=-1)
print(sgkit.ld_prune(sgkit.window_by_variant(ds, size=50, step=25), threshold=0.2).sizes["variants"])
"""


def quality(options: Any) -> None:
    """The same filters for all. The cohort has little structure, so that the pooled test leaves SNPs to prune."""
    shape: dict[str, Any] = {"samples": 10_000, "k": 3, "fst": 0.002}
    bed = simulated(options.scratch / "quality.bed", variants=200_000, **shape)
    output = options.scratch / "quality"
    ours = POPSCALE, "qc", "-t", options.threads, "-o", output
    same = "--hwe-test", "pooled", "--ld-window", 50, "--no-relatives", "--no-pca"
    filters = "--mind", 0.1, "--geno", 0.05, "--maf", 0.05, "--hwe", 1e-6, "--indep-pairwise", 50, 1, 0.2
    small = simulated(options.scratch / "small.bed", samples=100, variants=1000, k=3)
    measure(*ours, small)
    bed.read_bytes()  # Or the first tool alone would wait for the disk.
    header("Tool", "SNPs", "Seconds", "Peak MB")
    runs = {
        ("popscale, PLINK's steps", 200_000): (*ours, bed, *same),
        ("PLINK 2", 200_000): (
            "plink2",
            "--bfile",
            bed.with_suffix(""),
            *filters,
            "--threads",
            options.threads,
            "--out",
            output / "plink",
        ),
        ("popscale, with relatives and PCA", 200_000): (*ours, bed),
        ("sgkit", options.sgkit_snps): (
            sys.executable,
            "-c",
            _SGKIT,
            simulated(options.scratch / f"sgkit{options.sgkit_snps}.zarr", variants=options.sgkit_snps, **shape),
        ),
    }
    for (name, snps), command in runs.items():
        cost = measure(*command)
        row(name, f"{snps:,}", f"{cost.seconds:.1f}", f"{cost.megabytes:.0f}")


def projection(options: Any) -> None:
    bed = simulated(options.scratch / "new.bed", samples=100_000, variants=10_000, k=5, fst=0.03)
    model, stem = options.scratch / "model", options.scratch / "projected"
    popscale.save(popscale.fit(popscale.read(bed).isel(samples=slice(2000)), k=5), model)
    # The peer's frequencies are of the other allele, and it looks for their .bim beside them.
    np.savetxt(theirs := model / "theirs.P", 1 - np.loadtxt(model / "new.5.P"), "%.6f")
    shutil.copy(bed.with_suffix(".bim"), model / "theirs.bim")
    measure(POPSCALE, "project", bed, "--region", "1", "--model", model, "-o", stem)
    ours = measure(POPSCALE, "project", bed, "--model", model, "-t", options.threads, "-o", stem)
    inputs = "-b", bed.with_suffix(""), "-k", 5, "--projection", theirs
    peer = measure(options.fastmixture, *inputs, "-t", options.threads, "-o", stem)
    gap = np.abs(np.loadtxt(stem / "new.5.Q") - np.loadtxt(next(options.scratch.glob("projected.K5*.Q")))).max()
    header("Ours, s", "Peer, s", "Ratio", "Ours, MB", "Peer, MB", "Largest gap in Q")
    row(
        f"{ours.seconds:.1f}",
        f"{peer.seconds:.1f}",
        f"{peer.seconds / ours.seconds:.1f}x",
        f"{ours.megabytes:.0f}",
        f"{peer.megabytes:.0f}",
        f"{gap:.4f}",
    )


def main() -> None:
    parts = {part.__name__: part for part in (quality, projection)}
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=parts)
    arguments.add_argument("--fastmixture", type=Path, help="the fastmixture2 program")
    arguments.add_argument("--sgkit-snps", type=int, default=200_000, help="fewer, for a shorter wait")
    options = arguments.parse_args()
    warm_up(options.scratch)
    parts[options.part](options)


if __name__ == "__main__":
    main()
