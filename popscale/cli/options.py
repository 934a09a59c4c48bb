"""Options that several commands share, in groups."""

import io
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Annotated, Any

from typer import Argument, Option

import popscale
from popscale.cli.session import importing, session
from popscale.defaults import RATE
from popscale.errors import OptionError


def option(metavar: str | None, help_text: str, *names: str) -> Any:
    return Option(*names, metavar=metavar, help=help_text)


Ks = Annotated[str | None, option("K", "Ancestries, from 1 to 64: 5, a range 2-8, or a list 3,5.", "-k", "-K")]
Cv = Annotated[int | None, option("[FOLDS]", "Choose K by cross-validation, in 5 folds by default.")]
Folder = Annotated[str, option("DIR", "Folder or URL for the results.", "--output", "-o")]
NewStore = Annotated[
    str, option("PATH", "A new Zarr store, or another format if it ends in .bed or .vcf.gz.", "--output", "-o")
]
LabelColumn = Annotated[str | None, option("NAME", "The column of labels or ancestries, by its header or number.")]
Seed = Annotated[int, option("N", "The same seed gives the same result.")]


@dataclass
class Genotypes:
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="INPUT...", help="PLINK, VCF, BCF, BGEN, EIGENSTRAT, Beagle or VCF Zarr. Several are joined."),
    ] = None
    labels: Annotated[str | None, option("FILE", "Sample ids and group names, for the plots.")] = None
    label_column: LabelColumn = None
    ids: Annotated[str | None, option("FILE", "New sample ids: in order, as old and new, or a .sample.")] = None
    evidence: Annotated[str, option("KIND", "calls, PL, GL, AD or DS. By default each call's best.")] = "auto"
    keep_filtered: Annotated[bool, option(None, "Use what fails FILTER or FT too.", "--keep-filtered")] = False
    absent_as_ref: Annotated[bool, option(None, "Read absent calls as 0/0.", "--absent-as-ref")] = False
    keep: Annotated[str | None, option("FILE", "Only these samples.")] = None
    remove: Annotated[str | None, option("FILE", "Not these samples.")] = None
    extract: Annotated[str | None, option("FILE", "Only these variants.")] = None
    exclude: Annotated[str | None, option("FILE", "Not these variants.")] = None
    region: Annotated[
        list[str] | None, option("REGION", "Only this one, as chr22 or 22:2000000-9000000. Repeat it.")
    ] = None

    def read(self) -> Any:
        options = dict(vars(self))
        return popscale.read(*options.pop("inputs") or (), **options)


@dataclass
class Loci(Genotypes):
    cnv: Annotated[str | None, option("FILE", "CNVs: a table of copy numbers, calls, segments or a VCF.")] = None


@dataclass
class Contigs:
    include: Annotated[str, option("CONTIGS", "Sex-linked or mitochondrial contigs to use too, as X,MT or all.")] = ""
    autosomes: Annotated[str, option("CONTIGS", "Contigs to take as autosomes regardless, or all.")] = ""
    sex_linked: Annotated[str, option("CONTIGS", "Contigs to take as an X, whatever their names.")] = ""


@dataclass
class GeneticMap:
    map: Annotated[
        list[str] | None, option("FILE", "Genetic map: PLINK, HapMap, Eagle or SHAPEIT. Repeat it or use *.")
    ] = None
    rate: Annotated[float, option("X", "cM for each Mb where there is no map.")] = RATE


@dataclass
class Machine:
    threads: Annotated[int | None, option("N", "By default, every core of the job.", "--threads", "-t")] = None
    scheduler: Annotated[str | None, option("ADDRESS", "Run on this Dask cluster.")] = None
    quiet: Annotated[bool, option(None, "Show only warnings and errors.", "--quiet", "-q")] = False

    def session(self) -> AbstractContextManager[io.StringIO]:
        return session(threads=self.threads, scheduler=self.scheduler, quiet=self.quiet)


@dataclass(kw_only=True)
class Analysis(Machine):
    output: Folder
    prefix: Annotated[str | None, option("STEM", "How the files' names begin. By default as the input's.")] = None
    seed: Seed = 0
    memory: Annotated[str | None, option("SIZE", "Limit, such as 8GB. By default the job's.")] = None
    work_dir: Annotated[str | None, option("DIR", "For checkpoints and calls past the limit.")] = None

    def run(self, method: str, source: Genotypes, **options: Any) -> None:
        """Read the source, call the API function of this name, and save its result."""
        with self.session() as kept:
            with importing():
                from popscale.results.folder import ResultFolder

            if source.label_column and not (source.labels or options.get("supervised") or options.get("panel")):
                raise OptionError("--label-column has no table. Give one with --labels, --supervised or --panel.")
            analyse: Callable[..., Any] = getattr(popscale, method)
            ds, folder = source.read(), ResultFolder(self.output, self.prefix)
            folder.expect(method, ds, options)
            with folder.work_space(
                self.work_dir, job=(method, ds.attrs["inputs"], options.get("k"), self.seed)
            ) as work:
                result = analyse(ds, seed=self.seed, threads=self.threads, memory=self.memory, work_dir=work, **options)
                print(f"Report: {folder.save(result, kept.getvalue())}")
