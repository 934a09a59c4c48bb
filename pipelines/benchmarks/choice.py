"""Choosing K by cross-validation, beside fastmixture2."""

from pathlib import Path

from pipelines.benchmarks.harness import POPSCALE, header, measure, parser, row, warm_up


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("bed", type=Path, help="a PLINK fileset with no monomorphic SNP")
    arguments.add_argument("--fastmixture", type=Path, required=True, help="the fastmixture2 program")
    options = arguments.parse_args()
    warm_up(options.scratch)
    common = "-t", options.threads, "-o", options.scratch / "choice"
    ours = measure(POPSCALE, "fit", options.bed, "-k", "2-8", "--cv", "--autosomes", "all", *common).seconds
    prefix = options.bed.with_suffix("")
    theirs = sum(measure(options.fastmixture, "-b", prefix, "-k", k, "--cv", 5, *common).seconds for k in range(2, 9))
    header("Ours, s", "Peer, s", "Ratio")
    row(f"{ours:.1f}", f"{theirs:.1f}", f"{theirs / ours:.1f}x")


if __name__ == "__main__":
    main()
