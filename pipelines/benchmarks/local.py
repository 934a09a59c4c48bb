"""Local ancestry beside FLARE and Recomb-Mix: speed on 1,000 people, accuracy on harder cohorts, and 20,000 people."""

import gzip
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

import popscale
from pipelines.benchmarks.harness import POPSCALE, Cost, header, measure, parser, row, warm_up, worker_processes
from pipelines.dbm_admix import fresh_cohorts
from pipelines.local_cases import COHORTS, PEERS, Case, error, wrong
from popscale.cohort.genome import place


class Files:
    """A cohort, its references and its map, as every tool reads them."""

    def __init__(self, folder: Path, ds: xr.Dataset, references: xr.Dataset, genetic_map: Path | None) -> None:
        self.folder = folder
        self.names = sorted(set(references.sample_label.values))
        self.ds = ds
        self.query, self.references, self.panel = (
            folder / name for name in ("query.vcf.gz", "references.vcf.gz", "panel.tsv")
        )
        if self.panel.exists():
            return
        popscale.write(ds.drop_vars([name for name in ds if str(name).startswith("true")]), self.query)
        popscale.write(references, self.references)
        contigs = ds.contig_id.values[ds.variant_contig.values]
        cm = place(ds, genetic_map, 1).cm
        table = pd.DataFrame(
            {"Chromosome": contigs, "id": ".", "Map(cM)": cm, "Position(bp)": ds.variant_position, "Rate(cM/Mb)": 0}
        )
        table = table.drop_duplicates(["Chromosome", "Position(bp)"])
        table.iloc[:, :4].to_csv(folder / "plink.map", sep="\t", header=False, index=False)
        table.iloc[:, [0, 3, 4, 2]].to_csv(folder / "hapmap.txt", sep="\t", index=False)
        pd.Series(references.sample_label.values, references.sample_id.values).to_csv(
            self.panel, sep="\t", header=False
        )

    def popscale(self, options: Any) -> tuple[Cost, NDArray[Any]]:
        inputs = self.query, "--reference", self.references, "--panel", self.panel, "--map", self.folder / "plink.map"
        cost = measure(POPSCALE, "local", *inputs, "-t", options.threads, "-o", self.folder / "ours")
        return cost, popscale.open_result(self.folder / "ours").call_ancestry.values

    def flare(self, options: Any, query: Path | None = None) -> tuple[Cost, NDArray[Any]]:
        inputs = {
            "gt": query or self.query,
            "ref": self.references,
            "ref-panel": self.panel,
            "map": self.folder / "plink.map",
        }
        settings = inputs | {"out": self.folder / "flare", "nthreads": options.threads, "array": "true", "min-maf": 0}
        cost = measure(
            "java", "-Xmx12g", "-jar", options.flare, *(f"{name}={value}" for name, value in settings.items())
        )
        with gzip.open(self.folder / "flare.anc.vcf.gz") as lines:
            order = next(line for line in lines if line.startswith(b"##ANCESTRY")).decode().strip()[12:-1].split(",")
            records = [line.split(b"\t", 9) for line in lines if not line.startswith(b"#")]
        codes = np.array([self.names.index(each.partition("=")[0]) for each in order], np.int8)
        calls = codes[
            np.array([np.frombuffer(record[9], np.uint8).reshape(-1, 8)[:, 4::2] - ord("0") for record in records])
        ]
        # FLARE leaves out the sites that its references do not vary at.
        contigs = {name.encode(): index for index, name in enumerate(self.ds.contig_id.values)}
        keys = [contigs[record[0]] * 2**40 + int(record[1]) for record in records]
        wanted = self.ds.variant_contig.values.astype(np.int64) * 2**40 + self.ds.variant_position.values
        return cost, calls[np.searchsorted(keys, wanted).clip(max=len(keys) - 1)]

    def recomb_mix(self, options: Any) -> tuple[Cost, NDArray[Any]]:
        inputs = "-p", self.references, "-q", self.query, "-a", self.panel, "-g", self.folder / "hapmap.txt"
        cost = measure(options.recomb_mix, *inputs, "-o", f"{self.folder}/", "-i", "recomb.txt", "-t", options.threads)
        lines = (line.split("\t") for line in (self.folder / "recomb.txt").read_text().splitlines())
        rows = [cells for cells in lines if len(cells) > 1]
        codes = {
            cells[1]: self.names.index(cells[0].lstrip("#"))
            for cells in rows
            if len(cells) == 2 and cells[0].lstrip("#") in self.names
        }
        positions = self.ds.variant_position.values
        haplotypes = [list(filter(None, cells[1:])) for cells in rows if len(cells) > 3]
        calls = [
            np.array([codes[code] for code in cells[2::3]], np.int8)[
                np.searchsorted(np.array(cells[1::3], int), positions).clip(max=len(cells) // 3 - 1)
            ]
            for cells in haplotypes
        ]
        return cost, np.transpose(calls).reshape(len(positions), -1, 2)


def speed(options: Any) -> None:
    case = Case(options.data / "local-cases/coalescent-3way")
    files = Files(options.scratch / "speed", ds := case.read("g8-1000"), case.read("ref100"), case.map)
    header("Tool", "Seconds", "CPU seconds", "Peak MB", "% wrong")
    for tool in (files.popscale, files.recomb_mix, files.flare):
        cost, calls = tool(options)
        row(
            tool.__name__,
            f"{cost.seconds:.1f}",
            f"{cost.cpu_seconds:.1f}",
            f"{cost.megabytes:.0f}",
            f"{wrong(calls, ds.true_call_ancestry.values):.2f}",
        )


def harder(options: Any) -> None:
    header("Cohort, 4 references", "popscale", "FLARE")
    for number, (name, ds, references, genetic_map) in enumerate(fresh_cohorts(options.data)):
        files = Files(options.scratch / f"harder{number}", ds, references, genetic_map)
        row(
            name,
            *(f"{wrong(tool(options)[1], ds.true_call_ancestry.values):.1f}" for tool in (files.popscale, files.flare)),
        )


def as_phased(options: Any) -> None:
    header("Case, each haplotype as phased", "References", "Cohort", "popscale", "FLARE")
    for name in PEERS:
        case = Case(options.data / "local-cases" / name)
        for size, cohort in ((max(PEERS[name]), COHORTS[0]), (max(PEERS[name]), COHORTS[3]), (16, COHORTS[1])):
            files = Files(
                options.scratch / f"{name}-{size}-{cohort}", ds := case.read(cohort), case.read(f"ref{size}"), case.map
            )
            calls = (tool(options)[1] for tool in (files.popscale, files.flare))
            row(name, size, cohort, *(f"{100 * (each != ds.true_call_ancestry.values).mean():.1f}" for each in calls))


def _peak_megabytes() -> float:
    """`getrusage` would start from the parent's peak."""
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1e3


def scale(options: Any) -> None:
    case = Case(options.data / "local-cases/coalescent-3way")
    people = case.read("ref100")
    is_reference = np.arange(people.sizes["samples"]) % 2 == 0
    header("People", "Seconds", "Peak MB of a worker", "% wrong")
    for samples in (5_000, 20_000):
        if not (path := options.scratch / f"admixed{samples}.zarr").exists():
            popscale.write(
                popscale.simulate_admixture(people.isel(samples=~is_reference), samples=samples, map=case.map), path
            )
        with worker_processes(2) as client:
            began, ds = time.perf_counter(), popscale.read(path)
            result = popscale.local_ancestry(ds, reference=people.isel(samples=is_reference), map=case.map)
            popscale.save(result, options.scratch / "scale")
            seconds, peak = time.perf_counter() - began, max(client.run(_peak_megabytes).values())
        row(
            f"{samples:,}",
            f"{seconds:.0f}",
            f"{peak:.0f}",
            f"{error(result.isel(variants=slice(None, None, 100))):.2f}",
        )


def main() -> None:
    parts = {part.__name__: part for part in (speed, harder, as_phased, scale)}
    arguments = parser(__doc__)
    arguments.add_argument("part", choices=parts)
    arguments.add_argument("--data", type=Path, required=True, help="folder with local-cases and kg1-chr22")
    arguments.add_argument("--flare", type=Path, help="FLARE's jar")
    arguments.add_argument("--recomb-mix", type=Path, help="the Recomb-Mix program")
    options = arguments.parse_args()
    warm_up(options.scratch)
    parts[options.part](options)


if __name__ == "__main__":
    main()
