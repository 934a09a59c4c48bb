"""`popscale fit` beside fastmixture2: whole process, default options, the same threads.

The log-likelihood is that of `--estimate ml`.

python -m pipelines.benchmarks.fit --scratch DIR --fastmixture PATH [--real FILE.bed]
"""

from pathlib import Path
from typing import Any

import numpy as np

import popscale
from pipelines.benchmarks import harness

WIDE, TALL = {"samples": 2_000, "variants": 105_000}, {"samples": 20_000, "variants": 10_500}
CASES: dict[str, dict[str, Any]] = {
    **{f"wide-{k}": WIDE | {"k": k} for k in (3, 5, 8, 12, 20)},
    **{f"tall-{k}": TALL | {"k": k} for k in (3, 5, 8, 12, 20)},
    "weak-5": WIDE | {"k": 5, "fst": 0.005},
    "rare-8": {"samples": 10_000, "variants": 36_000, "k": 8, "rare": 0.7},
    "missing-5": TALL | {"k": 5, "missing": 0.2},
}


def compare(name: str, bed: Path, k: int, fastmixture: Path, threads: int, scratch: Path, *extra: str) -> None:
    out = scratch / f"{name}-fit"
    command = harness.POPSCALE, "fit", bed, "-k", k, "-t", threads, *extra
    ours = harness.measure(*command, "-o", scratch / f"{name}-means")
    maximum = harness.measure(*command, "--estimate", "ml", "-o", out)
    theirs = harness.measure(fastmixture, "-b", bed.with_suffix(""), "-k", k, "-t", threads, "-o", out / "peer")
    # Our .P is of REF, and fastmixture2's of ALT.
    mine = np.loadtxt(out / f"{bed.stem}.{k}.Q"), 1 - np.loadtxt(out / f"{bed.stem}.{k}.P")
    peer = np.loadtxt(out / f"peer.K{k}.s42.Q"), np.loadtxt(out / f"peer.K{k}.s42.P")
    ds = popscale.read(bed)
    samples, variants = ds.sizes["samples"], ds.sizes["variants"]
    ahead = np.subtract(*harness.log_likelihoods(ds, mine, peer))
    harness.row(
        name,
        f"{samples:,} x {variants:,}",
        k,
        *(f"{cost.seconds:.1f}" for cost in (ours, maximum, theirs)),
        f"{theirs.seconds / ours.seconds:.1f}x",
        f"{ahead:+.2f}",
        "yes" if ahead >= -max(1, 1e-8 * samples * variants) else "NO",
        *(f"{cost.megabytes:.0f}" for cost in (ours, theirs)),
    )


def main() -> None:
    parser = harness.parser(__doc__)
    parser.add_argument("--fastmixture", type=Path, required=True, help="the installed fastmixture2 program")
    parser.add_argument("--real", type=Path, help="a real .bed, fitted at K = 3 and 7")
    parser.add_argument("--cases", nargs="*", choices=CASES, default=CASES)
    options = parser.parse_args()
    common = options.fastmixture, options.threads, options.scratch
    harness.warm_up(options.scratch)
    harness.header(
        *("Cohort", "Samples x SNPs", "K", "popscale s", "--estimate ml, s", "fastmixture2 s", "Ratio"),
        *("Log-likelihood, ours less theirs", "Equal", "popscale MB", "fastmixture2 MB"),
    )
    for k in (3, 7) if options.real else ():
        compare("real", options.real, k, *common, "--autosomes", "all")
    for name in options.cases:
        # fastmixture2 refuses monomorphic SNPs.
        seed = 100 + list(CASES).index(name)
        bed = harness.simulated(options.scratch / f"{name}.bed", polymorphic=True, seed=seed, **CASES[name])
        compare(name.split("-")[0], bed, CASES[name]["k"], *common)


if __name__ == "__main__":
    main()
