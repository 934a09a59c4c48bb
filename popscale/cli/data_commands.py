"""The commands that prepare data."""

import logging
from dataclasses import asdict

import popscale
from popscale.cli.app import command
from popscale.cli.options import Analysis, Contigs, Loci, Machine, NewStore
from popscale.qc_options import QcOptions

log = logging.getLogger(__name__)


@command
def qc(*, source: Loci, thresholds: QcOptions, contigs: Contigs, analysis: Analysis) -> None:
    """Filter samples and loci, find relatives, and find principal components."""
    analysis.run("qc", source, **asdict(thresholds), **vars(contigs))


@command
def convert(*, source: Loci, output: NewStore, machine: Machine) -> None:
    """Write genotypes, CNVs and labels to one VCF Zarr store, a PLINK fileset or a VCF."""
    with machine.session():
        options = dict(vars(source))
        popscale.convert(*options.pop("inputs") or (), output=output, **options)
        log.info("Wrote %s", output)
