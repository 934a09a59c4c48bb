"""The commands that follow haplotypes."""

from typing import Annotated

from popscale.cli.app import command
from popscale.cli.options import Analysis, GeneticMap, Genotypes, option
from popscale.defaults import CHUNK_CM


@command
def local(
    *,
    source: Genotypes,
    reference: Annotated[
        list[str] | None, option("FILE", "Other people of known ancestry. Repeat it or use *.")
    ] = None,
    panel: Annotated[
        str | None, option("FILE", "Each reference's id and ancestry. Alone, it names input samples.")
    ] = None,
    k: Annotated[int | None, option("K", "Ancestries. By default as the references and data show.", "-k", "-K")] = None,
    model: Annotated[str | None, option("DIR", "Reuse this run's ancestries and generations.")] = None,
    genetic_map: GeneticMap,
    chunk_cm: Annotated[float, option("CM", "The longest stretch that one task paints.")] = CHUNK_CM,
    analysis: Analysis,
) -> None:
    """Infer local ancestry, with many references, few or none."""
    known = {"reference": reference or None, "panel": panel, "label_column": source.label_column}
    analysis.run("local_ancestry", source, **known, k=k, model=model, chunk_cm=chunk_cm, **vars(genetic_map))


@command
def stratify(
    *,
    source: Genotypes,
    k: Annotated[int | None, option("K", "Populations. By default as the data show.", "-k", "-K")] = None,
    genetic_map: GeneticMap,
    analysis: Analysis,
) -> None:
    """Find how many populations there are, and each person's."""
    analysis.run("stratify", source, k=k, **vars(genetic_map))


@command
def phase(*, source: Genotypes, genetic_map: GeneticMap, analysis: Analysis) -> None:
    """Call, fill in and phase genotypes, with no reference."""
    analysis.run("phase", source, **vars(genetic_map))
