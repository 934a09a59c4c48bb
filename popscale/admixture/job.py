"""What every global analysis does around its method: check K, load the calls, and gather a result for each K."""

import logging
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from typing import SupportsIndex

import xarray as xr

from popscale import variables
from popscale.admixture.result import as_tree
from popscale.admixture.search import Search, Settings
from popscale.cohort.components import bytes_per_sample
from popscale.cohort.load import Cohort, load_cohort
from popscale.defaults import LARGEST_K
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Resources, open_executor
from popscale.errors import OptionError
from popscale.version import __version__

log = logging.getLogger(__name__)

Ks = SupportsIndex | str | Iterable[int]
#: Gives the result for one K, with its ancestries in the order of the result for a smaller K.
Method = Callable[[Search, int, xr.Dataset | None], xr.Dataset]

# The climb's state twice over, the steps, and what is written at the end.
_BYTES_PER_PARAMETER = 4 * 24
# Ids and tallies.
_BYTES_PER_ROW = 400


def _ends(part: SupportsIndex | str) -> list[int]:
    """The first and last K of `5`, `"5"` or `"2-8"`."""
    return list(map(int, re.split(r"-|:|\.\.", part, maxsplit=1))) if isinstance(part, str) else [operator.index(part)]


def parse_ks(k: Ks) -> list[int]:
    try:
        spans = list(map(_ends, k.split(",") if isinstance(k, str) else k if isinstance(k, Iterable) else [k]))
    except (TypeError, ValueError):
        spans = []
    if not spans or not all(1 <= ends[0] <= ends[-1] <= LARGEST_K for ends in spans):
        raise OptionError(
            f"Cannot fit K = {k}. K is a whole number from 1 to {LARGEST_K}, a range like 2-8, or a list like 3,5."
        )
    return sorted({each for ends in spans for each in range(ends[0], ends[-1] + 1)})


def _refuse_too_many(k: int, samples: int) -> None:
    if k > samples:
        raise OptionError(f"Cannot fit K = {k} to {samples:,} samples with calls. Give a K of {samples:,} or less.")


def for_each_k(
    ds: xr.Dataset,
    k: Ks,
    method: Method,
    settings: Settings,
    contigs: Mapping[str, str | Iterable[str]],
    resources: Resources,
    merge: bool,
    more_bytes: Callable[[list[int]], int] = lambda ks: 0,
    prepare: Callable[[Cohort], Cohort] = lambda cohort: cohort,
) -> xr.Dataset | xr.DataTree:
    """`more_bytes` tells what the method needs beyond the memory of a fit, and `prepare` may drop loci."""
    ks = parse_ks(k)
    variables.require(ds, "sample_id")
    _refuse_too_many(ks[-1], ds.sizes["samples"])
    rows = sum(ds.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs"))
    working = max(rows * _BYTES_PER_PARAMETER * ks[-1], ds.sizes["samples"] * bytes_per_sample(ks[-1]))
    reserved = working + rows * (8 * sum(ks) + _BYTES_PER_ROW) + more_bytes(ks)

    results: dict[int, xr.Dataset] = {}
    with open_executor(resources, reserved) as executor:
        cohort = prepare(load_cohort(ds, executor, **contigs))
        counts = (f"{used.sum():,} {'SNPs' if kind == 'variant' else 'CNVs'}" for kind, used in cohort.used.items())
        log.info("Fitting %s samples at %s", f"{cohort.calls.samples:,}", " and ".join(counts))
        _refuse_too_many(ks[-1], int(cohort.called.sum()))
        checkpoints = Checkpoints(resources.folder, lambda: f"{settings} {cohort.calls.digest()}")
        with checkpoints.saving_at_exit():
            for each in ks:
                smaller = results[max(results)] if results else None
                results[each] = method(Search(cohort, settings, checkpoints), each, smaller)

    recommended = min(ks, key=lambda each: float(results[each].cv_error)) if settings.cv and len(ks) > 1 else None
    if recommended:
        log.info("Cross-validation recommends K=%d", recommended)
    shared = variables.carried_over(ds, merge).assign_attrs(
        popscale_version=__version__,
        settings=vars(settings),
        left_out_contigs=cohort.left_out,
        recommended_k=recommended,
    )
    return shared.assign(results[ks[0]]) if str(k).strip().isdecimal() else as_tree(shared, results)
