"""What an input's calls count as. `docs/evidence.md` has the rules, and `weighing` applies them to each call."""

import logging
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from operator import attrgetter
from typing import Any, Literal

import dask
import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.errors import InputError, OptionError, some
from popscale.io.fields import (
    DEPTH_FIELDS,
    EVIDENCE_FIELDS,
    LIKELIHOOD_FIELDS,
    POSTERIOR_FIELDS,
    Flags,
    Floats,
    Format,
    stored_format,
)
from popscale.io.layouts import READ_ERROR, ROUNDING, logs_of_depths, normalised
from popscale.io.lazy import as_lazy, slices
from popscale.io.weighing import Rule, absent_as_homozygous, certain_likelihoods, count_doubts, count_failures, weigh
from popscale.variables import MISSING

__all__ = ["READ_ERROR", "certain_likelihoods", "from_depths", "with_evidence"]

log = logging.getLogger(__name__)

_READS = (*LIKELIHOOD_FIELDS, *DEPTH_FIELDS)
#: What --evidence can name, and the fields that it then takes.
_ASKED = {"PL": ("PL", "LPL"), "GL": ("GL", "LGL"), "AD": DEPTH_FIELDS, "DS": POSTERIOR_FIELDS, "GP": ("GP", "LGP")}
#: FILTER values that fail nothing: Minimac's marks of typed sites, and DeepVariant's of homozygous ones.
_HARMLESS_FILTERS = ("PASS", "GENOTYPED", "GENOTYPED_ONLY", "RefCall")

# Likelihoods take 16 times the memory of calls. Below these shares of doubtful calls they change nothing, and
# the calls stand. Dosages get the lower share because their doubt gathers at the common SNPs, which matter most.
_DOUBTFUL_READS, _DOUBTFUL_DOSAGES = 0.1, 0.01
# A single sample passes a share by this many standard errors, so that none of a million does by chance.
_STANDARD_ERRORS = 5
_PROBED_CHUNKS, _PROBED_CALLS, _PROBED_ROWS = 16, 2**18, 400


def from_depths(depths: NDArray[Any], error: float = READ_ERROR) -> Floats:
    """`[..., 3]` likelihoods from the reads of REF and of each ALT."""
    depths = np.fmax(depths, 0, dtype=np.float32)
    logs = logs_of_depths(depths[..., 0], depths[..., 1:].sum(axis=-1), error)
    return np.stack(list(normalised(logs)), axis=-1)


def _probed_rows(array: da.Array) -> list[int]:
    """Some rows of chunks, from the first to the last."""
    return np.unique(np.linspace(0, array.numblocks[0] - 1, _PROBED_CHUNKS).round()).astype(int).tolist()


def _probe(form: Format, rule: Rule) -> NDArray[np.int64]:
    """`count_doubts` of each sample, at variants spread over the input."""
    rows, samples = _probed_rows(form.openers), form.openers.shape[1]
    wanted = max(_PROBED_ROWS, _PROBED_CALLS // samples)
    step = max(1, sum(form.openers.chunks[0][row] for row in rows) // wanted)
    count, openers = dask.delayed(partial(count_doubts, rule, step), pure=False), form.openers.to_delayed()
    (found,) = dask.compute([[count(opener) for opener in openers[row]] for row in rows])
    return np.sum([np.hstack(row) for row in found], axis=0)


def _is_common(doubtful: NDArray[np.int64], counted: NDArray[np.int64], share: float) -> bool:
    """In all calls together, or in those of any one sample."""
    margins = _STANDARD_ERRORS * np.sqrt(share * (1 - share) * counted + 1)
    return bool(doubtful.sum() > share * counted.sum() or (doubtful > share * counted + margins).any())


def _needed(form: Format, rule: Rule) -> Rule:
    """With the fields that leave calls in doubt."""
    reads = tuple(name for name in _READS if name in form.numbers)
    posteriors = tuple(name for name in POSTERIOR_FIELDS if name in form.numbers)
    counted, by_reads, by_dosage, _ = _probe(form, replace(rule, reads=reads, posteriors=posteriors))
    return replace(
        rule,
        reads=reads if _is_common(by_reads, counted, _DOUBTFUL_READS) else (),
        posteriors=posteriors if _is_common(by_dosage, counted, _DOUBTFUL_DOSAGES) else (),
    )


def _forced(source: str, form: Format, rule: Rule, asked: str) -> Rule:
    names = tuple(name for name in _ASKED[asked] if name in form.numbers)
    if not names:
        raise InputError(f"{source} has no {asked} field. Leave out --evidence, or give inputs that all have it.")
    is_imputed = names[0] in POSTERIOR_FIELDS
    return replace(rule, reads=() if is_imputed else names, posteriors=names if is_imputed else (), always=True)


def _weighed(form: Format, rule: Rule) -> xr.Dataset:
    evidence = form.openers.map_blocks(partial(weigh, rule), meta=np.empty((0, 0), object))

    def part(name: str, dtype: Any, *last: int) -> da.Array:
        axes, meta = "vsx"[: 2 + len(last)], np.empty((0,) * (2 + len(last)), dtype)
        return da.blockwise(
            attrgetter(name), axes, evidence, "vs", new_axes=dict(zip("x", last, strict=False)), meta=meta
        )

    calls = part("calls", np.int8, 2)
    found = {"call_genotype": calls, "call_genotype_mask": calls < 0, "call_genotype_phased": part("phased", np.bool_)}
    if rule.reads:
        found["call_likelihood"] = part("likelihoods", np.float32, 3)
    if rule.posteriors:
        found["call_dosage"] = part("dosages", np.float32)
    return variables.dataset(**found)


def _from_fields(source: str, ds: xr.Dataset, form: Format, is_stored: bool, rule: Rule, asked: str) -> xr.Dataset:
    has_posteriors = not form.numbers.keys().isdisjoint(POSTERIOR_FIELDS)
    has_calls = is_stored or has_posteriors or not form.numbers.keys().isdisjoint(("GT", "LGT"))
    has_more = has_posteriors or not form.numbers.keys().isdisjoint(_READS)
    if not has_calls and (asked == "CALLS" or not has_more):
        raise InputError(
            f"{source} has no calls (GT){', and no likelihoods or dosages' * (not has_more)}. "
            "Give a file with GT, PL, GL, AD, DS or GP."
        )
    if asked in _ASKED:
        rule = _forced(source, form, rule, asked)
    elif asked == "AUTO" and has_more:
        rule = _needed(form, rule)
        if has_posteriors and not rule.posteriors:
            log.info("%s: the calls are phased or sure, so any dosages are not used. See --evidence DS", source)
    if "FT" in form.numbers and not rule.keep_failed:
        failures = sum(dask.compute(*map(dask.delayed(count_failures, pure=False), form.openers.to_delayed().flat)))
        if failures:
            log.info("%s: left out %s calls that fail FT. See --keep-filtered", source, f"{failures:,}")
    # A store keeps each field apart, and reading them all for nothing would take several times as long.
    may_stand = is_stored and not (rule.reads or has_posteriors or "FT" in form.numbers)
    if may_stand and not _probe(form, rule)[-1].any():
        return _filled(ds) if rule.absent_as_ref else ds
    # A store's own dimension counts the genotypes of all alleles.
    kept = ds.drop_dims("genotypes", errors="ignore") if rule.reads else ds
    return kept.drop_vars(["call_genotype", "call_genotype_mask"], errors="ignore").assign(_weighed(form, rule))


def _filled(ds: xr.Dataset) -> xr.Dataset:
    calls = as_lazy(ds.call_genotype).rechunk({2: -1})
    calls = calls.map_blocks(absent_as_homozygous, meta=np.empty((0, 0, 0), calls.dtype))
    return ds.assign(variables.dataset(call_genotype=calls, call_genotype_mask=calls < 0))


def _has_fractions(ds: xr.Dataset) -> bool:
    """Whether `call_dosage` says more than the calls. One chunk mostly shows that it does."""
    dosages, calls = as_lazy(ds.call_dosage), as_lazy(ds.call_genotype)[..., 0]
    doubtful = (da.fabs(dosages - dosages.round()) > ROUNDING) | ((dosages >= 0) & (calls == MISSING))
    totals = np.zeros((2, dosages.shape[1]), np.int64)
    for rows in (slices(dosages.chunks[0])[row] for row in _probed_rows(dosages)):
        totals += dask.compute(doubtful[rows].sum(axis=0), (doubtful | (calls >= 0))[rows].sum(axis=0))
        if _is_common(totals[0], totals[1], _DOUBTFUL_DOSAGES):
            return True
    return False


def _as_given(source: str, ds: xr.Dataset, rule: Rule, asked: str) -> xr.Dataset:
    """For an input with no FORMAT fields, or one whose reader or writer has weighed them."""
    if asked == "CALLS" and not ds.attrs.get("has_calls", True):
        raise InputError(f"{source} has likelihoods but no calls. Call its genotypes with popscale phase.")
    if asked in _ASKED and ("call_dosage" if asked in POSTERIOR_FIELDS else "call_likelihood") not in ds:
        raise InputError(f"{source} has no {asked} field. Leave out --evidence, or give inputs that all have it.")
    if asked == "CALLS":
        ds = ds.drop_vars(["call_likelihood", "call_dosage"], errors="ignore")
    if asked == "AUTO" and "call_dosage" in ds and not _has_fractions(ds):
        ds = ds.drop_vars("call_dosage")
    return _filled(ds) if rule.absent_as_ref and "call_genotype" in ds and "call_likelihood" not in ds else ds


def _failing(ds: xr.Dataset) -> Flags:
    """`[variants, filters]`. A record that has PASS beside other names passes."""
    names, marks = ds.filter_id.values, ds.variant_filter.values
    return marks & ~np.isin(names, _HARMLESS_FILTERS) & ~marks[:, names == "PASS"].any(axis=1, keepdims=True)


def _without_failed_records(source: str, ds: xr.Dataset, keep_places: bool) -> xr.Dataset:
    """With `keep_places` they stay, with no calls, since a site that is absent would be taken as REF."""
    if "variant_filter" not in ds or "filter_id" not in ds or not (failing := _failing(ds)).any():
        return ds
    failed, names = failing.any(axis=1), some(ds.filter_id.values[failing.any(axis=0)], 6)
    if failed.all():
        raise InputError(f"Every record of {source} fails FILTER ({names}). Give --keep-filtered to use them.")
    log.info("%s: left out %s records that fail FILTER (%s). See --keep-filtered", source, f"{failed.sum():,}", names)
    if not keep_places:
        return ds.isel(variants=~failed)
    nothing = {"call_genotype": MISSING, "call_genotype_mask": True, "call_likelihood": 1 / 3, "call_dosage": np.nan}
    passes = xr.Variable("variants", ~failed)
    return ds.assign(
        {name: ds[name].where(passes, ds[name].dtype.type(nothing[name])) for name in nothing if name in ds}
    )


def _with_evidence(source: str, ds: xr.Dataset, rule: Rule, asked: str) -> xr.Dataset:
    form: Format | None = ds.attrs.get("format")
    stored = [name for name in EVIDENCE_FIELDS if f"call_{name}" in ds]
    is_weighed = ("call_likelihood" in ds or "call_dosage" in ds) and asked not in stored
    is_stored = form is None and bool(stored) and "call_genotype" in ds and not is_weighed
    if is_stored:
        ds = ds.drop_vars(["call_likelihood", "call_dosage"], errors="ignore")
        form = stored_format(ds, source, stored)
    ds = ds.drop_vars([f"call_{name}" for name in stored if name in _READS])
    if form is None:
        ds = _as_given(source, ds, rule, asked)
    else:
        ds = _from_fields(source, ds, form, is_stored, replace(rule, numbers=form.numbers), asked)
    own = {key: value for key, value in ds.attrs.items() if key not in ("format", "has_calls", "vcf_version")}
    return ds.drop_attrs(deep=False).assign_attrs(own)


def with_evidence(
    parts: Mapping[str, xr.Dataset],
    evidence: str,
    keep_filtered: bool | Literal["sites"] = False,
    absent_as_ref: bool = False,
) -> dict[str, xr.Dataset]:
    """Each input with its calls screened, and with `call_likelihood` or `call_dosage` if they are needed."""
    asked = {"GT": "CALLS", "HDS": "DS"}.get(evidence.upper(), evidence.upper())
    if asked not in ("AUTO", "CALLS", *_ASKED):
        raise OptionError(f"--evidence cannot be {evidence}. Give auto, calls, PL, GL, AD or DS.")
    rule = Rule({}, keep_failed=keep_filtered is True, absent_as_ref=absent_as_ref)
    weighed = {}
    for source, ds in parts.items():
        ds = _with_evidence(source, ds, rule, asked)
        weighed[source] = ds if keep_filtered else _without_failed_records(source, ds, keep_places=absent_as_ref)
        if absent_as_ref:
            # How many variants there were, so that a later selection can be told from their absence.
            weighed[source].attrs["absent_as_ref"] = ds.sizes.get("variants", 0)
    kinds = {"call_likelihood": "genotype likelihoods", "call_dosage": "imputed dosages"}
    if used := [kind for name, kind in kinds.items() if any(name in ds for ds in weighed.values())]:
        log.info("Evidence: %s%s", " and ".join(used), ", where calls are in doubt" * (asked == "AUTO"))
    return weighed
