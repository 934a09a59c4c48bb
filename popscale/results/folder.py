"""The folder that one run is aimed at: checked before the work starts, and written when it is done."""

import hashlib
import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

import xarray as xr
from upath import UPath

from popscale.engine.executor import here
from popscale.errors import ResourceError, some
from popscale.io.models import FORMAT_ATTRIBUTE, STORE
from popscale.io.staging import remove, staged
from popscale.paths import Location, checked_prefix, locate
from popscale.results.files import REPORT, write_files

log = logging.getLogger(__name__)

# Names that a user might have used too, and how our files of those names begin.
_OUR_OPENINGS = {
    "variants.tsv": rb"contig(\tposition)?(\tid)?(\tref\talt)?\n",
    "cnv_loci.tsv": rb"(contig|start|end|id|\t)*\n",
    "summary.json": rb'{\s*"format_version": \d+,\s*"popscale_version"',
    REPORT: rb'(?s).*name="generator" content="popscale"',
}


def _is_someone_elses(path: UPath) -> bool:
    # Another run may be replacing it just now.
    with suppress(FileNotFoundError):
        if path.name == STORE:
            return path.exists() and not (
                (path / ".zattrs").is_file() and FORMAT_ATTRIBUTE in (path / ".zattrs").read_text()
            )
        with path.open("rb") as file:
            return not re.match(_OUR_OPENINGS[path.name], file.read(300))
    return False


def refuse_someone_elses(paths: Iterable[UPath]) -> None:
    for path in filter(_is_someone_elses, paths):
        raise ResourceError(f"{path} is not a popscale result, and would be replaced. Choose another folder.")


class ResultFolder:
    def __init__(self, location: Location, prefix: str | None = None) -> None:
        self._path, self._prefix = locate(location), checked_prefix(prefix)
        if self._path.is_file():
            raise ResourceError(f"{self._path} is a file. Give a folder for the results.")
        refuse_someone_elses(self._path / name for name in (STORE, *_OUR_OPENINGS))
        # Learn now, rather than after the fit, whether it can be written.
        with staged(self._path, replace=False):
            pass

    @contextmanager
    def work_space(self, work_dir: Location | None, job: object) -> Iterator[UPath]:
        """A folder that a rerun of the same `job` finds again, and that goes when the block succeeds."""
        name = hashlib.sha256(f"{self._path} {job}".encode()).hexdigest()[:16]
        path = locate(work_dir) / f"popscale-{name}" if work_dir else self._path / f".popscale-work-{name}"
        yield path
        # A twin of this run may be writing there, and the results are safe by now.
        with suppress(OSError):
            remove(path)

    def save(self, result: xr.Dataset | xr.DataTree, run_log: str = "") -> UPath:
        """Write every file, and return the report's path."""
        with staged(self._path, replace=True) as staging, here():
            write_files(result, staging, self._prefix, run_log)
            self._warn_of_orphans(staging)
        return self._path / REPORT

    def _warn_of_orphans(self, staging: UPath) -> None:
        old, new = self._path / "variants.tsv", staging / "variants.tsv"
        staying = [path.name for path in self._path.glob("*.P") if not (staging / path.name).exists()]
        if staying and new.exists() and old.exists() and old.read_bytes() != new.read_bytes():
            log.warning("variants.tsv no longer lists the rows of %s, which came from other SNPs", some(staying))


def save(result: xr.Dataset | xr.DataTree, folder: Location, *, prefix: str | None = None) -> None:
    """Write an analysis's result as the command line does: `result.zarr`, tables, summary, log and report.

    The files appear together, in place of any with the same names. `prefix` begins the names of `.Q` and
    its like, and is by default the first input's name.
    """
    ResultFolder(folder, prefix).save(result)
