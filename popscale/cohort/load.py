"""From a dataset to the calls that the model sees."""

import logging
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

import dask.array as da
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.cohort import sex
from popscale.cohort.calls import LOCI, SAMPLES, Calls
from popscale.cohort.contigs import ContigRules
from popscale.cohort.packing import Loci
from popscale.cohort.plausibility import FEWEST_JUDGED, Census, refuse_implausible, repeated_rows, take_census
from popscale.cohort.ploidy import Ploidy
from popscale.cohort.regions import find_ploidy
from popscale.cohort.strand import flipped_rows
from popscale.engine.executor import Executor
from popscale.errors import InputError, some
from popscale.io.lazy import as_lazy
from popscale.io.sites import plain_name
from popscale.variables import FEMALE, MALE, MISSING, UNKNOWN_SEX

log = logging.getLogger(__name__)

_FREQUENCY_ROUNDS, _RAREST = 8, 1e-4
# At this share of the variance, an r-squared near 0.9, the kinship of strangers is still 0.
_MOST_UNKNOWN = 0.1
#: Why a variant on a fitted contig may be left out.
REPEATED, FLIPPED = "repeated", "strand"

#: For variants and for CNVs: each locus's index into a list of contig names.
Contigs = dict[str, tuple[NDArray[np.integer], list[str]]]
#: For variants and for CNVs: a flag for each locus.
Used = dict[str, NDArray[np.bool_]]


@dataclass(frozen=True)
class Cohort:
    """The rows of `calls` are the used variants, then the used CNVs."""

    calls: Calls
    #: Which loci are used, under "variant" and "cnv", if the dataset has them.
    used: dict[str, NDArray[np.bool_]]
    #: How many loci each left-out contig has.
    left_out: dict[str, int]
    #: For each row: the alleles called, and the share of them that are ALT (0.5 with none).
    trials: NDArray[np.float32]
    frequency: NDArray[np.float32]
    #: For each sample, whether it has any call.
    called: NDArray[np.bool_]
    #: For each row, a number for its contig, and its position or 0.
    places: NDArray[np.int64]
    #: Of the SNPs, as they were loaded.
    census: Census
    #: Known only if a sex-linked contig is used.
    ploidy: Ploidy | None
    #: The variants that were left out, by the reason.
    implausible: dict[str, NDArray[np.bool_]]

    @property
    def snps(self) -> int:
        return int(np.sum(self.used.get("variant", 0)))

    @property
    def minor_frequency(self) -> NDArray[np.float64]:
        """From whole counts, so that a locus ties with its mirror image."""
        trials = self.trials.astype(np.float64)
        alts = np.rint(self.frequency * trials)
        return np.minimum(alts, trials - alts) / np.maximum(trials, 1)

    def well_called(self) -> NDArray[np.bool_]:
        """The rows that are not poorly imputed. Such calls are pulled to the mean, so they look too often
        heterozygous, and make strangers look related.
        """
        if not self.calls.uncertain:
            return np.ones(self.calls.loci, bool)
        variances = self.trials * self.frequency * (1 - self.frequency)
        return self.calls.dosage_variances() <= _MOST_UNKNOWN * variances

    def marks(self, rows: NDArray[np.integer]) -> dict[str, NDArray[np.bool_]]:
        """Some rows, in the form of `used`."""
        chosen = np.isin(np.arange(self.calls.loci), rows, kind="table")
        marks = {kind: used.copy() for kind, used in self.used.items()}
        for used in marks.values():
            used[used], chosen = np.split(chosen, [used.sum()])
        return marks

    def narrowed(self, rows: NDArray[np.int64]) -> "Cohort":
        """At only these rows, in rising order."""
        if len(rows) == self.calls.loci:
            return self
        calls = self.calls.of_rows(rows)
        tallies = {name: getattr(self, name)[rows] for name in ("trials", "frequency", "places")}
        return replace(self, calls=calls, used=self.marks(rows), called=_called(calls), **tallies)

    def of_samples(self, kept: NDArray[np.bool_]) -> "Cohort":
        """As if only these samples had calls, whichever were set aside before."""
        calls = self.calls.of_everyone().of_samples(kept)
        trials, frequency = _frequencies(calls)
        return replace(self, calls=calls, trials=trials, frequency=frequency, called=_called(calls))


def _sexes(ds: xr.Dataset) -> NDArray[np.int8]:
    recorded = ds.sample_sex.values if "sample_sex" in ds else np.zeros(ds.sizes["samples"])
    return np.where(np.isin(recorded, (MALE, FEMALE)), recorded, UNKNOWN_SEX).astype(np.int8)


def _contigs(ds: xr.Dataset) -> Contigs:
    contigs = {}
    if "call_genotype" in ds or "cnv_copy_number" not in ds:
        variables.require(ds, "call_genotype", "variant_contig", "contig_id")
        contigs["variant"] = ds.variant_contig.values, ds.contig_id.values.astype(str).tolist()
    if "cnv_copy_number" in ds:
        variables.require(ds, "cnv_copy_number")
        index, names = pd.factorize(ds.cnv_contig.values if "cnv_contig" in ds else np.full(ds.sizes["cnvs"], ""))
        contigs["cnv"] = index, list(map(str, names))
    return contigs


def _differs_from_normal(
    copies: NDArray[np.int8], stated: NDArray[np.int8], haploid_sexes: NDArray[np.uint8], sexes: NDArray[np.int8]
) -> NDArray[np.int8]:
    """CNVs as one-allele calls. Where the normal number depends on sex, only those of known sex have a call.

    A file that has `stated` whether a call is normal needs no sex.
    """
    haploid = haploid_sexes[:, None] >> sexes & 1
    unsure = (haploid_sexes[:, None] > 0) & (sexes == UNKNOWN_SEX) & (haploid == 0)
    differs = np.where(stated >= 0, stated, np.where(unsure, MISSING, copies != 2 - haploid))
    return np.where(copies < 0, MISSING, differs).astype(np.int8)[..., None]


def _haploid_sexes(rules: ContigRules, names: list[str]) -> NDArray[np.uint8]:
    return np.array([rules.haploid_sexes(name) or 0 for name in names], np.uint8)


def _snp_loci(ds: xr.Dataset, used: NDArray[np.bool_], ploidy: Ploidy | None) -> Loci:
    likelihoods, dosages = (as_lazy(ds[name]) if name in ds else None for name in ("call_likelihood", "call_dosage"))
    return Loci(as_lazy(ds.call_genotype), used, ploidy, likelihoods, dosages)


def _cnv_loci(
    ds: xr.Dataset, used: NDArray[np.bool_], haploid_sexes: NDArray[np.uint8], sexes: NDArray[np.int8]
) -> Loci:
    copies = as_lazy(ds.cnv_copy_number)
    stated = as_lazy(ds.cnv_differs) if "cnv_differs" in ds else da.full_like(copies, MISSING)
    operands = copies, "ls", stated, "ls", da.from_array(haploid_sexes), "l", da.from_array(sexes), "s"
    present = da.blockwise(_differs_from_normal, "lsp", *operands, new_axes={"p": 1}, meta=np.empty((0, 0, 0), np.int8))
    return Loci(present, used)


def _frequencies(calls: Calls) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """From likelihoods, by expectation-maximisation."""
    everyone = np.ones((calls.samples, 1))
    if calls.uncertain:
        trials = calls.product(LOCI, (2, 2, 2), everyone)[:, 0].round()
    else:
        trials, alt = calls.allele_counts().T.astype(np.float32, order="C")
    for _ in range(_FREQUENCY_ROUNDS if calls.uncertain else 1):
        alt = calls.product(LOCI, (0, 1, 2), everyone)[:, 0] if calls.uncertain else alt
        frequency = np.divide(alt, trials, out=np.full_like(alt, 0.5), where=trials > 0).clip(0, 1)
        calls.prior = frequency.clip(_RAREST, 1 - _RAREST)
    return trials, frequency


def _called(calls: Calls) -> NDArray[np.bool_]:
    return calls.product(SAMPLES, (1, 1, 1), np.ones((calls.loci, 1)))[:, 0] > 0


def _places(ds: xr.Dataset, contigs: Contigs, used: Mapping[str, NDArray[np.bool_]]) -> NDArray[np.int64]:
    places, numbers = [], {"": 0, "0": 0}
    for kind, (index, names) in contigs.items():
        name = "variant_position" if kind == "variant" else "cnv_start"
        contig = np.array([numbers.setdefault(plain_name(each), len(numbers)) for each in names], np.int64)[index]
        positions = ds[name].values.astype(np.int64).clip(0) * (contig > 0) if name in ds else 0 * contig
        places.append(np.column_stack([contig, positions])[used[kind]])
    return np.vstack(places)


class _Loader:
    """Packs the calls, and packs them again whenever they show that it was done on a wrong belief."""

    def __init__(self, ds: xr.Dataset, executor: Executor, rules: ContigRules, used: Used) -> None:
        self._ds, self._executor, self._contigs = ds, executor, _contigs(ds)
        self.rules, self.sexes = rules, _sexes(ds)
        self.ploidy: Ploidy | None = None
        self.pack(used)

    def pack(self, used: Used) -> None:
        """Of these loci, those that the rules allow."""
        self.used = {
            kind: used[kind] & np.array(list(map(self.rules.is_used, names)), bool)[index]
            for kind, (index, names) in self._contigs.items()
        }
        if not any(map(np.any, self.used.values())):
            raise InputError("No locus lies on an autosome. To fit the other contigs, name them with --include.")
        sources = [_snp_loci(self._ds, self.used["variant"], self.ploidy)] if "variant" in self.used else []
        if "cnv" in self.used:
            index, names = self._contigs["cnv"]
            sources.append(_cnv_loci(self._ds, self.used["cnv"], _haploid_sexes(self.rules, names)[index], self.sexes))
        vars(self).pop("calls", None)  # Never hold the calls twice.
        self.calls = Calls(self._executor, sources, len(self.sexes))
        self.trials, self.frequency = _frequencies(self.calls)
        self.places = _places(self._ds, self._contigs, self.used)

    def _numbered_sex_contigs(self) -> dict[str, int]:
        found: dict[str, int] = {}
        for kind, (index, names) in self._contigs.items():
            numbers = np.array([self.rules.undecided_number(name) for name in names])
            if not numbers[index[self.used[kind]]].any():
                continue
            if kind == "variant":
                evidence = self.calls, self.frequency, sex.Numbering(index[self.used[kind]], numbers)
                self.sexes = sex.with_inferred_males(*evidence, self.sexes)
                shown = sex.by_haploid_calls(self.calls, evidence[2]) | sex.by_heterozygotes(*evidence, self.sexes)
            else:
                shown = sex.by_copy_numbers(self._ds.cnv_copy_number, sex.Numbering(index, numbers), self.sexes)
            found = {names[contig]: haploid_sexes for contig, haploid_sexes in shown.items()} | found
        return found

    def settle_ploidy(self) -> None:
        if found := self._numbered_sex_contigs():
            log.info("Numbered contigs that are no autosomes, since males have one copy: %s", some(found, 10))
            self.rules = self.rules.with_found(found)
        if "variant" in self.used:
            index, names = self._contigs["variant"]
            haploid_sexes = _haploid_sexes(self.rules, names)
            is_fitted = np.array(list(map(self.rules.is_used, names)), bool)
            if (haploid_sexes * is_fitted)[index[self.used["variant"]]].any():
                self.ploidy = find_ploidy(self._ds, self.calls, self.used["variant"], haploid_sexes, self.sexes)
        if found or self.ploidy:
            self.pack(self.used)

    def leave_out_implausible(self, expected: NDArray[np.floating] | None) -> Used:
        if not self.used.get("variant", np.False_).any():
            return {}
        variants = np.flatnonzero(self.used["variant"])
        alleles = self._ds.variant_allele.values[variants] if "variant_allele" in self._ds else None
        if expected is not None:
            expected = np.where(self.trials[: len(variants)] > 0, expected[variants], np.nan)
        rows = {
            REPEATED: repeated_rows(self.calls, self.places[: len(variants)], alleles),
            FLIPPED: flipped_rows(self.calls, self.frequency, alleles, self._ds.sample_id.values, expected),
        }
        everywhere = np.arange(len(self.used["variant"]))
        found = {reason: np.isin(everywhere, variants[each]) for reason, each in rows.items() if len(each)}
        if found:
            self.pack(self.used | {"variant": self.used["variant"] & ~np.any(list(found.values()), axis=0)})
        return found


def _left_out_contigs(contigs: Contigs, used: Used) -> dict[str, int]:
    left_out: Counter[str] = Counter()
    for kind, (index, names) in contigs.items():
        left_out.update({names[contig]: int(n) for contig, n in enumerate(np.bincount(index[~used[kind]])) if n})
    if left_out:
        counts = some((f"{name}: {count:,}" for name, count in left_out.items()), 10)
        log.info("Left out %d sex-linked or mitochondrial loci (%s). See --include", left_out.total(), counts)
    return dict(left_out)


def checked_cohort(
    ds: xr.Dataset,
    executor: Executor,
    wanted: Mapping[str, NDArray[np.bool_]] | None,
    choices: Mapping[str, str | Iterable[str]],
    source: str,
    varied: bool,
    expected: NDArray[np.floating] | None = None,
) -> Cohort:
    """`source` names the dataset in a refusal, and `varied` says that some locus must differ between samples."""
    contigs = _contigs(ds)
    present = dict.fromkeys(name for _, names in contigs.values() for name in names)
    rules = ContigRules.of(present, strict=wanted is None, **choices)
    asked = {
        kind: np.ones(len(index), bool) & (wanted.get(kind, False) if wanted else True)
        for kind, (index, _) in contigs.items()
    }
    loader = _Loader(ds, executor, rules, asked)
    loader.settle_ploidy()
    left_out = _left_out_contigs(contigs, loader.used) if wanted is None else {}

    snps = int(np.sum(loader.used.get("variant", 0)))
    census = take_census(loader.calls, snps)
    is_uniform = varied and not ((loader.frequency > 0) & (loader.frequency < 1) & (loader.trials > 0)).any()
    refuse_implausible(ds, census, bool(loader.trials.any()), is_uniform, source)
    implausible = loader.leave_out_implausible(expected)
    # The census is of SNPs, and of their likeliest calls.
    is_whole = snps == loader.calls.loci and not loader.calls.uncertain
    called = census.calls > 0 if is_whole else _called(loader.calls)
    tallies = loader.trials, loader.frequency, called, loader.places
    return Cohort(loader.calls, loader.used, left_out, *tallies, census, loader.ploidy, implausible)


def load_cohort(
    ds: xr.Dataset,
    executor: Executor,
    wanted: Mapping[str, NDArray[np.bool_]] | None = None,
    expected: NDArray[np.floating] | None = None,
    /,
    **choices: str | Iterable[str],
) -> Cohort:
    """Pack the calls on the contigs that `choices` (see `ContigRules`) and the calls themselves allow.

    With `wanted`, which is like `Cohort.used`, only those loci are, and they need not vary. A model's
    `expected` ALT frequency of each variant shows whether the input is on its strand.
    """
    loci = ds.sizes.get("variants", 0) + ds.sizes.get("cnvs", 0)
    varied = wanted is None and loci >= FEWEST_JUDGED
    cohort = checked_cohort(ds, executor, wanted, choices, "The input", varied, expected)
    if not cohort.called.all():
        uncalled = ds.sample_id.values[~cohort.called]
        log.warning("Samples with no calls, and so no estimate: %d (%s)", len(uncalled), some(uncalled))
    return cohort
