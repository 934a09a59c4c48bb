"""The maximum-likelihood fit."""

import logging
import operator
import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, SupportsIndex

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale import progress, variables
from popscale.admixture.ancestries import hudson_fst, order_like
from popscale.admixture.climb import Climb, advance
from popscale.admixture.cohort import Cohort, load_cohort
from popscale.admixture.start import Starts
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import open_executor
from popscale.errors import OptionError
from popscale.kernels.likelihood import Doubles, Floats
from popscale.paths import Location, is_local, locate
from popscale.version import __version__

log = logging.getLogger(__name__)

LARGEST_K = 64
MOST_RUNS = 1000

# Two optima are level within 1e-8 for each genotype, or 1. A climb stops at a fiftieth of that.
_LEVEL_PER_GENOTYPE = 1e-8
_TOLERANCE = 0.02
# When the start is in doubt, a small cohort gets more runs than a large one.
_FEWEST_RIVAL_RUNS, _MOST_RIVAL_RUNS, _RIVAL_GENOTYPES = 3, 10, 7e7
# The climb's state twice over, the steps, and what is written at the end.
_BYTES_PER_PARAMETER = 4 * 24


@dataclass(frozen=True)
class _Settings:
    """All that shapes a result, besides the calls and K."""

    seed: int
    runs: int | None
    max_iterations: int


class _Run(NamedTuple):
    q: Floats
    trace: Doubles
    converged: bool


def _parse_ks(k: SupportsIndex | str | Iterable[int]) -> list[int]:
    advice = f"K is a whole number from 1 to {LARGEST_K}, a range such as 2-8, or a list such as 3,5"
    ks: set[int] = set()
    try:
        for part in k.split(",") if isinstance(k, str) else k if isinstance(k, Iterable) else [k]:
            ends = (
                list(map(int, re.split("-|:|\\.\\.", part, maxsplit=1)))
                if isinstance(part, str)
                else [operator.index(part)]
            )
            if not 1 <= ends[0] <= ends[-1] <= LARGEST_K:
                raise ValueError
            ks.update(range(ends[0], ends[-1] + 1))
    except (TypeError, ValueError):
        ks.clear()
    if not ks:
        raise OptionError(f"Cannot fit K = {k}. {advice}.")
    return sorted(ks)


def _refuse_too_many(k: int, samples: int) -> None:
    if k > samples:
        raise OptionError(f"Cannot fit K = {k} to {samples:,} samples with calls. Give a K of {samples:,} or less.")


def _level(cohort: Cohort) -> float:
    return max(1.0, _LEVEL_PER_GENOTYPE * cohort.calls.loci * cohort.calls.samples)


def _climb_from_starts(
    cohort: Cohort, k: int, settings: _Settings, checkpoints: Checkpoints
) -> tuple[Climb, list[_Run]]:
    """The best climb, and how each went."""
    starts, level = Starts(cohort, k, settings.seed, checkpoints), _level(cohort)
    rivals = np.clip(
        _RIVAL_GENOTYPES / (cohort.calls.loci * cohort.calls.samples), _FEWEST_RIVAL_RUNS, _MOST_RIVAL_RUNS
    )
    count = settings.runs or (int(rivals) if starts.in_doubt else 1)

    def climb(run: int, to_beat: float) -> Climb:
        def step(state: Climb) -> Climb:
            state = advance(state, cohort.calls, _TOLERANCE * level, settings.max_iterations, to_beat)
            report(f"log-likelihood {state.log_likelihood:,.1f}")
            return state

        with progress.step(f"K={k}: run {run + 1} of {count}", "iterations") as report:
            return checkpoints.iterate(f"K{k}-run{run + 1}", Climb, lambda: Climb.starting_at(*starts.point(run)), step)

    best, runs = None, []
    for run in range(count):
        # Runs that the user asked for go to their ends, so that the count of those at the best is fair.
        end = climb(run, best.log_likelihood - level if best and not settings.runs else -np.inf)
        runs.append(_Run(end.q, end.trace, end.converged))
        if best is None or end.log_likelihood > best.log_likelihood:
            best = end
    assert best
    return best, runs


def _describe(cohort: Cohort, best: Climb, runs: list[_Run], smaller: xr.Dataset | None) -> xr.Dataset:
    """The result for one K, with its ancestries in the order of the fit for a `smaller` K."""
    called = cohort.called

    def proportions(q: Floats, order: NDArray[np.intp]) -> Doubles:
        ordered = q[:, order].astype(np.float64)
        return np.where(called[:, None], ordered / ordered.sum(axis=1, keepdims=True), np.nan)

    order = order_like(best.q[called], smaller.sample_ancestry.values[called] if smaller else None)
    q = proportions(best.q, order)
    orders = [order if run.q is best.q else order_like(run.q[called], q[called]) for run in runs]
    ends = np.array([run.trace[-1] for run in runs])
    traces = np.full((len(runs), max(len(run.trace) for run in runs)), np.nan)
    for row, run in zip(traces, runs, strict=True):
        row[: len(run.trace)] = run.trace

    per_locus: dict[str, NDArray[Any]] = {}
    rows = np.where(cohort.trials[:, None] > 0, best.f[:, order], np.nan)
    for kind, used in cohort.used.items():
        frequencies = np.full((len(used), len(order)), np.nan)
        frequencies[used], rows = np.split(rows, [used.sum()])
        per_locus |= {f"{kind}_ancestry_frequency": frequencies, f"{kind}_used": used}
    # SNPs if there are any, or else CNVs.
    known = [f[~np.isnan(f[:, 0])] for name, f in per_locus.items() if name.endswith("frequency")]
    return variables.dataset(
        ancestry_id=np.array([f"A{index + 1}" for index in range(len(order))], object),
        sample_ancestry=q,
        **per_locus,
        ancestry_fst=hudson_fst(next(f for f in known if len(f))),
        log_likelihood=best.log_likelihood,
        run_log_likelihood=ends,
        run_converged=np.array([run.converged for run in runs]),
        run_reached_best=ends >= best.log_likelihood - _level(cohort),
        run_trace=traces,
        run_sample_ancestry=np.array(
            [proportions(run.q, to) for run, to in zip(runs, orders, strict=True)], np.float32
        ),
    )


def _fit_one(
    cohort: Cohort, k: int, settings: _Settings, checkpoints: Checkpoints, smaller: xr.Dataset | None
) -> xr.Dataset:
    best, runs = _climb_from_starts(cohort, k, settings, checkpoints)
    result = _describe(cohort, best, runs, smaller)
    reached = f"; {int(result.run_reached_best.sum())} of {len(runs)} runs reached it" if len(runs) > 1 else ""
    log.info("K=%d: log-likelihood %.2f after %d iterations%s", k, best.log_likelihood, len(best.trace), reached)
    if not best.converged:
        log.warning("K=%d did not converge in %d iterations. Raise --max-iterations, or lower K", k, len(best.trace))
    return result


def fit(
    ds: xr.Dataset,
    *,
    k: SupportsIndex | str | Iterable[int],
    runs: int | None = None,
    seed: int = 0,
    max_iterations: int = 1000,
    include: str | Iterable[str] = (),
    autosomes: str | Iterable[str] = (),
    sex_linked: str | Iterable[str] = (),
    threads: int | None = None,
    memory: int | str | None = None,
    work_dir: Location | None = None,
    merge: bool = True,
) -> xr.Dataset | xr.DataTree:
    """Estimate ancestry proportions and frequencies from SNPs, CNVs or both, by maximum likelihood.

    It runs on the current `distributed.Client` if there is one. The same calls and seed give the same
    result on any number of threads or workers.

    Parameters
    ----------
    ds
        Has `call_genotype`, `cnv_copy_number` or both, as from `popscale.read`.
    k
        The number of ancestries, from 1 to 64, or several: `range(2, 9)`, `[3, 5]` or `"2-8"`.
    runs
        How many starts to climb from. By default one, or up to ten where the data leave the start in doubt.
    max_iterations
        Where a run stops if it has not converged.
    include, autosomes, sex_linked
        Contig names, or `"all"`: sex-linked and mitochondrial contigs to fit with their ploidy; contigs to
        take as autosomes regardless; and contigs to take as an X.
    threads, memory
        By default, what the job was given. Calls past the memory limit, such as `"8GB"`, stream from disk.
    work_dir
        Where to keep checkpoints and streamed calls. The same call then resumes where it stopped.
    merge
        Whether the result keeps every variable of `ds`, or only the ids and places of its samples and loci.

    Returns
    -------
    For one K, a dataset with `sample_ancestry` and the other result variables. For several, a tree with each
    result at `k/K` and what they share at the root.
    """
    ks, settings = _parse_ks(k), _Settings(int(seed), runs and int(runs), int(max_iterations))
    for name, value, lowest, highest in (
        ("--runs", 1 if runs is None else runs, 1, MOST_RUNS),
        ("--seed", seed, 0, 2**63),
        ("--max-iterations", max_iterations, 1, 10**6),
    ):
        if not lowest <= value <= highest:
            raise OptionError(f"{name} cannot be {value}. Give a whole number from {lowest:,} to {highest:,}.")
    variables.require(ds, "sample_id")
    _refuse_too_many(ks[-1], ds.sizes["samples"])
    rows = sum(ds.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs"))
    reserved = rows * (_BYTES_PER_PARAMETER * ks[-1] + 8 * sum(ks) + 400)
    folder = locate(work_dir) if work_dir else None
    spill_folder = Path(folder.path) if folder and is_local(folder) else None

    results: dict[int, xr.Dataset] = {}
    with open_executor(threads=threads, memory=memory, reserved=reserved, spill_folder=spill_folder) as executor:
        cohort = load_cohort(ds, executor, include=include, autosomes=autosomes, sex_linked=sex_linked)
        counts = (f"{used.sum():,} {'SNPs' if kind == 'variant' else 'CNVs'}" for kind, used in cohort.used.items())
        log.info("Fitting %s samples at %s", f"{cohort.calls.samples:,}", " and ".join(counts))
        _refuse_too_many(ks[-1], int(cohort.called.sum()))
        checkpoints = Checkpoints(folder, lambda: f"{settings} {cohort.calls.digest()}")
        with checkpoints.saving_at_exit():
            for each in ks:
                results[each] = _fit_one(
                    cohort, each, settings, checkpoints, results[max(results)] if results else None
                )

    attrs = {"popscale_version": __version__, "settings": vars(settings), "left_out_contigs": cohort.left_out}
    kept = ds if merge else ds[[name for name in variables.ANNOTATIONS if name in ds]]
    earlier_fit = [
        name for name, array in kept.items() if name in results[ks[0]] or set(array.dims) & set(variables.FIT_DIMS)
    ]
    shared = kept.drop_vars(earlier_fit).assign_attrs(attrs)
    if str(k).strip().isdecimal():
        return shared.assign(results[ks[0]])
    people = ds[[name for name in ("sample_id", "sample_label") if name in ds]]
    groups = {f"k/{each}": result.assign(people).assign_attrs(attrs) for each, result in results.items()}
    return xr.DataTree.from_dict({"/": shared, **groups})
