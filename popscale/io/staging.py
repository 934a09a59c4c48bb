"""Writing files so that a failure or a kill leaves what was there before, and nothing half-written looks whole.

New entries are written into a hidden folder. Then all that they displace leave, and only then do they arrive, so old
and new never lie side by side. A journal lets the next run, or reader, undo a move that was cut short.
"""

import json
import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

from upath import UPath

from popscale.errors import ResourceError
from popscale.io.lock import is_orphan, locked, names_in, signed
from popscale.paths import is_local, make_folder

log = logging.getLogger(__name__)

#: Given the new entries' folder, it raises an error if they may not move in, and returns old entries' new names.
Plan = Callable[[UPath], Mapping[str, str]]

# The files by which readers recognise a Zarr store, and a result. They leave first and arrive last.
_STORE_MARKS = (".zgroup", ".zmetadata")
_RESULT_MARKS = ("report.html", "result.zarr", "summary.json")


def remove(path: UPath) -> None:
    with suppress(FileNotFoundError):
        path.fs.rm(path.path, recursive=True)


def refuse_existing(*paths: UPath) -> None:
    for path in paths:
        if path.exists():
            raise ResourceError(f"{path} exists already. Remove it or choose another name.")


def _marks_last(names: Iterable[str]) -> list[str]:
    return sorted(names, key=lambda name: (name in _RESULT_MARKS, name))


def _move(source: UPath, target: UPath) -> None:
    fs = source.fs
    if is_local(source):
        source.rename(target)
    elif source.is_file():
        fs.cp_file(source.path, target.path)
        fs.rm_file(source.path)
    else:
        # An object store cannot rename a folder.
        names = [path.removeprefix(source.path) for path in fs.find(source.path)]
        marks = [name for name in names if name.endswith(_STORE_MARKS)]
        contents = [name for name in names if not name.endswith(_STORE_MARKS)]
        for batch in filter(None, (contents, marks)):
            fs.copy([source.path + name for name in batch], [target.path + name for name in batch])
        for batch in filter(None, (marks, contents)):
            fs.rm([source.path + name for name in batch])


def _size(entry: UPath) -> int | None:
    return entry.fs.size(entry.path) if entry.is_file() else None


class _Exchange:
    """Old entries for new ones in a folder. Whoever does or undoes it must hold the folder's lock."""

    def __init__(self, folder: UPath) -> None:
        self._folder = folder
        self._journal = folder / ".popscale-moving"
        self._old = self._journal / "old"
        #: It exists from before the first move until after the last.
        self.begun = self._journal / "begun"
        #: It exists once the old entries have all left.
        self._arrivals = self._journal / "arrivals.json"

    def do(self, new: UPath, renamed: Mapping[str, str]) -> None:
        incoming = _marks_last(names_in(new))
        displaced = {*incoming, *renamed, *renamed.values()}.intersection(names_in(self._folder))
        make_folder(self._old)
        self.begun.write_bytes(b"popscale will put back the files in old/ when it next opens this folder\n")
        for name in reversed(_marks_last(displaced)):
            _move(self._folder / name, self._old / name)

        arrivals = {"sizes": {name: _size(new / name) for name in incoming}, "renamed": renamed}
        draft = self._arrivals.with_suffix(".draft")
        draft.write_text(json.dumps(arrivals))
        _move(draft, self._arrivals)
        for name, new_name in renamed.items():
            _move(self._old / name, self._folder / new_name)
        for name in incoming:
            _move(new / name, self._folder / name)
        self.begun.unlink()

    def _send_back_arrivals(self) -> None:
        arrivals = json.loads(self._arrivals.read_text())
        old_names = {new_name: UPath(name).name for name, new_name in arrivals["renamed"].items()}
        for name in reversed(_marks_last(names_in(self._folder))):
            entry = self._folder / name
            if name in old_names:
                _move(entry, self._old / old_names[name])
            elif name in arrivals["sizes"] and arrivals["sizes"][name] == _size(entry):
                _remove_entry(entry)
        self._arrivals.unlink()

    def undo_if_unfinished(self) -> None:
        """This too may be cut short, and then done again."""
        self._folder.fs.invalidate_cache()
        if self.begun.exists():
            if self._arrivals.exists():
                self._send_back_arrivals()
            for name in _marks_last(names_in(self._old)):
                # A file that has taken the place since is the user's.
                if not (self._folder / name).is_file():
                    _move(self._old / name, self._folder / name)
            self.begun.unlink()
        remove(self._journal)


def _remove_entry(entry: UPath) -> None:
    """A file's name may hold brackets or stars, which `remove` would read as a pattern."""
    if entry.is_file():
        entry.fs.rm_file(entry.path)
    else:
        remove(entry)


@contextmanager
def settled(folder: UPath) -> Iterator[None]:
    """The folder to ourselves, with nothing left in it of a killed run's move."""
    make_folder(folder)
    with locked(folder):
        exchange = _Exchange(folder)
        if exchange.begun.exists():
            log.warning("A run was killed while it moved files into %s, so the earlier files are put back", folder)
        exchange.undo_if_unfinished()
        for name in filter(is_orphan, names_in(folder)):
            # Another user's may not be ours to remove.
            with suppress(PermissionError):
                remove(folder / name)
        try:
            yield
        finally:
            exchange.undo_if_unfinished()


def settle(folder: UPath) -> None:
    """Before reading from a folder: wait for a move that is under way, or undo one that was cut short."""
    if not _Exchange(folder).begun.exists():
        return
    try:
        with settled(folder):
            pass
    except PermissionError:
        raise ResourceError(
            f"A run has not finished moving its files into {folder}. Wait for it or, if it was killed, run it again."
        ) from None


@contextmanager
def staged(folder: UPath, plan: Plan | None = None) -> Iterator[UPath]:
    """A hidden folder to write into. If the block succeeds, its entries move into `folder` together.

    With no `plan`, they may replace nothing.
    """
    new = folder / signed(".popscale-new-")
    make_folder(new)
    try:
        yield new
        with settled(folder):
            if plan is None:
                refuse_existing(*(folder / name for name in names_in(new)))
            _Exchange(folder).do(new, plan(new) if plan else {})
    finally:
        remove(new)
