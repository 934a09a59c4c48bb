"""Which files of a folder popscale wrote, and so which it may replace, and which a new result outdates."""

import hashlib
import json
import logging
import os
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import xarray as xr
from upath import UPath

from popscale.errors import InputError, ResourceError, some
from popscale.io.lock import names_in
from popscale.io.models import STORE, open_result
from popscale.paths import is_local
from popscale.results.text import QC_SUFFIXES
from popscale.results.unlisted import Unlisted

log = logging.getLogger(__name__)

LEDGER = ".written-by-popscale.json"
OUTDATED = ".outdated"
#: What writes into a folder, besides the analyses.
EXPORT, REBUILT_REPORT = "export", "report"

# A file is known by its size and so much of each end, which keeps a rerun from reading back terabytes.
_END_BYTES = 2**23
_MEND = "Choose another folder, or move or rename that file"
_OF_ONE_K = re.compile(r"(?P<stem>.+)\.(?P<k>\d+)\.(Q|Q_se|P|C|tsv|zarr)")
_GLOBAL_ANALYSES = ("fit", "posterior", "project")
# What later runs take as input, by the analysis that exists to make it.
_PRODUCTS = {"qc": QC_SUFFIXES, "phase": (".phased.vcf.gz",)}
# The lists that name the rows of these files.
_ROW_LISTS = {"variants.tsv": ".P", "cnv_loci.tsv": ".C"}
_ONLY_EXPORTED = re.compile(r"pong_.*|.*\.(run\d+\.Q|fb\.tsv|(anc|matching|corrected)\.vcf\.gz|anc\.gz)")


class Writer(NamedTuple):
    #: An analysis, `EXPORT` or `REBUILT_REPORT`.
    command: str
    #: The `identity` of the result.
    result: str


class _Entry(NamedTuple):
    digest: str
    command: str
    result: str


def identity(result: xr.Dataset) -> str:
    """The same for a result in memory and once stored, and different for any other."""
    digest = hashlib.sha256(repr(result.sample_id.values.tolist()).encode())
    for name in ("sample_ancestry", "tract_start", "tract_ancestry"):
        if name in result:
            digest.update(result[name].values.tobytes())
    return digest.hexdigest()[:16]


def _digest(entry: UPath) -> str:
    """A store is known by its list of arrays."""
    path = entry / ".zmetadata" if entry.is_dir() else entry
    if not path.is_file():
        return ""
    size = path.fs.size(path.path)
    digest = hashlib.sha256()
    for start, end in ((0, min(size, _END_BYTES)), (max(_END_BYTES, size - _END_BYTES), size)):
        if start < end:
            digest.update(path.fs.cat_file(path.path, start=start, end=end))
    return f"{size}-{digest.hexdigest()[:32]}"


def _real(path: UPath) -> str:
    return os.path.realpath(path.path) if is_local(path) else str(path).rstrip("/")


def _adopted(folder: UPath, names: Iterable[str]) -> dict[str, _Entry]:
    """The ledger that a folder would have had. Of several runs' files, those that would outlast the last one do."""
    unlisted, result = Unlisted(folder), ""
    ours = list(filter(unlisted.is_ours, names))
    if STORE in ours:
        with suppress(InputError):
            result = identity(open_result(folder))
    analysis = unlisted.summary.get("analysis", EXPORT)
    ks = {str(fit["k"]) for fit in unlisted.summary.get("fits", ())}

    def command(name: str) -> str:
        of_one_k = _OF_ONE_K.fullmatch(name)
        if of_one_k and of_one_k["k"] not in ks:
            return "fit"
        if name.endswith(_PRODUCTS["qc"]) and not unlisted.summary.get("qc"):
            return "qc"
        return EXPORT if _ONLY_EXPORTED.fullmatch(name) else analysis

    return {name: _Entry(_digest(folder / name), command(name), result) for name in ours}


class Ledger:
    """A folder's files as they are now. Hold the folder's lock while using it."""

    def __init__(self, folder: UPath, inputs: Iterable[UPath] = ()) -> None:
        self._folder, self._present = folder, set(names_in(folder))
        self._inputs = set(map(_real, inputs))
        listed = self._read() if LEDGER in self._present else None
        entries = _adopted(folder, self._present) if listed is None else listed
        self._entries = {name: entry for name, entry in entries.items() if name in self._present}

    def _read(self) -> dict[str, _Entry] | None:
        try:
            listed = json.loads((self._folder / LEDGER).read_text())["files"]
            return {name: _Entry(**entry) for name, entry in listed.items()}
        except (AttributeError, KeyError, TypeError, ValueError):
            return None

    def _is_input(self, name: str) -> bool:
        return _real(self._folder / name) in self._inputs

    def _is_ours(self, name: str) -> bool:
        """A file that has been changed since we wrote it is the user's."""
        return name in self._entries and self._entries[name].digest == _digest(self._folder / name)

    def refuse_replacing(self, names: Iterable[str]) -> None:
        """Unless each of these that exists is ours, and no input."""
        for name in names:
            path = self._folder / name
            # On some disks `Run.log` is `run.log`.
            if name not in self._present and not path.exists():
                continue
            if self._is_input(name):
                raise ResourceError(f"{path} is an input of this run, and would be replaced. {_MEND}.")
            if not self._is_ours(name):
                why = "has changed since popscale wrote it" if name in self._entries else "is not a popscale result"
                raise ResourceError(f"{path} {why}, and would be replaced. {_MEND}.")

    def _outlasts_a_run(self, name: str, incoming: Collection[str]) -> bool:
        command, of_one_k = self._entries[name].command, _OF_ONE_K.fullmatch(name)
        if name.endswith((OUTDATED, *_PRODUCTS.get(command, ()))):
            return True
        if not (of_one_k and command in _GLOBAL_ANALYSES):
            return False
        # Errors, frequencies and draws go with the proportions beside them.
        proportions = "ancestry.{k}.tsv" if name.endswith(".zarr") else "{stem}.{k}.Q"
        return proportions.format(**of_one_k.groupdict()) not in incoming

    def _outdated_by_a_run(self, incoming: Collection[str]) -> set[str]:
        others = self._entries.keys() - incoming
        staying = {name for name in others if self._outlasts_a_run(name, incoming) or self._is_input(name)}
        row_lists = {name for name, suffix in _ROW_LISTS.items() if any(each.endswith(suffix) for each in staying)}
        return others - staying - row_lists

    def _outdated_by_an_export(self, incoming: Collection[str], result: str) -> set[str]:
        """Several results may be exported to one folder, but once one replaces a file of another, that one goes."""
        replaced = {name: self._entries[name] for name in incoming if name in self._entries}
        superseded = {entry.result for entry in replaced.values()} - {result}
        if STORE in self._entries:
            for name, entry in replaced.items():
                if entry.command != EXPORT and entry.result != result:
                    raise ResourceError(
                        f"{self._folder / name} is part of another result, and would be replaced. "
                        "Export to another folder."
                    )
        exported = {name: entry for name, entry in self._entries.items() if entry.command == EXPORT}
        outdated = {name for name, entry in exported.items() if entry.result in superseded} - set(incoming)
        return {name for name in outdated if not name.endswith(OUTDATED) and not self._is_input(name)}

    def admit(self, new: UPath, writer: Writer) -> dict[str, str]:
        """Refuse the entries of `new`, or add the next ledger to them and return new names for what they outdate."""
        incoming = names_in(new)
        self.refuse_replacing(incoming)
        if writer.command == EXPORT:
            outdated = self._outdated_by_an_export(incoming, writer.result)
        else:
            outdated = self._outdated_by_a_run(incoming) if STORE in incoming else set()
        renamed = {name: name + OUTDATED for name in sorted(outdated) if self._is_ours(name)}
        self.refuse_replacing(renamed.values())
        if renamed:
            log.warning("Files of an earlier result get %s after their names: %s", OUTDATED, some(renamed))

        entries = {name: entry for name, entry in self._entries.items() if name not in renamed}
        entries |= {new_name: self._entries[name] for name, new_name in renamed.items()}
        for name in incoming:
            # A run's own file stays the run's when it is exported again.
            is_rewritten = STORE not in incoming and name in entries and entries[name].result == writer.result
            command = entries[name].command if is_rewritten else writer.command
            entries[name] = _Entry(_digest(new / name), command, writer.result)
        listed = {name: entry._asdict() for name, entry in sorted(entries.items())}
        (new / LEDGER).write_text(json.dumps({"files": listed}, indent=1) + "\n")
        return renamed
