"""What the numbers of a FORMAT field say of a call, by the header's Number and the call's ploidy and alleles.

All ALT alleles count as one, so a call has three genotypes. A haploid call has the first and the last.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from popscale.io.fields import JOINS, Cells, Fields, Flags, Floats, Fold, Genotypes, Join
from popscale.variables import MISSING, PADDING

#: The chance that a read shows the wrong allele.
READ_ERROR = 0.01
# Files round probabilities and dosages to two or three decimals.
ROUNDING = 0.02
# A share below this power of ten is 0 in float32.
_LEAST_LOG = -50

_NO_NUMBER = "sample {{sample}} has a depth, likelihood or dosage in {name} that is no such number. Mend it"
_MISFIT = (
    "sample {{sample}} has {count:.0f} values of {name}, which fit no call of {alleles:.0f} alleles. "
    "Mend the field, or give --evidence calls to use GT alone"
)


def logs_of_depths(ref: NDArray[Any], alt: NDArray[Any], error: float = READ_ERROR) -> Floats:
    """Each allele's reads are Poisson. Given their total, that leaves a binomial."""
    shares = np.array([error, 0.5, 1 - error], np.float32)
    return np.stack([alt * np.log10(share) + ref * np.log10(1 - share) for share in shares], dtype=np.float32)


def normalised(logs: Floats) -> Floats:
    """From `[3, ...]` base-10 logarithms."""
    scaled = logs - logs.max(axis=0)
    np.maximum(scaled, _LEAST_LOG, out=scaled)
    scaled *= np.float32(np.log(10))
    np.exp(scaled, out=scaled)
    scaled /= scaled.sum(axis=0)
    return scaled


def _joined(join: Join, *parts: Floats) -> Floats:
    return JOINS[join](np.stack(parts), axis=0)


@dataclass(frozen=True)
class Reading:
    """Some calls of a chunk, to be read by their other fields."""

    fields: Fields
    numbers: Mapping[str, str]
    #: Whether a field that fits no layout is refused, and not just passed over.
    strict: bool
    cells: Cells
    #: `[cells, 2]`.
    calls: Genotypes

    def of(self, chosen: Flags) -> Self:
        if chosen.all():
            return self
        cells = self.cells[0][chosen], self.cells[1][chosen]
        return type(self)(self.fields, self.numbers, self.strict, cells, self.calls[chosen])

    def _has(self, name: str) -> bool:
        return bool(len(self.calls) and self.fields.has(name).any())

    def _refuse(self, faulty: Flags, problem: str, **details: Any) -> None:
        if self.strict and faulty.any():
            at = int(faulty.argmax())
            said = problem.format(**{key: each if isinstance(each, str) else each[at] for key, each in details.items()})
            raise self.fields.error(self.cells[0][at], self.cells[1][at], said)

    def _fold(self, name: str, join: Join) -> Fold:
        fold = self.fields.fold(name, join, self.cells)
        self._refuse(fold.length < 0, _NO_NUMBER, name=name)
        return fold

    def _alleles(self, name: str) -> NDArray[Any]:
        """A local field has values for REF and the alleles of LAA alone."""
        if not name.startswith("L"):
            return self.fields.alleles.astype(np.float32).take(self.cells[0])
        return 1 + self._fold("LAA", "sum").length.clip(0) if self._has("LAA") else np.ones(len(self.calls))

    def _by_genotype(self, name: str, join: Join) -> tuple[Floats, Flags]:
        """`[3, cells]`, NaN unless the list covers the genotypes, and whether it is a haploid's."""
        first, mixed, rest, count = self._fold(name, join)
        listed = self._alleles(name)
        # With no ALT, some callers still give values for an allele that they did not see.
        alleles = np.maximum(listed, 2)
        is_diploid = count == alleles * (alleles + 1) / 2
        # Old headers declare three values, which mean nothing at a site with more alleles.
        is_void = (count <= 0) | ((count == 1) & (listed == 1)) | ((self.numbers.get(name) == "3") & (alleles > 2))
        one, other = self.calls.T.copy()
        # A tool that doubles haploid calls leaves their two values.
        may_be_haploid = (other < 0) | ((one == other) & (alleles == 2))
        is_haploid = (count == alleles) & may_be_haploid & ~is_void
        fits = is_diploid | is_haploid
        self._refuse(~fits & ~is_void, _MISFIT, name=name, count=count, alleles=listed)
        if is_haploid.any():
            rest = np.where(is_haploid & ~np.isnan(np.fmax(mixed, rest)), _joined(join, mixed, rest), rest)
        covers = fits & ~np.isnan(first + rest) & (is_haploid | ~np.isnan(mixed))
        values = np.stack([first, mixed, rest])
        values[:, ~covers] = np.nan
        return values, is_haploid & covers

    def _genotype_logs(self, name: str) -> Floats:
        is_phred = name.endswith("PL")
        values, is_haploid = self._by_genotype(name, "least" if is_phred else "greatest")
        if is_phred:
            values[:, values.min(axis=0) < 0] = np.nan
            values *= np.float32(-0.1)
        values[1, is_haploid] = -np.inf
        return values

    def _depth_logs(self, name: str) -> Floats:
        first, mixed, rest, count = self._fold(name, "sum")
        alleles, others = self._alleles(name), _joined("sum", mixed, rest)
        number = self.numbers.get(name, ".")
        ref = self._fold("RD", "sum").first if self._has("RD") else np.full_like(first, np.nan)
        # VarScan's AD counts ALT alone, and its RD counts REF.
        is_alt_alone = np.full(len(first), number in ("1", "A")) | (~np.isnan(ref) & (count < alleles))
        fits = is_alt_alone | (count == alleles) | ((count == 2) & ((alleles == 1) | (number == "2")))
        self._refuse(~fits & (first + others > 0), _MISFIT, name=name, count=count, alleles=alleles)
        ref, alt = np.where(is_alt_alone, ref, first), np.where(is_alt_alone, first + others, others)
        return logs_of_depths(np.where(fits & (count > 0) & (ref >= 0) & (alt >= 0), ref, np.nan), alt)

    def log_likelihoods(self, names: Iterable[str]) -> Floats:
        """`[3, cells]` to base 10, by the first of these fields that each call has, or NaN."""
        logs = np.full((3, len(self.calls)), np.nan, np.float32)
        for name in filter(self._has, names):
            lacking = np.isnan(logs[0])
            reading = self.of(lacking)
            found = reading._depth_logs(name) if name.endswith("AD") else reading._genotype_logs(name)
            found[:, ~np.isfinite(found.max(axis=0))] = np.nan
            if lacking.all():
                logs = found
            else:
                logs[:, lacking] = found
        first, second = self.calls.T.copy()
        logs[1, (first >= 0) & (second == PADDING) & ~np.isnan(logs[0])] = -np.inf
        return logs

    def _written_haploid(self) -> Flags:
        """A lone `.` says nothing of ploidy, unless its record has haploid calls."""
        is_single = self.fields.calls[..., 1] == PADDING
        has_haploids = (is_single & (self.fields.calls[..., 0] != MISSING)).any(axis=1)
        return (self.calls[:, 1] == PADDING) & has_haploids[self.cells[0]]

    def _dosages_of_alleles(self, name: str) -> tuple[Floats, Flags]:
        """DS has a value for each ALT, and HDS one for each haplotype and ALT."""
        first, mixed, rest, count = self._fold(name, "sum")
        alts = np.maximum(self._alleles(name) - 1, 1)
        is_haploid = self._written_haploid() if name == "DS" else count == alts
        fits = (count == alts) | (count == (1 if name == "DS" else 2 * alts))
        self._refuse(~fits & (count > 0), _MISFIT, name=name, count=count, alleles=alts + 1)
        dosages = _joined("sum", first, mixed, rest)
        self._refuse(dosages > 2 + ROUNDING * alts, _NO_NUMBER, name=name)
        # Some tools write a haploid's dosage as if it had two copies.
        is_doubled = np.isin(self.cells[0], self.cells[0][is_haploid & (dosages > 1 + ROUNDING)])
        dosages = np.where(is_haploid & is_doubled, dosages / 2, dosages)
        return np.where(fits & (dosages >= 0), dosages, np.float32(np.nan)), is_haploid

    def _dosages_of_genotypes(self, name: str) -> tuple[Floats, Flags]:
        """GP is Phred-scaled up to VCF 4.2, though most tools wrote probabilities even then."""
        chances, is_haploid = self._by_genotype(name, "sum")
        chances[1, is_haploid] = 0
        is_phred = chances.sum(axis=0) > 1 + 10 * ROUNDING
        if is_phred.any():
            chances[:, is_phred] = normalised(np.nan_to_num(self.of(is_phred)._phred_logs(name)))
        is_haploid |= self._written_haploid()
        chances[1, is_haploid] = 0
        totals = np.where(chances.min(axis=0) < 0, 0, chances.sum(axis=0))
        expected = chances[1] + (2 - is_haploid) * chances[2]
        return np.divide(expected, totals, out=np.full_like(totals, np.nan), where=totals > 0), is_haploid

    def _phred_logs(self, name: str) -> Floats:
        values, is_haploid = self._by_genotype(name, "least")
        values[1, is_haploid] = np.inf
        return values * np.float32(-0.1)

    def dosages(self, names: Iterable[str]) -> tuple[Floats, Flags]:
        """The expected ALT alleles, by the first of these fields that each call has, or NaN; and who is haploid."""
        dosages, is_haploid = np.full(len(self.calls), np.nan, np.float32), np.zeros(len(self.calls), bool)
        for name in filter(self._has, names):
            lacking = np.isnan(dosages)
            read = Reading._dosages_of_genotypes if name.endswith("GP") else Reading._dosages_of_alleles
            dosages[lacking], is_haploid[lacking] = read(self.of(lacking), name)
        return np.minimum(dosages, 2 - is_haploid, dtype=np.float32), is_haploid
