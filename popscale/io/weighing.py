"""What each call of a chunk counts as: a call, likelihoods, an imputed dosage, or nothing."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import or_
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.io.fields import (
    DEPTH_FIELDS,
    LIKELIHOOD_FIELDS,
    POSTERIOR_FIELDS,
    Fields,
    Flags,
    Floats,
    Genotypes,
    Opener,
    global_calls,
)
from popscale.io.layouts import ROUNDING, Reading, normalised
from popscale.variables import MISSING, PADDING

#: A GT with this share of the likelihood is confident. It is a GQ of 20.
_SURE = 0.99
#: A dosage this near to a whole number gives a hard call, as in PLINK 2.
_NEAR = 0.1

_CERTAIN = np.vstack([np.eye(3), np.full(3, 1 / 3)]).astype(np.float32)
#: The calls with 0, 1 and 2 ALT alleles, of a diploid and of a haploid.
_HARD_CALLS = np.array([[(0, 0), (0, 1), (1, 1)], [(0, PADDING), (1, PADDING), (1, PADDING)]], np.int8)


@dataclass(frozen=True)
class Rule:
    numbers: Mapping[str, str]
    keep_failed: bool = False
    absent_as_ref: bool = False
    #: The fields that may stand in for a GT.
    reads: tuple[str, ...] = ()
    posteriors: tuple[str, ...] = ()
    #: Whether they do so even for a confident or phased one.
    always: bool = False


class Evidence(NamedTuple):
    calls: Genotypes
    phased: Flags
    #: These have no rows unless the rule names their fields.
    likelihoods: Floats
    dosages: Floats


def genotype_of(calls: NDArray[Any]) -> NDArray[np.uint8]:
    """0, 1 or 2 ALT alleles, or 3 if one is missing. A haploid call reads as a homozygote."""
    # NumPy is several times faster on adjacent bytes, and with no `where`.
    first, last = calls[..., 0].copy(), calls[..., -1].copy()
    is_haploid = last == PADDING
    alts = (first > 0).view(np.uint8) + ((last > 0) | (is_haploid & (first > 0)))
    is_missing = (first < 0) | ((last < 0) & ~is_haploid)
    return alts | is_missing * np.uint8(3)


def certain_likelihoods(calls: NDArray[Any]) -> Floats:
    """Calls as likelihoods."""
    return _CERTAIN.take(genotype_of(calls), axis=0)


def absent_as_homozygous(calls: NDArray[Any]) -> NDArray[Any]:
    """A lone `.` is an absent call of any ploidy, and most are diploid."""
    return np.where((calls == MISSING) | (calls[..., :1] == MISSING) & (calls == PADDING), 0, calls)


def _has_any(fields: Fields, names: tuple[str, ...]) -> Flags:
    """`[rows, 1]`."""
    return reduce(or_, map(fields.has, names), np.zeros(len(fields.alleles), bool))[:, None]


def _is_flat(logs: Floats) -> Flags:
    return (logs[0] == logs[2]) & ((logs[1] == logs[0]) | (logs[1] == -np.inf))


def _is_settled(calls: Genotypes, phased: Flags) -> Flags:
    """Phased calls were made with more than their own reads. A haploid one goes with its record."""
    first, second = calls[..., 0], calls[..., 1]
    if not phased.any():
        return phased
    return (first >= 0) & ((phased & (second >= 0)) | ((second == PADDING) & phased.any(axis=1, keepdims=True)))


def _reading(fields: Fields, rule: Rule, calls: Genotypes, chosen: Flags, strict: bool) -> Reading:
    places = np.flatnonzero(chosen)
    rows = places // chosen.shape[1]
    cells = rows, places - rows * chosen.shape[1]
    return Reading(fields, rule.numbers, strict, cells, calls.reshape(-1, 2).take(places, axis=0))


def _imputed(reading: Reading, names: tuple[str, ...], logs: Floats) -> tuple[Floats, Flags]:
    """The dosages that imputation gave, given the calls' PL or GL.

    A caller's own posteriors come with those, and add only its prior. It leaves GT missing if there are no reads.
    """
    if not names:
        return np.full(len(reading.calls), np.nan, np.float32), np.zeros(len(reading.calls), bool)
    dosages, is_haploid = reading.dosages(name for name in names if not name.endswith("GP"))
    lacking = np.isnan(dosages) & np.isnan(logs[0])
    dosages[lacking], is_haploid[lacking] = reading.of(lacking).dosages(name for name in names if name.endswith("GP"))
    dosages[_is_flat(logs) & (reading.calls[:, 0] == MISSING)] = np.nan
    return dosages, is_haploid


def _call_from_dosages(fields: Fields, rule: Rule, calls: Genotypes) -> None:
    """Give a hard call, or at least a ploidy, to each call that has a dosage and no GT."""
    reading = _reading(fields, rule, calls, _has_any(fields, POSTERIOR_FIELDS) & (calls[..., 0] == MISSING), False)
    dosages, is_haploid = _imputed(reading, POSTERIOR_FIELDS, reading.log_likelihoods(LIKELIHOOD_FIELDS))
    counts = np.nan_to_num(dosages).round().astype(np.intp)
    found = _HARD_CALLS[is_haploid.view(np.uint8), counts]
    # A dosage does not say which of several ALT alleles it is.
    is_sure = (np.abs(dosages - counts) <= _NEAR + 1e-6) & ((counts == 0) | (fields.alleles[reading.cells[0]] == 2))
    found[~is_sure[:, None] & (found >= 0)] = MISSING
    calls[reading.cells] = np.where(np.isnan(dosages)[:, None], reading.calls, found)


def _without_reads(fields: Fields, rule: Rule, calls: Genotypes) -> Flags:
    """The unimputed calls that nothing supports."""
    unread = np.zeros(calls.shape[:2], bool)
    tells_reads = _has_any(fields, ("DP", *LIKELIHOOD_FIELDS, *DEPTH_FIELDS))
    # Where the reads have been stripped from a record, a GQ of 0 is all that is left of having none.
    only_quality = _has_any(fields, ("GQ",)) & ~tells_reads & ~_has_any(fields, POSTERIOR_FIELDS)
    if only_quality.any():
        unread = only_quality & (fields.values("GQ") == 0) & (calls[..., 0] >= 0) & ~_is_settled(calls, fields.phased)
    if not tells_reads.any():
        return unread
    depth = fields.values("DP") if fields.has("DP").any() else np.broadcast_to(np.nan, unread.shape)
    doubted = depth == 0
    for name in LIKELIHOOD_FIELDS + DEPTH_FIELDS * bool(np.isnan(depth).any()):
        if fields.has(name).any():
            doubted |= fields.starts_level(name)
    reading = _reading(fields, rule, calls, doubted & (calls[..., 0] >= 0) & ~_is_settled(calls, fields.phased), False)
    logs, depth = reading.log_likelihoods(LIKELIHOOD_FIELDS), depth[reading.cells]
    is_unread = (depth == 0) | _is_flat(logs)
    # AD leaves out the reads that tell no allele, so its zeros count only where nothing else speaks.
    silent = np.isnan(depth) & np.isnan(logs[0])
    is_unread[silent] = reading.of(silent).log_likelihoods(DEPTH_FIELDS)[0] == 0
    is_unread[is_unread] = np.isnan(_imputed(reading.of(is_unread), POSTERIOR_FIELDS, logs[:, is_unread])[0])
    unread[reading.cells] |= is_unread
    return unread


def screen(fields: Fields, rule: Rule) -> tuple[Genotypes, Flags]:
    """The hard calls, and which were made missing."""
    calls = global_calls(fields)
    if _has_any(fields, POSTERIOR_FIELDS).any():
        _call_from_dosages(fields, rule, calls := calls.copy())
    if rule.absent_as_ref:
        calls = absent_as_homozygous(calls)
    void = _without_reads(fields, rule, calls)
    if fields.has("FT").any() and not rule.keep_failed:
        void |= fields.failed()
    if void.any():
        calls = np.where(void[..., None] & (calls != PADDING), np.int8(MISSING), calls)
    return calls, void


def _uncertain(fields: Fields, rule: Rule, calls: Genotypes, void: Flags) -> tuple[Reading, Floats, Floats]:
    """The calls that may be in doubt, with their `[3, cells]` likelihoods and dosages, NaN where GT stands."""
    is_open = ~void & _has_any(fields, rule.reads + rule.posteriors)
    reading = _reading(fields, rule, calls, is_open & (rule.always | ~_is_settled(calls, fields.phased)), True)
    logs = reading.log_likelihoods(name for name in rule.reads if name in LIKELIHOOD_FIELDS)
    dosages, is_haploid = _imputed(reading, rule.posteriors, logs)
    logs[:, ~np.isnan(dosages)] = np.nan
    lacking = np.isnan(logs[0]) & np.isnan(dosages)
    logs[:, lacking] = reading.of(lacking).log_likelihoods(name for name in rule.reads if name in DEPTH_FIELDS)
    # A GT that the screen kept has other support.
    logs[:, _is_flat(logs)] = np.nan
    likelihoods = normalised(logs)
    if not rule.always:
        genotype = genotype_of(reading.calls)
        is_called = genotype == np.arange(3, dtype=np.uint8)[:, None]
        likelihoods[:, (is_called & (likelihoods >= _SURE)).any(axis=0)] = np.nan
    if rule.posteriors and not rule.always:
        dosages[np.abs(dosages + dosages * is_haploid - genotype) <= ROUNDING] = np.nan
    return reading, likelihoods, dosages


def weigh(rule: Rule, opener: Opener) -> Evidence:
    fields = opener(1)
    calls, void = screen(fields, rule)
    likelihoods: Floats = np.empty((0, 0, 3), np.float32)
    dosages: Floats = np.empty((0, 0), np.float32)
    if rule.reads or rule.posteriors:
        reading, doubtful, imputed = _uncertain(fields, rule, calls, void)
    if rule.reads:
        likelihoods, in_doubt = certain_likelihoods(calls), np.flatnonzero(~np.isnan(doubtful[0]))
        rows, samples = reading.cells
        places = 3 * (rows * void.shape[1] + samples).take(in_doubt)
        for genotype, values in enumerate(doubtful):
            likelihoods.reshape(-1)[genotype:][places] = values.take(in_doubt)
    if rule.posteriors:
        dosages = np.full(void.shape, np.nan, np.float32)
        dosages[reading.cells] = imputed
    return Evidence(calls, fields.phased, likelihoods, dosages)


def count_doubts(rule: Rule, step: int, opener: Opener) -> NDArray[np.int64]:
    """For each sample, at every so many rows: its calls with any evidence, by likelihoods, by dosage, and void."""
    fields = opener(step)
    calls, void = screen(fields, rule)
    reading, likelihoods, dosages = _uncertain(fields, rule, calls, void)
    marks = np.zeros((4, *void.shape), bool)
    marks[1][reading.cells], marks[2][reading.cells], marks[3] = ~np.isnan(likelihoods[0]), ~np.isnan(dosages), void
    marks[0] = (calls[..., 0] >= 0) | marks[1] | marks[2]
    return marks.sum(axis=1)


def count_failures(opener: Opener) -> int:
    fields = opener(1)
    return int(fields.failed().sum()) if fields.has("FT").any() else 0
