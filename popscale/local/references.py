"""The labelled haplotypes of a run: from the input, from another file, or drawn from an earlier run's frequencies."""

import logging
from typing import NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.errors import OptionError, some
from popscale.io.labels import Labels, known_ancestries
from popscale.io.read import read
from popscale.io.sites import match
from popscale.kernels.draws import draw_calls
from popscale.kernels.linkage import Indices
from popscale.local.panel import chosen_references
from popscale.local.twins import twins
from popscale.paths import Location

log = logging.getLogger(__name__)

_DRAWN_PEOPLE = 24


class References(NamedTuple):
    names: list[str]
    #: The ancestry of each sample of the input, or -1.
    inside: Indices
    #: Other people, with a row for each variant of the input that is `shared`, and their ancestries.
    outside: xr.Dataset | None
    outside_labels: Indices
    shared: NDArray[np.bool_]
    swapped: NDArray[np.bool_]


def _none(ds: xr.Dataset) -> References:
    everywhere = np.ones(ds.sizes["variants"], bool)
    return References([], np.full(ds.sizes["samples"], -1), None, np.empty(0, int), everywhere, ~everywhere)


def from_model(ds: xr.Dataset, model: xr.Dataset, rng: np.random.Generator) -> References:
    """A result holds no one's haplotypes, so draw some from its frequencies, if it covers these sites."""
    frequencies = model.variant_ancestry_frequency.values
    names = model.ancestry_id.values.tolist()
    known = model.isel(variants=np.isfinite(frequencies[:, 0]))
    rows, swapped = match(ds, known, "the model", required=False)
    if (rows >= 0).mean() < 0.02:
        return _none(ds)._replace(names=names)
    shared, labels = rows >= 0, np.arange(len(names)).repeat(_DRAWN_PEOPLE)
    f = np.ascontiguousarray(known.variant_ancestry_frequency.values[rows[shared]], np.float32)
    streams = rng.integers(2**64, size=len(f), dtype=np.uint64)
    calls = draw_calls(f, streams, np.eye(len(names), dtype=np.float32)[:, labels].copy(), 0.0)
    drawn = variables.dataset(call_genotype=calls, call_genotype_phased=np.ones(calls.shape[:2], bool))
    return _none(ds)._replace(names=names, outside=drawn, outside_labels=labels, shared=shared, swapped=swapped[shared])


def _selected(ds: xr.Dataset, dim: str, kept: Indices) -> xr.Dataset:
    return ds if np.array_equal(kept, np.arange(ds.sizes[dim])) else ds.isel({dim: kept})


def opened(reference: xr.Dataset | Location | list[Location] | None) -> xr.Dataset | None:
    return reference if isinstance(reference, xr.Dataset | None) else read(reference, evidence="calls")


def gather(
    ds: xr.Dataset, others: xr.Dataset | None, panel: Labels, label_column: str | int | None, rng: np.random.Generator
) -> References:
    if others is None:
        if panel is None:
            return _none(ds)
        inside, names = known_ancestries(panel, ds, label_column)
        return _none(ds)._replace(names=names, inside=inside)
    if panel is None and "sample_label" not in others:
        raise OptionError("The references have no ancestries. Give --panel, a table of their ids and ancestries.")
    labels, names = known_ancestries(panel, others, label_column)
    rows, swapped = match(ds, others, "the references")
    shared = rows >= 0
    others = _selected(_selected(others, "variants", rows[shared]), "samples", np.flatnonzero(labels >= 0))
    labels = labels[labels >= 0]

    # Someone who was a donor twice over would copy themselves, and seem to be unadmixed.
    samples, people = twins(ds, others, shared, swapped[shared])
    known = _none(ds)._replace(names=names)
    known.inside[samples], labels[people] = labels[people], -1
    if len(samples):
        log.info(
            "Samples that are references too, and count once: %d (%s)", len(samples), some(ds.sample_id.values[samples])
        )
    if (labels < 0).all():
        return known
    chosen = chosen_references(labels, rng)
    outside = _selected(others, "samples", chosen)
    return known._replace(outside=outside, outside_labels=labels[chosen], shared=shared, swapped=swapped[shared])
