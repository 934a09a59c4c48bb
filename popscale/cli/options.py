"""Options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Option
from typer.core import TyperCommand

from popscale.defaults import FOLDS

Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT...", help="PLINK 1, VCF, BCF or VCF Zarr, as paths or URLs. Several are joined by sample id."
    ),
]
Cnv = Annotated[str | None, Option(metavar="FILE", help="Copy numbers: a row for each CNV, a column for each sample.")]
Labels = Annotated[str | None, Option(metavar="FILE", help="Sample ids and group names, for the plots.")]
Folder = Annotated[str, Option("--output", "-o", metavar="DIR", help="Folder or URL for the results.")]
NewStore = Annotated[
    str, Option("--output", "-o", metavar="PATH", help="A new Zarr store, or a PLINK fileset if it ends in .bed.")
]
Seed = Annotated[int, Option(metavar="N", help="The same seed gives the same result.")]
Threads = Annotated[int | None, Option("--threads", "-t", metavar="N", help="By default, every core of the job.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask cluster.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show only warnings and errors.")]


class WithOptionalFolds(TyperCommand):
    """Typer has no option whose value may be left out, so fill in that of a bare `--cv`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        following = [*args[1:], ""]
        filled = [
            f"--cv={FOLDS}" if arg == "--cv" and not after.isdecimal() else arg
            for arg, after in zip(args, following, strict=False)
        ]
        return super().parse_args(ctx, filled)
