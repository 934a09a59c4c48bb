"""Where the variants lie: their contigs, their cM, and whether they can carry a haplotype model at all."""

import logging
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort.contigs import EVERYONE, ContigRules
from popscale.errors import InputError, require_between, some
from popscale.io.maps import GeneticMap, read_maps
from popscale.io.read import expand
from popscale.io.sites import plain_name
from popscale.kernels.likelihood import Doubles
from popscale.paths import Location, existing_file

log = logging.getLogger(__name__)

Maps = Location | Iterable[Location] | None

_SHORTEST_CM, _FEWEST_SNPS = 0.5, 50
#: SNPs a cM, over all contigs, and on any one.
_SPARSEST, _SPARSEST_CONTIG = 15, 3
_USE_FIT = "For global ancestry from such markers, use popscale fit"


@dataclass(frozen=True)
class Contig:
    index: int
    name: str
    variants: slice

    @property
    def is_sex_linked(self) -> bool:
        return plain_name(self.name) in ("x", "z")


@dataclass(frozen=True)
class Genome:
    """The placed contigs, in input order."""

    contigs: list[Contig]
    #: For every variant, NaN if it is on none of them.
    cm: Doubles

    def at(self, kept: NDArray[np.bool_]) -> "Genome":
        """For a dataset of only these variants."""
        before = np.append(0, kept.cumsum()).tolist()
        contigs = (
            replace(each, variants=slice(before[each.variants.start], before[each.variants.stop]))
            for each in self.contigs
        )
        return Genome([each for each in contigs if each.variants.stop > each.variants.start], self.cm[kept])

    def span(self, contig: Contig) -> float:
        return float(np.ptp(self.cm[contig.variants]))


def _placed_contigs(ds: xr.Dataset) -> list[Contig]:
    variables.require(ds, "variant_contig", "variant_position", "contig_id")
    indices, positions, names = ds.variant_contig.values, ds.variant_position.values, ds.contig_id.values
    edges = np.flatnonzero(np.diff(indices, prepend=-1, append=-1))
    runs = [Contig(int(indices[a]), str(names[indices[a]]), slice(a, b)) for a, b in pairwise(edges)]
    placed = [run for run in runs if plain_name(run.name) not in ("0", "un", "") and positions[run.variants].max() > 0]
    if not placed:
        raise InputError(f"The markers have no chromosome and position, so no haplotype can be followed. {_USE_FIT}.")
    seen = set()
    for contig in placed:
        falls = np.flatnonzero(np.diff(positions[contig.variants].astype(np.int64)) < 0)
        if contig.index in seen or len(falls):
            at = positions[contig.variants][falls[0] + 1 if len(falls) else 0]
            raise InputError(f"The variants are out of order at {contig.name}:{at}. Sort them, as bcftools sort does.")
        seen.add(contig.index)
    return placed


def _interpolated(name: str, positions: Doubles, points: Doubles, rate: float) -> Doubles:
    inside = positions.clip(points[0, 0], points[0, -1])
    if (inside == positions).mean() < 0.5 or not np.ptp(points[1]):
        raise InputError(
            f"The map gives {np.ptp(points[1]):g} cM from {points[0, 0]:,.0f} to {points[0, -1]:,.0f}, but {name} runs "
            "from "
            f"{positions[0]:,.0f} to {positions[-1]:,.0f}. Give a map of this chromosome and genome build."
        )
    return np.interp(inside, *points) + (positions - inside) * rate / 1e6


def _points(maps: GeneticMap, contig: Contig, alone: bool) -> Doubles | None:
    name = plain_name(contig.name)
    # PLINK's and Eagle's maps call a human's X 23.
    return next(
        (maps[key] for key in (name, "23" if name == "x" else name, "" if alone else name) if key in maps), None
    )


def place(ds: xr.Dataset, maps: Maps, rate: float) -> Genome:
    """Past a map's ends, and with no map, there are `rate` cM to the Mb."""
    require_between("--rate", rate, 1e-4, 1e4)
    contigs, cm = _placed_contigs(ds), np.full(ds.sizes["variants"], np.nan)
    known = read_maps(map(existing_file, expand([maps]))) if maps else {}
    unmapped = []
    for contig in contigs:
        positions = ds.variant_position.values[contig.variants].astype(float)
        points = _points(known, contig, len(contigs) == 1)
        cm[contig.variants] = (
            positions * rate / 1e6 if points is None else _interpolated(contig.name, positions, points, rate)
        )
        unmapped += [contig.name] * (points is None)
    if maps and len(unmapped) == len(contigs):
        raise InputError(
            f"The map is of {some(name or 'one unnamed contig' for name in known)}, and the input is of "
            f"{some(unmapped)}. "
            "Give a map of the input's chromosomes, or none."
        )
    if unmapped:
        log.log(logging.WARNING if maps else logging.INFO, "No map for %s, so taking %g cM/Mb", some(unmapped), rate)
    return Genome(contigs, cm)


def paintable(genome: Genome, usable: NDArray[np.bool_], quiet: bool = False) -> list[Contig]:
    """The contigs that recombine, and are long and dense enough in `usable` variants to show tracts."""
    rules = ContigRules.of([])
    counts = {contig.index: int(usable[contig.variants].sum()) for contig in genome.contigs}
    long = [c for c in genome.contigs if genome.span(c) >= _SHORTEST_CM and rules.haploid_sexes(c.name) != EVERYONE]
    long = [contig for contig in long if counts[contig.index] or not any(counts.values())]
    density = sum(counts[contig.index] for contig in long) / max(sum(map(genome.span, long)), _SHORTEST_CM)
    kept = [c for c in long if counts[c.index] >= max(_FEWEST_SNPS, _SPARSEST_CONTIG * genome.span(c))]
    if density < _SPARSEST or not kept:
        raise InputError(
            f"The markers are too sparse: {density:.1f} a cM on contigs of {_SHORTEST_CM} cM or more, where "
            f"{_SPARSEST} "
            f"are needed, and {_FEWEST_SNPS} on a contig. {_USE_FIT}."
        )
    painted = {contig.index for contig in kept}
    if not quiet and (skipped := [contig.name for contig in genome.contigs if contig.index not in painted]):
        log.warning(
            "Skipped %d contigs that are too short, too sparse or do not recombine: %s", len(skipped), some(skipped)
        )
    return kept
