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
from popscale.engine.executor import Executor
from popscale.errors import InputError, some
from popscale.io.lazy import as_lazy
from popscale.io.sites import plain_name
from popscale.variables import FEMALE, MALE, MISSING, UNKNOWN_SEX

log = logging.getLogger(__name__)

_FREQUENCY_ROUNDS, _RAREST = 8, 1e-4

#: For variants and for CNVs: each locus's index into a list of contig names.
Contigs = dict[str, tuple[NDArray[np.integer], list[str]]]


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

    @property
    def snps(self) -> int:
        return int(np.sum(self.used.get("variant", 0)))

    @property
    def minor_frequency(self) -> NDArray[np.float64]:
        """From whole counts, so that a locus ties with its mirror image."""
        trials = self.trials.astype(np.float64)
        alts = np.rint(self.frequency * trials)
        return np.minimum(alts, trials - alts) / np.maximum(trials, 1)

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

    def of_samples(self, kept: NDArray[np.bool_], tally: bool = True) -> "Cohort":
        """As if only these samples had calls, whichever were set aside before."""
        calls = self.calls.of_everyone().of_samples(kept)
        if not tally:
            return replace(self, calls=calls, called=self.called & kept)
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
    copies: NDArray[np.int8], haploid_sexes: NDArray[np.uint8], sexes: NDArray[np.int8]
) -> NDArray[np.int8]:
    """CNVs as one-allele calls. Where the normal number depends on sex, only those of known sex have a call."""
    haploid = haploid_sexes[:, None] >> sexes & 1
    unsure = (haploid_sexes[:, None] > 0) & (sexes == UNKNOWN_SEX) & (haploid == 0)
    return np.where((copies < 0) | unsure, MISSING, copies != 2 - haploid).astype(np.int8)[..., None]


def _loci(
    ds: xr.Dataset,
    kind: str,
    index: NDArray[np.integer],
    names: list[str],
    rules: ContigRules,
    sexes: NDArray[np.int8],
    used: NDArray[np.bool_],
) -> Loci:
    haploid_sexes = np.array([rules.haploid_sexes(name) or 0 for name in names], np.uint8)[index]
    if kind == "variant":
        return Loci(as_lazy(ds.get("call_likelihood", ds.call_genotype)), used, haploid_sexes)
    operands = as_lazy(ds.cnv_copy_number), "ls", da.from_array(haploid_sexes), "l", da.from_array(sexes), "s"
    present = da.blockwise(_differs_from_normal, "lsp", *operands, new_axes={"p": 1}, meta=np.empty((0, 0, 0), np.int8))
    return Loci(present, used, np.zeros_like(haploid_sexes))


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


def load_cohort(
    ds: xr.Dataset,
    executor: Executor,
    wanted: Mapping[str, NDArray[np.bool_]] | None = None,
    **choices: str | Iterable[str],
) -> Cohort:
    """Pack the calls on the contigs that `choices` (see `ContigRules`) and the calls themselves allow.

    With `wanted`, which is like `Cohort.used`, only those loci are.
    """
    contigs, sexes = _contigs(ds), _sexes(ds)
    present = dict.fromkeys(name for _, names in contigs.values() for name in names)
    rules = ContigRules.of(present, strict=wanted is None, **choices)

    def allowed(rules: ContigRules) -> dict[str, NDArray[np.bool_]]:
        used = {
            kind: np.array(list(map(rules.is_used, names)), bool)[index] for kind, (index, names) in contigs.items()
        }
        used = {kind: marks & (wanted.get(kind, False) if wanted else True) for kind, marks in used.items()}
        if not any(map(np.any, used.values())):
            raise InputError("No locus lies on an autosome. To fit the other contigs, name them with --include.")
        return used

    def pack(rules: ContigRules, used: dict[str, NDArray[np.bool_]]) -> Calls:
        return Calls(executor, [_loci(ds, kind, *contigs[kind], rules, sexes, used[kind]) for kind in contigs], sexes)

    calls = pack(rules, used := allowed(rules))
    trials, frequency = _frequencies(calls)
    found: dict[str, int] = {}
    for kind, (index, names) in contigs.items():
        numbers = np.array([rules.undecided_number(name) for name in names])
        if not numbers[index[used[kind]]].any():
            continue
        if kind == "variant":
            numbering = sex.Numbering(index[used[kind]], numbers)
            sexes = sex.with_inferred_males(calls, frequency, numbering, sexes)
            shown = sex.by_haploid_calls(calls, numbering) | sex.by_heterozygotes(calls, frequency, numbering, sexes)
        else:
            shown = sex.by_copy_numbers(ds.cnv_copy_number, sex.Numbering(index, numbers), sexes)
        found = {names[contig]: haploid_sexes for contig, haploid_sexes in shown.items()} | found
    if found:
        log.info("Numbered contigs that are no autosomes, since males have one copy: %s", some(found, 10))
        rules = rules.with_found(found)
        del calls  # Never hold the calls twice.
        calls = pack(rules, used := allowed(rules))
        trials, frequency = _frequencies(calls)

    left_out: Counter[str] = Counter()
    for kind, (index, names) in contigs.items() if wanted is None else ():
        left_out.update({names[contig]: int(n) for contig, n in enumerate(np.bincount(index[~used[kind]])) if n})
    if left_out:
        counts = some((f"{name}: {count:,}" for name, count in left_out.items()), 10)
        log.info("Left out %d sex-linked or mitochondrial loci (%s). See --include", left_out.total(), counts)

    called = _called(calls)
    if not called.any():
        raise InputError("Every call is missing. Give genotypes, which in a VCF means the GT field.")
    if not called.all():
        log.warning(
            "Samples with no calls, and so no estimate: %d (%s)", (~called).sum(), some(ds.sample_id.values[~called])
        )
    return Cohort(calls, used, dict(left_out), trials, frequency, called, _places(ds, contigs, used))
