"""Every command and its API call, on a small and a large input, beside the peer where one is given."""

import shutil
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import popscale
from pipelines.benchmarks.harness import POPSCALE, header, measure, parser, row, simulated
from pipelines.benchmarks.local import Files
from pipelines.coalescent import populations
from pipelines.local_cases import unphased

#: Samples and SNPs for the global methods, and people and Mb for the local ones.
SIZES = {"small": (150, 7_000, 30, 6), "large": (6_000, 30_000, 300, 25)}
_PLINK_QC = "--mind 0.1 --geno 0.05 --maf 0.05 --indep-pairwise 50 1 0.2 --make-king-table --king-table-filter 0.088"


class Task(NamedTuple):
    arguments: tuple[Any, ...]
    #: What a program would run after importing popscale.
    call: str
    peer: tuple[Any, ...] = (None,)


def tasks(folder: Path, options: Any, samples: int, variants: int, people: int, megabases: int) -> dict[str, Task]:
    bed = simulated(folder / "in.bed", polymorphic=True, samples=samples, variants=variants, k=6, seed=9)
    founders = populations(3, 60, megabases, 600 * megabases, 0.08, 9)
    is_reference = np.arange(180) % 60 < 20
    admixed = popscale.simulate_admixture(founders.isel(samples=~is_reference), samples=people, seed=9).compute()
    files = Files(folder / "local", admixed, founders.isel(samples=is_reference), None)
    loose = folder / "unphased.vcf.gz"
    if not loose.exists():
        popscale.write(unphased(admixed), loose)
    read, threads, new, prefix = f"read('{bed}')", options.threads, folder / "new", bed.with_suffix("")
    known = "--reference", files.references, "--panel", files.panel
    short = "--burn-in", 4, "--draws", 8, "--thin", 1
    recomb = "-p", files.references, "-q", files.query, "-a", files.panel, "-g", files.folder / "hapmap.txt"
    return {
        "simulate": Task(
            ("--samples", samples, "--variants", variants),
            f"write(simulate_cohort(samples={samples}, variants={variants}, k=3), '{new}')",
        ),
        "convert": Task((bed,), f"convert('{bed}', output='{new}')"),
        "qc": Task(
            (bed,),
            f"qc({read})",
            (shutil.which("plink2"), "--bfile", prefix, *_PLINK_QC.split(), "--threads", threads, "--out", new),
        ),
        "fit": Task(
            (bed, "-k", 6), f"fit({read}, k=6)", (options.fastmixture, "-b", prefix, "-k", 6, "-t", threads, "-o", new)
        ),
        "posterior": Task((bed, "-k", 6, *short), f"posterior({read}, k=6, burn_in=4, draws=8, thin=1)"),
        "project": Task((bed, "--model", folder / "fit"), f"project({read}, model='{folder}/fit')"),
        "report": Task((folder / "fit",), f"write_report('{folder}/fit', output='{new}')"),
        "local": Task(
            (files.query, *known),
            f"local_ancestry(read('{files.query}'), reference='{files.references}', panel='{files.panel}')",
            (options.recomb_mix, *recomb, "-o", f"{folder}/", "-t", threads),
        ),
        "export": Task(
            (folder / "local/ours", files.query, "-f", "flare"),
            f"export('{folder}/local/ours', '{new}', format='flare', genotypes=read('{files.query}'))",
        ),
        "stratify": Task((files.references,), f"stratify(read('{files.references}'))"),
        "phase": Task(
            (loose,),
            f"phase(read('{loose}')).call_genotype.values",
            (shutil.which("beagle"), f"gt={loose}", f"out={new}", f"nthreads={threads}"),
        ),
    }


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--fastmixture", type=Path, help="the fastmixture2 program")
    arguments.add_argument("--recomb-mix", type=Path, help="the Recomb-Mix program")
    options = arguments.parse_args()
    header("Command", "Input", "CLI, s", "API, s", "Peer, s")
    for size, shape in SIZES.items():
        folder = options.scratch / size
        for name, task in tasks(folder, options, *shape).items():
            output = {"fit": folder / "fit", "local": folder / "local/ours"}.get(name, folder / "new")
            command = POPSCALE, name, *task.arguments, "-o", output
            call = sys.executable, "-c", f"{_imports(task.call)}; {task.call}"
            seconds = []
            # The small input's first run compiles what the command needs.
            for each in (*[command] * (size == "small"), command, call, task.peer):
                shutil.rmtree(folder / "new", ignore_errors=True)
                seconds.append(f"{measure(*each).seconds:.1f}" if each[0] else "")
            row(name, size, *seconds[-3:])


def _imports(call: str) -> str:
    return "from popscale import " + ", ".join(name for name in dir(popscale) if f"{name}(" in call)


if __name__ == "__main__":
    main()
