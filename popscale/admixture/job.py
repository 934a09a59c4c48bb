"""What every global analysis does around its method: check K, load the calls, and gather a result for each K."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from dask.tokenize import tokenize
from numpy.typing import NDArray

from popscale import variables
from popscale.admixture.ancestries import order_like
from popscale.admixture.checks import residuals
from popscale.admixture.doubts import doubts
from popscale.admixture.ks import Ks, parse_ks, refuse_too_many
from popscale.admixture.projection import Fitted, frame_of, project_cohort
from popscale.admixture.result import as_rows, as_tree
from popscale.admixture.screening import Screened, screened_optima
from popscale.admixture.search import Optimum, Search, Settings
from popscale.cohort.components import bytes_per_sample
from popscale.cohort.load import Cohort, load_cohort
from popscale.defaults import ML
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Executor, Resources, open_executor
from popscale.errors import OptionError
from popscale.io.labels import Labels, known_ancestries
from popscale.kernels.linkage import Indices
from popscale.qc_options import QcOptions
from popscale.quality.control import control, recorded

log = logging.getLogger(__name__)

#: Gives the result for one K from its maximum, with its ancestries in the order of the result for a smaller K.
Method = Callable[[Search, Optimum, xr.Dataset | None], xr.Dataset]

# The climb's state twice over, the steps, and what is written at the end.
_BYTES_PER_PARAMETER = 4 * 24
# For posterior means, the lower triangles of a row's Hessian and covariance.
_BYTES_PER_PAIR = 4
# Ids and tallies.
_BYTES_PER_ROW = 400


def _with_relatives(search: Search, result: xr.Dataset, related: NDArray[np.bool_]) -> xr.Dataset:
    """Fill in those who were set aside. In a posterior their intervals are normal ones."""
    cohort, frame = search.cohort, frame_of(result)
    f = as_rows(cohort, result)
    f_sd = as_rows(cohort, result, "{}_ancestry_frequency_sd", 0) if frame else 0 * f
    model = Fitted(f, f_sd, frame, float(result.linkage_inflation) if frame else None)
    q, errors, *_ = project_cohort(search.executor, cohort.of_samples(related), model, search.settings.seed)
    found = {"": q, "_sd": errors, "_lower": (q - 1.96 * errors).clip(0), "_upper": (q + 1.96 * errors).clip(max=1)}
    names = {name: values for part, values in found.items() if (name := f"sample_ancestry{part}") in result}
    return result.assign(
        variables.dataset(**{name: np.where(related[:, None], values, result[name]) for name, values in names.items()})
    )


@dataclass(frozen=True)
class Job:
    ds: xr.Dataset
    settings: Settings
    contigs: Mapping[str, str | Iterable[str]]
    resources: Resources
    qc: bool | QcOptions
    merge: bool
    supervised: Labels = None
    label_column: str | int | None = None

    @property
    def _qc_options(self) -> QcOptions | None:
        return QcOptions() if self.qc is True else self.qc or None

    def _reserved(self, ks: list[int]) -> int:
        rows, k = sum(self.ds.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs")), ks[-1]
        per_row = max(_BYTES_PER_PARAMETER * k, _BYTES_PER_PAIR * k * (k + 10) * (self.settings.estimate != ML))
        working = max(rows * per_row, self.ds.sizes["samples"] * bytes_per_sample(k))
        return working + rows * (16 * sum(ks) + _BYTES_PER_ROW)

    def _ks(self, k: Ks | None, named: int) -> list[int]:
        if k is None and not named:
            raise OptionError("There is no K. Give -k, or --supervised.")
        ks = parse_ks(named if k is None else k)
        if ks[0] < named:
            raise OptionError(
                f"--supervised names {named} ancestries, so K cannot be {ks[0]}. Raise -k, or leave it out."
            )
        refuse_too_many(ks[-1], self.ds.sizes["samples"])
        return ks

    def _loaded(self, executor: Executor) -> tuple[Cohort, NDArray[np.bool_], xr.Dataset]:
        """The cohort, and with quality control the relatives that it set aside and what it found."""
        cohort = load_cohort(self.ds, executor, None, **self.contigs)
        if not self._qc_options:
            return cohort, np.zeros(self.ds.sizes["samples"], bool), xr.Dataset()
        cohort, rows, related, findings = control(self.ds, cohort, self._qc_options, self.settings.seed)
        return cohort.narrowed(rows), related, findings

    @contextmanager
    def _searching(
        self, executor: Executor, known: Indices | None, names: list[str], cohort: Cohort
    ) -> Iterator[Search]:
        counts = (f"{used.sum():,} {variables.QC_KINDS[kind]}" for kind, used in cohort.used.items())
        log.info("Fitting %s samples at %s", f"{cohort.called.sum():,}", " and ".join(counts))
        checkpoints = Checkpoints(
            self.resources.folder, lambda: f"{self.settings} {tokenize(known)} {cohort.calls.digest()}"
        )
        with checkpoints.saving_at_exit():
            yield Search(cohort, self.settings, executor, checkpoints, known, tuple(names))

    def _checks(self, screened: Screened, k: int, result: xr.Dataset) -> xr.Dataset:
        """Of the maximum, since the correction of the residuals holds there."""
        cohort, best = screened.search.cohort, screened.optima[k].best
        its_run = result.run_sample_ancestry.values[result.run_log_likelihood.values.argmax()]
        order = order_like(best.q[cohort.called], its_run[cohort.called])
        families = variables.dataset(ancestry_is_family=screened.families[k][order])
        return residuals(self.ds, cohort, best.q.astype(np.float64), best.f).assign(families)

    def _record(self, cohort: Cohort, supervised: bool) -> dict[str, Any]:
        contigs = {
            name: str(chosen) if np.isscalar(chosen) else ",".join(map(str, chosen))
            for name, chosen in self.contigs.items()
        }
        qc = recorded(self._qc_options) if self._qc_options else False
        return (
            vars(self.settings) | contigs | {"supervised": supervised, "qc": qc, "likelihoods": cohort.calls.uncertain}
        )

    def for_each_k(
        self,
        analysis: str,
        k: Ks | None,
        method: Method,
        more_bytes: Callable[[list[int]], int] = lambda ks: 0,
        prepare: Callable[[Cohort], Cohort] | None = None,
    ) -> xr.Dataset | xr.DataTree:
        """`more_bytes` tells what the method needs beyond the memory of a fit, and `prepare` may drop loci."""
        ds = self.ds
        variables.require(ds, "sample_id")
        known, names = (
            (None, []) if self.supervised is None else known_ancestries(self.supervised, ds, self.label_column)
        )
        ks = self._ks(k, len(names))

        results: dict[int, xr.Dataset] = {}
        with open_executor(self.resources, self._reserved(ks) + more_bytes(ks)) as executor, ExitStack() as stack:
            cohort, related, findings = self._loaded(executor)
            cohort = prepare(cohort) if prepare else cohort
            refuse_too_many(ks[-1], int(cohort.called.sum()))
            searching = partial(self._searching, executor, known, names)
            screened = screened_optima(ds, cohort, ks, searching, stack, mending=self.settings.estimate != ML)
            search, related = screened.search, related | screened.relatives
            for each in ks:
                result = method(search, screened.optima[each], results[max(results)] if results else None)
                result = result.assign(self._checks(screened, each, result)).drop_vars(list(findings), errors="ignore")
                results[each] = _with_relatives(search, result, related) if related.any() else result

        recommended = None
        if self.settings.cv and len(ks) > 1:
            recommended = min(ks, key=lambda each: float(results[each].cv_error))
            log.info("Cross-validation recommends K=%d", recommended)
        warnings = [*screened.warnings, *doubts(ds, results, recommended, search.cohort.calls.loci)]
        for warning in warnings:
            log.warning("%s", warning)
        shared = variables.carried_over(ds, self.merge, analysis, self._record(cohort, bool(names))).assign(findings)
        shared = shared.assign(variables.dataset(sample_projected=related, sample_homozygous=screened.homozygous))
        shared = shared.assign_attrs(
            left_out_contigs=cohort.left_out,
            left_out_regions=screened.regions,
            recommended_k=recommended,
            warnings=warnings,
        )
        one_k = k is None or str(k).strip().isdecimal()
        return shared.assign(results[ks[0]]) if one_k else as_tree(shared, results)
