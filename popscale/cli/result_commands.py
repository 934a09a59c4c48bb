"""The commands that take stored results."""

import logging
from typing import Annotated

from typer import Argument

import popscale
from popscale.cli.app import command
from popscale.cli.options import Folder, LabelColumn, Machine, option
from popscale.defaults import EXPORTS

log = logging.getLogger(__name__)


@command
def report(
    *,
    folders: Annotated[
        list[str], Argument(metavar="DIR...", help="Results. Several, of other K or seeds, are gathered.")
    ],
    output: Annotated[
        str | None, option("DIR", "Where it goes. By default, in the one result.", "--output", "-o")
    ] = None,
    labels: Annotated[str | None, option("FILE", "Sample ids and group names, in place of the stored ones.")] = None,
    label_column: LabelColumn = None,
    figures: Annotated[str | None, option("FORMAT", "Also write each figure as pdf, svg or png.")] = None,
) -> None:
    """Build the report again from stored results."""
    with Machine().session():
        options = {"labels": labels, "label_column": label_column, "figure_format": figures}
        print(f"Report: {popscale.write_report(*folders, output=output, **options)}")


@command
def export(
    *,
    folder: Annotated[str, Argument(metavar="DIR", help="A result.")],
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT...]", help="For a VCF, the files that were painted.")
    ] = None,
    layout: Annotated[str, option("FORMAT", f"One of {', '.join(EXPORTS)}.", "--format", "-f")],
    output: Folder,
    prefix: Annotated[str | None, option("STEM", "How the files' names begin. By default as the input's.")] = None,
    ids: Annotated[str | None, option("FILE", "As the run read the input.")] = None,
    keep_filtered: Annotated[bool, option(None, "As the run read the input.", "--keep-filtered")] = False,
    absent_as_ref: Annotated[bool, option(None, "As the run read the input.", "--absent-as-ref")] = False,
    machine: Machine,
) -> None:
    """Write a result in another program's layout."""
    with machine.session():
        genotypes = (
            popscale.read(*inputs, evidence="calls", ids=ids, keep_filtered=keep_filtered, absent_as_ref=absent_as_ref)
            if inputs
            else None
        )
        popscale.export(folder, output, format=layout, genotypes=genotypes, prefix=prefix)
        log.info("Wrote %s", output)
