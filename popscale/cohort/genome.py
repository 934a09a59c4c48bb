"""Where the variants lie: their contigs, their cM, and whether they can carry a haplotype model at all."""

import logging
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, pairwise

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
from popscale.paths import UNNAMED_CONTIG, Location, existing_file

log = logging.getLogger(__name__)

Maps = Location | Iterable[Location] | None

#: No ancestry is called further than this from a site that has evidence.
REACH_CM = 4.0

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
    def size(self) -> int:
        return self.variants.stop - self.variants.start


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
        return Genome([each for each in contigs if each.size], self.cm[kept])

    def span(self, contig: Contig) -> float:
        return float(np.ptp(self.cm[contig.variants]))

    def length(self, contigs: Iterable[Contig]) -> float:
        return sum(map(self.span, contigs))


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


def map_names(maps: Maps) -> list[str]:
    """For a result, which names no path."""
    return [path.name for path in expand([maps])] if maps else []


def _interpolated(name: str, positions: Doubles, points: Doubles, rate: float) -> Doubles:
    inside = positions.clip(points[0, 0], points[0, -1])
    if (inside == positions).mean() < 0.5 or not np.ptp(points[1]):
        raise InputError(
            f"The map gives {np.ptp(points[1]):g} cM from {points[0, 0]:,.0f} to {points[0, -1]:,.0f}, but {name} runs "
            f"from {positions[0]:,.0f} to {positions[-1]:,.0f}. Give a map of this chromosome and genome build."
        )
    if (megabases := np.ptp(points[0]) / 1e6) > 10 and points[1, -1] < min(5, 0.04 * megabases):
        raise InputError(
            f"The map gives {name} only {points[1, -1]:g} cM in {megabases:.0f} Mb, so it is probably in Morgans. "
            "Multiply it by 100."
        )
    return np.interp(inside, *points) + (positions - inside) * rate / 1e6


def _points(maps: GeneticMap, contig: Contig, alone: bool) -> Doubles | None:
    if alone and len(maps) == 1 and contig.name.startswith(UNNAMED_CONTIG):
        return next(iter(maps.values()))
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


def _covered(genome: Genome, contig: Contig, usable: NDArray[np.bool_]) -> Iterator[Contig]:
    """The stretches of a contig that are near some usable variant."""
    cm, first = genome.cm[contig.variants], contig.variants.start
    known = cm[usable[contig.variants]]
    near = np.searchsorted(known, cm - REACH_CM) < np.searchsorted(known, cm + REACH_CM, side="right")
    for start, stop in np.flatnonzero(np.diff(near, prepend=False, append=False)).reshape(-1, 2).tolist():
        yield replace(contig, variants=slice(first + start, first + stop))


def paintable(genome: Genome, usable: NDArray[np.bool_], quiet: bool = False) -> list[Contig]:
    """The stretches that recombine, and are long and dense enough in `usable` variants to show tracts."""
    rules = ContigRules.of([])
    stretches = [each for contig in genome.contigs for each in _covered(genome, contig, usable)]
    long = [c for c in stretches if genome.span(c) >= _SHORTEST_CM and rules.haploid_sexes(c.name) != EVERYONE]
    if not long:
        raise InputError(f"No contig that recombines spans {_SHORTEST_CM} cM, so no tract can be seen. {_USE_FIT}.")
    counts = np.array([usable[contig.variants].sum() for contig in long])
    spans = np.array(list(map(genome.span, long)))
    kept = list(compress(long, counts >= np.maximum(_FEWEST_SNPS, _SPARSEST_CONTIG * spans)))
    if (density := counts.sum() / spans.sum()) < _SPARSEST or not kept:
        raise InputError(
            f"The markers are too sparse: {density:.1f} a cM on contigs of {_SHORTEST_CM} cM or more, "
            f"where {_SPARSEST} are needed, and {_FEWEST_SNPS} on a contig. {_USE_FIT}."
        )
    if not quiet:
        _warn_of_gaps(genome.contigs, stretches, kept)
    return kept


def _warn_of_gaps(contigs: list[Contig], covered: list[Contig], kept: list[Contig]) -> None:
    lacking = Counter({contig.name: contig.size for contig in contigs})
    for stretch in covered:
        lacking[stretch.name] -= stretch.size
    if gaps := [f"{count:,} on {name}" for name, count in lacking.items() if count]:
        log.warning("Variants over %g cM from any that the references have get no calls: %s", REACH_CM, some(gaps))
    if skipped := sorted({each.name for each in covered} - {each.name for each in kept}):
        log.warning(
            "Skipped %d contigs that are too short, too sparse or do not recombine: %s", len(skipped), some(skipped)
        )
