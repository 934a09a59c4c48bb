"""Telling our files by their contents, in a folder that has no ledger: one of 0.1.0's, or a copy without dot-files.

RFMix, FLARE and ADMIXTURE write files of the same names and layouts, so each test looks for what theirs lack.
"""

import gzip
import json
import re
import zlib
from functools import cached_property
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd
from upath import UPath

from popscale.io.models import FORMAT_ATTRIBUTE, STORE
from popscale.results.files import REPORT, SUMMARY

_VCF = rb"##fileformat=VCFv4.2\n##source=popscale-"
# By name, how the first three lines begin. RFMix gives cM two decimals, and proportions five.
_OPENINGS = {
    SUMMARY: rb'{\s*"format_version": \d+,\s*"popscale_version"',
    r"variants\.tsv": rb"contig(\tposition)?(\tid)?(\tref\talt)?\n",
    r"cnv_loci\.tsv": rb"(contig|start|end|id|\t)*\n",
    r".+\.samples\.tsv": rb"sample_id\toutcome[\t\n]",
    r".+\.tracts\.bed": rb"#chrom\tstart\tend\tancestry\tsample_id\thaplotype\n",
    r"chr[\w-]*\.msp\.tsv": rb"#Subpopulation order/codes: .*\n.*\n[^\t]*\t\d+\t\d+(\t-?\d+\.\d{4}){2}\t",
    r"chr[\w-]*\.rfmix\.Q": rb"#rfmix diploid .*\n.*\n[^\t]*\t\d\.\d{6}\s",
    r"chr[\w-]*\.fb\.tsv": rb"#reference_panel_population:.*\n.*\n([^\t]*\t){4}\d\.\d{6}\s",
    r".+\.(anc|matching|corrected)\.vcf\.gz": _VCF,
    r"pong_filemap\.txt": rb"K\d+run1\t\d+\t.*\.K\d+\.run1\.Q\n",
}
# These prove less, so they count only beside our summary.
_OPENINGS_IN_A_RESULT = {
    r"run\.log": rb"[\d :,-]+ INFO popscale \d|Result for K=|\Z",
    r"ancestry\.\d+\.tsv": rb"sample_id\t.*\n[^\t]*\t(\d\.\d{6}|NA)\s",
    r".+\.relatives\.tsv": rb"ID1\tID2\tKinship\n",
}
# By name, the file that was written with it and vouches for it.
_COMPANIONS = {
    r"(.+\.\d+)\.(P|C|Q_se)": r"\1.Q",
    r"(.+)\.extract\.txt": r"\1.keep.txt",
    r"(.+)\.global\.anc\.gz": r"\1.anc.vcf.gz",
    r"pong_ind2pop\.txt|.+\.K\d+\.run\d+\.Q": "pong_filemap.txt",
    r".+\.(bars|intervals|traces|rhat|convergence|residuals)\.\d+\.(pdf|svg|png)": REPORT,
    r".+\.(cv_error|bic|pca|ld|painting|mean-ancestry|states)\.(pdf|svg|png)": REPORT,
}
_LONGEST_LINE = 2**27
# Both tables have six decimals.
_ROUNDING = 2e-6


class Unlisted:
    def __init__(self, folder: UPath) -> None:
        self._folder = folder

    @cached_property
    def summary(self) -> dict[str, Any]:
        """Empty if the folder has none of ours."""
        return json.loads((self._folder / SUMMARY).read_text()) if self.is_ours(SUMMARY) else {}

    def is_ours(self, name: str) -> bool:
        try:
            return self._looks_ours(name)
        except (EOFError, LookupError, OSError, ValueError, zlib.error):
            return False

    def _looks_ours(self, name: str) -> bool:
        path = self._folder / name
        for pattern, opening in _OPENINGS.items():
            if re.fullmatch(pattern, name):
                return _begins(path, opening)
        for pattern, opening in _OPENINGS_IN_A_RESULT.items():
            if re.fullmatch(pattern, name):
                return bool(self.summary) and _begins(path, opening)
        for pattern, companion in _COMPANIONS.items():
            if match := re.fullmatch(pattern, name):
                is_plausible = _is_our_figure(path) if companion == REPORT else path.is_file()
                return is_plausible and self.is_ours(match.expand(companion))
        if name == STORE:
            return FORMAT_ATTRIBUTE in (path / ".zattrs").read_text()
        if name == REPORT:
            return b'name="generator" content="popscale"' in path.fs.cat_file(path.path, end=300)
        if re.fullmatch(r"draws\.\d+\.zarr", name):
            return (path / "sample_stats/total_log_likelihood/.zarray").is_file()
        if name.endswith(".phased.vcf.gz"):
            return (self.summary["analysis"] == "phase" or self.summary["rephased"]) and _begins(path, _VCF)
        if name.endswith(".keep.txt"):
            return self._lists_kept_samples(path)
        if match := re.fullmatch(r".+\.(\d+)\.Q", name):
            return self._repeats_table(path, int(match[1]))
        return False

    def _repeats_table(self, q: UPath, k: int) -> bool:
        if not self.is_ours(table := f"ancestry.{k}.tsv"):
            return False
        with (self._folder / table).open("rb") as ours, q.open("rb") as theirs:
            expected = pd.read_table(ours, usecols=range(1, k + 1)).fillna(1 / k).to_numpy(float)
            found = pd.read_table(theirs, sep=" ", header=None).to_numpy(float)
        return found.shape == expected.shape and np.allclose(found, expected, rtol=0, atol=_ROUNDING)

    def _lists_kept_samples(self, keep: UPath) -> bool:
        table = keep.with_name(keep.name.removesuffix("keep.txt") + "samples.tsv")
        if not self.is_ours(table.name):
            return False
        rows = [line.split("\t") for line in table.read_text().splitlines()]
        return keep.read_text().splitlines() == [row[0] for row in rows if row[1] == "kept"]


def _is_our_figure(path: UPath) -> bool:
    return b"Matplotlib" in path.read_bytes()


def _begins(path: UPath, opening: bytes) -> bool:
    with path.open("rb") as raw:
        file = gzip.open(raw) if path.suffix == ".gz" else raw  # noqa: SIM115
        lines = islice(iter(lambda: file.readline(_LONGEST_LINE), b""), 3)
        return bool(re.match(opening, b"".join(lines)))
