"""What every global analysis does around its method: check K, load the calls, and gather a result for each K."""

import logging
import operator
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import SupportsIndex

import numpy as np
import xarray as xr
from dask.tokenize import tokenize
from numpy.typing import NDArray

from popscale import variables
from popscale.admixture import checks
from popscale.admixture.projection import project_cohort
from popscale.admixture.result import as_tree
from popscale.admixture.search import Search, Settings
from popscale.cohort.components import bytes_per_sample
from popscale.cohort.load import Cohort, load_cohort
from popscale.defaults import LARGEST_K
from popscale.engine.checkpoint import Checkpoints
from popscale.engine.executor import Resources, open_executor
from popscale.errors import OptionError
from popscale.io.labels import Labels, known_ancestries
from popscale.kernels.likelihood import Floats
from popscale.qc_options import QcOptions
from popscale.quality.control import control, recorded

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


def _rows(cohort: Cohort, result: xr.Dataset) -> Floats:
    """The result's frequencies for each row of the calls."""
    parts = [result[f"{kind}_ancestry_frequency"].values[used] for kind, used in cohort.used.items()]
    return np.nan_to_num(np.vstack(parts), nan=0.5).astype(np.float32)


def _with_relatives(result: xr.Dataset, cohort: Cohort, related: NDArray[np.bool_], seed: int) -> xr.Dataset:
    """Fill in those who were set aside. In a posterior their intervals are normal ones."""
    q, errors = project_cohort(cohort.of_samples(related), _rows(cohort, result), seed)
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

    def _reserved(self, ks: list[int]) -> int:
        rows = sum(self.ds.sizes.get(dim, 0) for dim in ("samples", "variants", "cnvs"))
        working = max(rows * _BYTES_PER_PARAMETER * ks[-1], self.ds.sizes["samples"] * bytes_per_sample(ks[-1]))
        return working + rows * (8 * sum(ks) + _BYTES_PER_ROW)

    def _checked(self, search: Search, result: xr.Dataset) -> xr.Dataset:
        cohort, q = search.cohort, result.sample_ancestry.values
        is_family = checks.families(self.ds, cohort, q, result.ancestry_id.values)
        residuals = checks.residuals(self.ds, cohort, q, _rows(cohort, result))
        return result.assign(residuals).assign(variables.dataset(ancestry_is_family=is_family))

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
        settings = self.settings
        options = QcOptions() if self.qc is True else self.qc
        variables.require(ds, "sample_id")
        known, names = (
            (None, []) if self.supervised is None else known_ancestries(self.supervised, ds, self.label_column)
        )
        if k is None and not names:
            raise OptionError("There is no K. Give -k, or --supervised.")
        ks = parse_ks(k := len(names) if k is None else k)
        if ks[0] < len(names):
            raise OptionError(
                f"--supervised names {len(names)} ancestries, so K cannot be {ks[0]}. Raise -k, or leave it out."
            )
        _refuse_too_many(ks[-1], ds.sizes["samples"])

        results: dict[int, xr.Dataset] = {}
        with open_executor(self.resources, self._reserved(ks) + more_bytes(ks)) as executor:
            cohort = load_cohort(ds, executor, None, **self.contigs)
            related = np.zeros(ds.sizes["samples"], bool)
            findings = xr.Dataset()
            if options:
                cohort, rows, related, findings = control(ds, cohort, options, settings.seed)
                cohort = cohort.narrowed(rows)
            cohort = prepare(cohort) if prepare else cohort
            counts = (f"{used.sum():,} {variables.QC_KINDS[kind]}" for kind, used in cohort.used.items())
            log.info("Fitting %s samples at %s", f"{cohort.called.sum():,}", " and ".join(counts))
            _refuse_too_many(ks[-1], int(cohort.called.sum()))
            checkpoints = Checkpoints(
                self.resources.folder, lambda: f"{settings} {tokenize(known)} {cohort.calls.digest()}"
            )
            search = Search(cohort, settings, checkpoints, known, tuple(names))
            with checkpoints.saving_at_exit():
                for each in ks:
                    result = self._checked(search, method(search, each, results[max(results)] if results else None))
                    result = result.drop_vars(list(findings), errors="ignore")
                    results[each] = _with_relatives(result, cohort, related, settings.seed) if related.any() else result

        recommended = min(ks, key=lambda each: float(results[each].cv_error)) if settings.cv and len(ks) > 1 else None
        if recommended:
            log.info("Cross-validation recommends K=%d", recommended)
        contigs = {
            name: str(chosen) if np.isscalar(chosen) else ",".join(map(str, chosen))
            for name, chosen in self.contigs.items()
        }
        used = {"supervised": bool(names), "qc": options and recorded(options), "likelihoods": cohort.calls.uncertain}
        record = vars(settings) | contigs | used
        shared = variables.carried_over(ds, self.merge, analysis, record).assign(findings)
        shared = shared.assign_attrs(left_out_contigs=cohort.left_out, recommended_k=recommended)
        return shared.assign(results[ks[0]]) if str(k).strip().isdecimal() else as_tree(shared, results)
