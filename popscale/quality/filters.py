"""The steps of quality control, in order."""

import logging
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale.cohort.calls import LOCI
from popscale.cohort.inbreeding import common_snps
from popscale.cohort.kinship import CLOSE, Relatives, redundant, relatives
from popscale.cohort.load import FLIPPED, REPEATED, Cohort
from popscale.cohort.pruning import Pairs, keys_of, linked_pairs, neighbours, survivors
from popscale.cohort.shallow_kinship import shallow_relatives
from popscale.errors import InputError, OptionError, some
from popscale.io.kinship import read_kinship
from popscale.kernels.linkage import Indices
from popscale.kernels.quality import hardy_weinberg
from popscale.paths import existing_file
from popscale.qc_options import QcOptions

log = logging.getLogger(__name__)

#: What a sample or locus can be set aside for. Its step is its place in this list, and 0 means kept.
STEPS = (
    "kept",
    "contig",
    "missing",
    "relative",
    "frequency",
    "Hardy-Weinberg",
    "inside a CNV",
    "spacing",
    "invariant",
    "LD",
    REPEATED,
    FLIPPED,
)

_LOCUS_MISSING, _SAMPLE_MISSING, _SPARSE_SAMPLE = 0.05, 0.1, 0.2
_CNV_R2, _CNV_REACH = 0.1, 500_000
_MOST_COMPARED, _KINSHIP_SNPS = 50_000, 16_384


def _genotype_counts(cohort: Cohort) -> NDArray[np.int64]:
    """Of uncertain calls, the expected counts. Their prior is Hardy-Weinberg's, so doubt never fails that test."""
    calls = cohort.calls
    if not calls.uncertain:
        return calls.genotype_counts()
    everyone, singles = np.ones((calls.samples, 1)), calls.single_trials()
    mixed, alts = (calls.product(LOCI, coding, everyone)[:, 0].round() for coding in ((0, 1, 0), (0, 0, 1)))
    refs = ((cohort.trials + singles) / 2 - mixed - alts).round()
    return np.column_stack([refs, mixed, alts]).astype(np.int64).clip(0)


@dataclass
class Sieve:
    """Each method is a step. `cohort` loses the samples set aside as it goes, and keeps every row."""

    ds: xr.Dataset
    cohort: Cohort
    options: QcOptions

    def __post_init__(self) -> None:
        self.sample_steps, self.row_steps = (
            np.zeros(count, np.int8) for count in (self.cohort.calls.samples, self.cohort.calls.loci)
        )
        self.is_snp = np.arange(self.cohort.calls.loci) < self.cohort.snps
        self.relatives = Relatives(np.empty((0, 2), int), np.empty(0, np.float32))
        self._well_called = self.cohort.well_called()
        self._sample_calls = np.zeros(self.cohort.calls.samples, np.int64)

    def _drop(self, step: str, rows: NDArray[Any]) -> None:
        chosen = np.zeros(len(self.row_steps), bool)
        chosen[rows] = True
        self.row_steps[chosen & (self.row_steps == 0)] = STEPS.index(step)

    def _set_aside(self, step: str, samples: NDArray[np.bool_]) -> None:
        self.sample_steps[samples & (self.sample_steps == 0)] = STEPS.index(step)
        if not (self.sample_steps == 0).any():
            raise InputError("Quality control leaves no sample. Raise --max-sample-missing.")
        if samples.any():
            self.cohort = self.cohort.of_samples(self.sample_steps == 0)

    def kept(self, snps: bool) -> Indices:
        """The rows of one kind that are left, in order of place."""
        rows = np.flatnonzero((self.row_steps == 0) & (self.is_snp == snps))
        return rows[np.argsort(keys_of(self.cohort, rows), kind="stable")]

    def protect_groups(self, lost: NDArray[np.bool_], reason: str) -> None:
        labels = self.ds.sample_label.values if "sample_label" in self.ds else np.full(len(lost), "")
        shares = pd.Series(lost).groupby(labels).mean()
        if len(names := shares.index[(shares > 0.5) & (shares.index != "")]):
            raise InputError(
                f"Quality control would remove most of {some(names)}, {reason} to keep them, or drop them with "
                "--remove."
            )

    def missing_samples(self) -> None:
        """By their SNPs, if there are any. In sparse data, only those with far fewer calls than the rest fail."""
        judged = self.is_snp if self.is_snp.any() else ~self.is_snp
        self._sample_calls = self.cohort.calls.call_counts(judged)
        missing, limit = 1 - self._sample_calls / judged.sum(), self.options.max_sample_missing
        if limit is None:
            is_sparse = np.quantile(missing, 0.75) > _SAMPLE_MISSING / 2
            limit = 1 - _SPARSE_SAMPLE * (1 - np.median(missing)) if is_sparse else _SAMPLE_MISSING
        failing, enough = missing > limit + 1e-9, np.ceil(100 * missing.max()) / 100
        self.protect_groups(failing, f"which miss over {limit:.0%} of their calls. Give --max-sample-missing {enough}")
        self._set_aside("missing", failing)

    def missing_loci(self) -> None:
        self._counts = _genotype_counts(self.cohort)
        missing = 1 - self._counts.sum(axis=1) / (self.sample_steps == 0).sum()
        for kind in (self.is_snp, ~self.is_snp):
            if kind.any():
                asked = self.options.max_missing
                limit = max(_LOCUS_MISSING, np.median(missing[kind])) if asked is None else asked
                self._drop("missing", kind & (missing > limit + 1e-9))

    def _add_shallow_relatives(self, samples: Indices) -> None:
        """By all common SNPs, since among few reads a missing call is no sign of a bad one."""
        if len(rows := common_snps(self.cohort, _KINSHIP_SNPS, self._well_called)):
            shallow = shallow_relatives(self.cohort, samples, rows)
            pairs, firsts = np.unique(np.vstack([shallow.pairs, self.relatives.pairs]), axis=0, return_index=True)
            self.relatives = Relatives(pairs, np.append(shallow.kinship, self.relatives.kinship)[firsts])

    def close_relatives(self) -> None:
        samples = np.flatnonzero(self.sample_steps == 0)
        if self.options.kinship:
            pairs, kinship = read_kinship(existing_file(self.options.kinship), self.ds.sample_id.values.tolist())
            close = (kinship > CLOSE) & (self.sample_steps[pairs] == 0).all(axis=1)
            self.relatives = Relatives(pairs[close], kinship[close])
        elif self.options.relatives:
            if len(samples) > _MOST_COMPARED:
                raise OptionError(
                    f"Comparing {len(samples):,} samples in pairs is past the limit of {_MOST_COMPARED:,}. "
                    "Give a KING table with --kinship, or --no-relatives."
                )
            self.relatives = relatives(self.cohort, samples, (self.row_steps == 0) & self._well_called)
            if "call_likelihood" in self.ds:
                self._add_shallow_relatives(samples)
        if len(self.relatives.pairs):
            self._set_aside("relative", redundant(self.relatives.pairs, self._sample_calls))
            self._counts = _genotype_counts(self.cohort)

    def frequencies(self) -> None:
        minor = self.cohort.minor_frequency
        self._drop("frequency", self.is_snp & (minor < self.options.min_maf - 1e-9))
        self._drop("invariant", ~self.is_snp & (minor == 0))
        # The test is of diploid calls, which a locus with any haploid ones does not separate.
        diploid = 2 * self._counts.sum(axis=1) == self.cohort.trials
        rows = np.flatnonzero((self.row_steps == 0) & self.is_snp & diploid & self._well_called)
        p_values = hardy_weinberg(self._counts[rows], self.options.hwe_test == "excess")
        self._drop("Hardy-Weinberg", rows[p_values < self.options.hwe])

    def _cnv_spans(self, rows: Indices) -> tuple[Indices, Indices]:
        """The keys of the ends of some CNVs."""
        starts = keys_of(self.cohort, rows)
        if "cnv_end" not in self.ds:
            return starts, starts
        lengths = (self.ds.cnv_end - self.ds.cnv_start).values[self.cohort.used["cnv"]].clip(0)
        return starts, starts + lengths[rows - self.cohort.snps]

    def snps_in_cnvs(self) -> None:
        snps = self.kept(snps=True)
        cnvs = np.flatnonzero(~self.is_snp & (self.cohort.minor_frequency > 0) & (self.cohort.places[:, 1] > 0))
        if len(cnvs):
            (starts, ends), keys = map(np.sort, self._cnv_spans(cnvs)), keys_of(self.cohort, snps)
            self._drop("inside a CNV", snps[np.searchsorted(starts, keys, side="right") > np.searchsorted(ends, keys)])

    def spacing(self) -> None:
        if self.options.min_spacing:
            snps = self._placed(snps=True)
            keys, close, at = keys_of(self.cohort, snps), np.ones(len(snps), bool), 0
            following = np.searchsorted(keys, keys + self.options.min_spacing).tolist()
            while at < len(keys):
                close[at], at = False, following[at]
            self._drop("spacing", snps[close])

    def _placed(self, snps: bool) -> Indices:
        rows = self.kept(snps)
        return rows[self.cohort.places[rows, 1] > 0]

    def linked_snps(self) -> None:
        if self.options.max_r2 < 1:
            snps = self._placed(snps=True)
            pairs = neighbours(self.cohort, snps, self.options.max_r2, *self.options.window)
            self._drop("LD", snps[~survivors(self.cohort, snps, pairs)])

    def _near(self, cnvs: Indices, others: Indices) -> Pairs:
        (starts, ends), keys = self._cnv_spans(cnvs), keys_of(self.cohort, others)
        reach = np.searchsorted(keys, starts - _CNV_REACH), np.searchsorted(keys, ends + _CNV_REACH, side="right")
        return linked_pairs(self.cohort, cnvs, others, *reach, _CNV_R2)

    def linked_cnvs(self) -> None:
        if self.options.max_r2 < 1 and len(cnvs := self._placed(snps=False)):
            self._drop("LD", cnvs[self._near(cnvs, self._placed(snps=True)).later])
            cnvs = self._placed(snps=False)
            earlier, later = self._near(cnvs, cnvs)
            pairs = Pairs(later[later > earlier], earlier[later > earlier])
            self._drop("LD", cnvs[~survivors(self.cohort, cnvs, pairs)])
