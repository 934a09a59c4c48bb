"""One report from stored results, which may be separate jobs on the same samples."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from popscale import variables
from popscale.admixture.ancestries import order_like
from popscale.errors import InputError, OptionError
from popscale.io.labels import read_labels
from popscale.io.models import STORE, open_results
from popscale.io.read import stem_of
from popscale.io.sources import sources_in
from popscale.paths import Location, existing_file, locate
from popscale.report.gallery import encoded, figures
from popscale.report.page import render
from popscale.results.files import REPORT
from popscale.results.folder import written_into
from popscale.results.ledger import REBUILT_REPORT, Writer
from popscale.results.summary import summarise

_RUNS = ("run_log_likelihood", "run_converged", "run_trace")
_FORMATS, _PRINT_DPI = ("pdf", "svg", "png"), 600


def _comparable(results: list[tuple[Location, xr.Dataset]]) -> None:
    first_place, first = results[0]
    for place, result in results[1:]:
        if "log_likelihood" not in result or "log_likelihood" not in first:
            raise InputError(
                f"Only results of fit and posterior can be gathered. Report on {place} and {first_place} apart."
            )
        if not np.array_equal(result.sample_id.values, first.sample_id.values):
            raise InputError(f"{place} and {first_place} are of different samples. Report on each alone.")


def _loci(result: xr.Dataset) -> tuple[int, int]:
    return result.sizes.get("variants", 0), result.sizes.get("cnvs", 0)


def _basis(result: xr.Dataset) -> tuple[object, ...]:
    """What must be the same for two likelihoods, or two errors, to be compared."""
    projected = np.flatnonzero(result.get("sample_projected", False))
    return _loci(result), result.attrs["settings"].get("estimate"), projected.tobytes()


def _best(jobs: list[xr.Dataset]) -> xr.Dataset:
    """Of one K: a posterior if there is one, and the highest likelihood. It lists the runs of all on its loci."""
    best = max(
        jobs,
        key=lambda job: ("chain" in job.dims, bool(job.get("converged", True)), float(job.get("log_likelihood", 0))),
    )
    if len(jobs) == 1:
        return best
    rivals = [job for job in jobs if _basis(job) == _basis(best)]
    longest = max(job.sizes["iterations"] for job in rivals)
    runs = xr.concat(
        [job[list(_RUNS)].pad(iterations=(0, longest - job.sizes["iterations"])) for job in rivals], "runs"
    )
    level = max(1.0, 1e-8 * best.sizes["samples"] * sum(_loci(best)))
    runs["run_reached_best"] = runs.run_log_likelihood >= runs.run_log_likelihood.max() - level
    validated = next((job[["cv_error"]] for job in (best, *jobs) if "cv_error" in job), xr.Dataset())
    return best.drop_dims(["runs", "iterations", "modes"], errors="ignore").assign(runs).assign(validated)


def _aligned(results: dict[int, xr.Dataset]) -> dict[int, xr.Dataset]:
    """Each K's ancestries in the order of the K before, unless they have names of their own."""
    aligned: dict[int, xr.Dataset] = {}
    for k, result in sorted(results.items()):
        if aligned and not result.attrs["settings"].get("supervised"):
            order = order_like(
                *(np.nan_to_num(each.sample_ancestry.values) for each in (result, aligned[max(aligned)]))
            )
            result = result.isel(ancestries=order, other_ancestries=order).assign(ancestry_id=result.ancestry_id)
        aligned[k] = result
    return aligned


def open_gathered(folders: Iterable[Location]) -> dict[int, xr.Dataset]:
    found = [(folder, result) for folder in folders for result in open_results(folder).values()]
    _comparable(found)
    by_k: dict[int, list[xr.Dataset]] = {}
    for _, result in found:
        by_k.setdefault(result.sizes.get("ancestries", 0), []).append(result)
    results = _aligned({k: _best(jobs) for k, jobs in by_k.items()})
    errors = {k: float(result.cv_error) for k, result in results.items() if "cv_error" in result}
    comparable = len(errors) > 1 and len({_basis(result) for _, result in found if "cv_error" in result}) == 1
    labelled = next((result[["sample_label"]] for _, result in found if "sample_label" in result), xr.Dataset())
    recommended = min(errors, key=errors.__getitem__) if comparable else None
    return {k: result.assign(labelled).assign_attrs(recommended_k=recommended) for k, result in results.items()}


def write_report(
    *folders: Location,
    output: Location | None = None,
    labels: Location | None = None,
    label_column: str | int | None = None,
    figure_format: str | None = None,
) -> str:
    """Build `report.html` again from stored results, and return its path.

    Several folders, of other K or seeds, make one report with their ancestries aligned. It goes in `output`, which
    one folder need not give. `labels`, or its `label_column`, replaces the stored ones. With `figure_format` (`pdf`,
    `svg` or `png`), each figure is also written as a file.
    """
    if not folders or (len(folders) > 1 and output is None):
        raise OptionError("Give one result's folder, or several and -o for the report that gathers them.")
    if figure_format and (figure_format := figure_format.lower()) not in _FORMATS:
        raise OptionError(f"Cannot save figures as {figure_format}. Give pdf, svg or png.")
    results, target = open_gathered(folders), locate(output or folders[0])
    target = target.parent if target.name == STORE else target
    if labels is not None:
        ids = results[max(results)].sample_id.values.tolist()
        named = variables.dataset(sample_label=read_labels(existing_file(labels), ids, column=label_column))
        results = {k: result.assign(named) for k, result in results.items()}
    stem = stem_of(results[max(results)])
    with written_into(target, Writer(REBUILT_REPORT, ""), list(sources_in(labels))) as staging:
        (staging / REPORT).write_bytes(render(stem, results, summarise(results)).encode())
        for name, figure in figures(results).items() if figure_format else ():
            (staging / f"{stem}.{name}.{figure_format}").write_bytes(encoded(figure, figure_format or "", _PRINT_DPI))
    return str(target / REPORT)
