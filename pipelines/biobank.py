"""A biobank run, from one file for each chromosome to the report.

    python -m pipelines.biobank 's3://bucket/chr*.vcf.gz' -k 4-10 -o s3://bucket/run --scheduler tls://host:8786

It converts once and fits. Run it again after any failure: each stage carries on from what the last run left.
"""

import argparse
import hashlib
import logging
from contextlib import nullcontext

from distributed import Client
from upath import UPath

import popscale


def run(inputs: list[str], k: str, output: UPath, cnv: str | None, labels: str | None) -> UPath:
    # The store's name follows the inputs', so that another cohort never meets this one's store.
    store = output / f"cohort-{hashlib.sha256(repr(inputs).encode()).hexdigest()[:8]}.zarr"
    if not (store / ".zmetadata").exists():
        popscale.convert(*inputs, output=store)
    cohort = popscale.read(store, cnv=cnv, labels=labels)
    popscale.save(popscale.fit(cohort, k=k, work_dir=output / "work"), output / "fit", prefix="cohort")
    return output / "fit" / "report.html"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("inputs", nargs="+")
    parser.add_argument("-k", required=True)
    parser.add_argument("-o", "--output", type=UPath, required=True)
    parser.add_argument("--cnv")
    parser.add_argument("--labels")
    parser.add_argument("--scheduler")
    options = parser.parse_args()
    logging.basicConfig(format="%(asctime)s %(message)s")
    logging.getLogger("popscale").setLevel(logging.INFO)
    try:
        with Client(options.scheduler) if options.scheduler else nullcontext():
            print("Report:", run(options.inputs, options.k, options.output, options.cnv, options.labels))
    except popscale.PopscaleError as error:
        parser.exit(error.exit_code, f"Error: {error}\n")


if __name__ == "__main__":
    main()
