"""Genotype likelihoods from read depths, PL or GL, and the rule for using them in place of the calls."""

import logging
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.errors import InputError, OptionError
from popscale.io.lazy import as_lazy

log = logging.getLogger(__name__)

Floats = NDArray[np.float32]

#: The chance that a read shows the wrong allele.
READ_ERROR = 0.01
#: Best first. The first is what a Beagle file has, and the second what a store of ours may.
FIELDS = ("LIKELIHOOD", "likelihood", "PL", "GL", "AD")
# Calls are in doubt if more than this share of those with any reads has so low a likelihood.
_DOUBTFUL_SHARE, _SURE, _JUDGED_VARIANTS = 0.1, 0.99, 2000


def _normalised(likelihoods: Floats) -> Floats:
    """Flat where there are none."""
    totals = likelihoods[..., :1] + likelihoods[..., 1:2] + likelihoods[..., 2:]
    return np.divide(likelihoods, totals, out=np.full_like(likelihoods, 1 / 3), where=totals > 0)


def _from_logs(logs: Floats) -> Floats:
    """From base-10 logarithms in VCF's order of genotypes, NaN where absent. Every ALT counts alike."""
    best = np.full((3, *logs.shape[:2]), -np.inf, np.float32)
    pairs = [(a, b) for b in range(logs.shape[2]) for a in range(b + 1)]
    for column, (a, b) in enumerate(pairs[: logs.shape[2]]):
        np.fmax(best[(a > 0) + (b > 0)], logs[..., column], out=best[(a > 0) + (b > 0)])
    # Two values are those of a haploid call, which reads as a homozygote.
    haploid = np.isnan(logs[..., 2]) if logs.shape[2] > 2 else np.True_
    best[1], best[2] = np.where(haploid, -np.inf, best[1]), np.where(haploid, best[1], best[2])
    known = np.isfinite(most := best.max(axis=0)) & ~np.isnan(logs[..., min(1, logs.shape[2] - 1)])
    return _normalised(
        np.stack(list(np.exp(np.float32(np.log(10)) * (best - np.where(known, most, 0)).clip(max=0)) * known), axis=2)
    )


def from_depths(depths: NDArray[Any], error: float = READ_ERROR) -> Floats:
    """Each allele's reads are Poisson. Given their total, that leaves a binomial."""
    depths = np.fmax(depths, 0, dtype=np.float32)
    ref, alt = depths[..., :1], depths[..., 1:].sum(axis=2, keepdims=True)
    shares = np.array([error, 0.5, 1 - error], np.float32)
    return _from_logs(alt * np.log10(shares) + ref * np.log10(1 - shares))


def certain_likelihoods(calls: NDArray[Any]) -> Floats:
    """Calls as likelihoods. A haploid call reads as a homozygote."""
    first = calls[..., 0]
    second = np.where(calls[..., -1] == variables.PADDING, calls[..., 0], calls[..., -1])
    counts = np.where((first | second) < 0, 3, (first > 0).view(np.uint8) + (second > 0))
    return np.vstack([np.eye(3), np.full(3, 1 / 3)]).astype(np.float32)[counts]


def _converted(name: str, values: NDArray[Any]) -> Floats:
    if name == "AD":
        return from_depths(values)
    if name == "PL":
        return _from_logs(np.where(values >= 0, values.astype(np.float32) / -10, np.float32(np.nan)))
    return _from_logs(values.astype(np.float32)) if name == "GL" else _normalised(values.astype(np.float32, copy=False))


def _likelihoods(ds: xr.Dataset, name: str) -> da.Array:
    values = as_lazy(ds[f"call_{name}"]).rechunk({2: -1})
    return da.map_blocks(
        _converted, name, values, chunks=(*values.chunks[:2], (3,)), meta=np.empty((0, 0, 0), np.float32)
    )


def _chosen(ds: xr.Dataset) -> str:
    """By the first variants: the first field with any data, unless it leaves the calls sure or they are phased."""
    for name in (name for name in FIELDS if f"call_{name}" in ds):
        if name.lower() == "likelihood":
            return name
        likelihoods = _likelihoods(ds, name)
        head = slice(min(_JUDGED_VARIANTS, likelihoods.chunks[0][0])), slice(likelihoods.chunks[1][0])
        phased = ds.call_genotype_phased.data[head] if "call_genotype_phased" in ds else False
        best, calls, phased = da.compute(likelihoods[head].max(axis=2), ds.call_genotype.data[head], phased)
        if not (read := best > 0.34).any():
            continue
        heterozygous = (calls[..., 0] != calls[..., -1]) & (calls.min(axis=2) >= 0)
        is_phased = (heterozygous & phased).sum() > 0.9 * heterozygous.sum()
        doubtful = ((best < _SURE) | (calls[..., 0] < 0))[read].mean() > _DOUBTFUL_SHARE
        return name if doubtful and not is_phased else "calls"
    return "calls"


def with_evidence(parts: Mapping[str, xr.Dataset], evidence: str) -> dict[str, xr.Dataset]:
    """Each input with `call_likelihood` in place of its fields, or with neither. The first input decides for all."""
    asked = {"auto": "auto", "calls": "calls", "gt": "calls"}.get(evidence.lower(), evidence.upper())
    if asked not in ("auto", "calls", *FIELDS[2:]):
        raise OptionError(f"--evidence cannot be {evidence}. Give auto, calls, PL, GL or AD.")
    first = next(iter(parts.values()))
    name, chosen = _chosen(first) if asked == "auto" else asked, {}
    if any(f"call_{field}" in first for field in FIELDS):
        log.info(
            "Evidence: %s",
            "the calls" if name == "calls" else f"genotype likelihoods{f', from {name}' * (len(name) == 2)}",
        )
    for source, ds in parts.items():
        if name != "calls" and f"call_{name}" not in ds:
            raise InputError(f"{source} has no {name} field. Give --evidence calls, or inputs that all have it.")
        if name == "calls" and not ds.attrs.get("has_calls", True):
            raise InputError(
                f"{source} has no calls (GT){', and no likelihoods' * (asked == 'auto')}. "
                "Give a file with GT, PL, GL or AD."
            )
        kept = ds.drop_vars([f"call_{field}" for field in FIELDS], errors="ignore")
        kept.attrs = {key: value for key, value in ds.attrs.items() if key != "has_calls"}
        if name != "calls":
            kept = kept.drop_dims("genotypes", errors="ignore").assign(
                variables.dataset(call_likelihood=_likelihoods(ds, name))
            )
        chosen[source] = kept
    return chosen
