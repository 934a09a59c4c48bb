"""The folder that one run is aimed at: checked before the work starts, and written when it is done."""

import hashlib
import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

import xarray as xr
from upath import UPath

from popscale.admixture.job import parse_ks
from popscale.engine.executor import here
from popscale.errors import ResourceError, some
from popscale.io.models import store_of
from popscale.io.read import expand, stem_of
from popscale.io.sources import sources_in
from popscale.io.staging import remove, settled, staged
from popscale.paths import Location, checked_prefix, locate
from popscale.qc_options import QcOptions
from popscale.report.gallery import as_results
from popscale.results.files import EVERY_RUN, REPORT, foreseen_names, main_result, write_files
from popscale.results.ledger import Ledger, Writer, identity

log = logging.getLogger(__name__)

_FILE_OPTIONS = ("reference", "panel", "map", "supervised", "kinship", "bim", "model")


def written_into(folder: UPath, writer: Writer, inputs: Iterable[UPath]) -> AbstractContextManager[UPath]:
    """A hidden folder to write into, whose entries then replace only files of ours that are no inputs."""
    if folder.is_file():
        raise ResourceError(f"{folder} is a file. Give a folder for the results.")
    return staged(folder, lambda new: Ledger(folder, inputs).admit(new, writer))


class ResultFolder:
    def __init__(self, location: Location, prefix: str | None = None) -> None:
        self._path, self._prefix = locate(location), checked_prefix(prefix)
        self._inputs: list[UPath] = []
        if self._path.is_file():
            raise ResourceError(f"{self._path} is a file. Give a folder for the results.")
        self._refuse_replacing(EVERY_RUN)

    def _refuse_replacing(self, names: Iterable[str]) -> None:
        """Taking the lock also shows now, rather than after the fit, whether the folder can be written."""
        with settled(self._path):
            Ledger(self._path, self._inputs).refuse_replacing(names)

    def expect(self, method: str, ds: xr.Dataset, options: Mapping[str, Any]) -> None:
        """Note a run's inputs, and refuse it before the work if it is bound to replace what it must not."""
        qc = options.get("qc")
        options = {**options, **(vars(qc) if isinstance(qc, QcOptions) else {})}
        self._inputs = [*sources_in(ds), *expand(filter(None, map(options.get, _FILE_OPTIONS)))]
        if options.get("model"):
            self._inputs.append(store_of(options["model"]))
        ks = parse_ks(options["k"]) if options.get("k") else []
        self._refuse_replacing(foreseen_names(method, ds, self._prefix or stem_of(ds), ks, bool(qc)))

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
        main = main_result(as_results(result))
        writer = Writer(main.attrs["analysis"], identity(main))
        with written_into(self._path, writer, [*self._inputs, *sources_in(result)]) as staging, here():
            write_files(result, staging, self._prefix, run_log)
            self._warn_of_orphans(staging)
        return self._path / REPORT

    def _warn_of_orphans(self, staging: UPath) -> None:
        old, new = self._path / "variants.tsv", staging / "variants.tsv"
        staying = [path.name for path in self._path.glob("*.P") if not (staging / path.name).exists()]
        # Another run may be replacing it just now.
        with suppress(FileNotFoundError):
            if staying and old.read_bytes() != new.read_bytes():
                log.warning("variants.tsv no longer lists the rows of %s, which came from other SNPs", some(staying))


def save(result: xr.Dataset | xr.DataTree, folder: Location, *, prefix: str | None = None) -> None:
    """Write an analysis's result as the command line does: `result.zarr`, tables, summary, log and report.

    The files appear together, in place of an earlier result's. If one would replace an input, or a file that popscale
    did not write, nothing is written. `prefix` begins the names of `.Q` and its like, and is by default the first
    input's name.
    """
    ResultFolder(folder, prefix).save(result)
