"""Writing files so that a failure leaves what was there before, and nothing half-written looks whole."""

import logging
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

from upath import UPath

from popscale.errors import ResourceError
from popscale.paths import is_local, make_folder

log = logging.getLogger(__name__)

_ABANDONED_AFTER = timedelta(minutes=10)
# The files by which readers recognise a Zarr store.
_STORE_MARKS = (".zgroup", ".zmetadata")


def remove(path: UPath) -> None:
    with suppress(FileNotFoundError):
        path.fs.rm(path.path, recursive=True)


def refuse_existing(*paths: UPath) -> None:
    for path in paths:
        if path.exists():
            raise ResourceError(f"{path} exists already. Remove it or choose another name.")


@contextmanager
def staged(folder: UPath, *, replace: bool) -> Iterator[UPath]:
    """A hidden folder to write into. If the block succeeds, its entries move into `folder` together."""
    staging = folder / f".popscale-{uuid.uuid4().hex}"
    new, old = staging / "new", staging / "old"
    for part in (new, old):
        make_folder(part)
    try:
        yield new
    except BaseException:
        remove(staging)
        raise
    # Should putting the old entries back fail too, they stay in `old`.
    with _locked(folder), ExitStack() as undo:
        undo.callback(lambda: None if _entries(old) else remove(staging))
        for entry in _entries(new):
            target = folder / entry.name
            if not replace:
                refuse_existing(target)
            elif target.exists():
                undo.callback(_move, old / entry.name, target)
                _move(target, old / entry.name)
            undo.callback(remove, target)
            _move(entry, target)
        undo.pop_all()
    remove(staging)


def _entries(folder: UPath) -> list[UPath]:
    """In an object store, a folder with nothing in it does not exist."""
    folder.fs.invalidate_cache()
    return sorted(folder.iterdir()) if folder.exists() else []


def _move(source: UPath, target: UPath) -> None:
    fs = source.fs
    if not source.exists():
        return
    if is_local(source) or source.is_file():
        fs.mv(source.path, target.path)
        return
    # An object store cannot rename a folder. A store's marks arrive last and leave first.
    names = [path.removeprefix(source.path) for path in fs.find(source.path)]
    marks = [name for name in names if name.endswith(_STORE_MARKS)]
    contents = [name for name in names if not name.endswith(_STORE_MARKS)]
    for batch in filter(None, (contents, marks)):
        fs.copy([source.path + name for name in batch], [target.path + name for name in batch])
    for batch in filter(None, (marks, contents)):
        fs.rm([source.path + name for name in batch])


@contextmanager
def _locked(folder: UPath) -> Iterator[None]:
    """One run at a time moves entries in. Creating a file exclusively works on NFS, Lustre and S3 alike."""
    lock, told = folder / ".popscale-lock", False
    while True:
        try:
            with lock.fs.open(lock.path, "xb") as file:
                file.write(b"popscale is moving files into this folder\n")
            break
        except FileExistsError:
            if not told:
                log.info("Waiting for another run to finish writing. If there is none, remove %s", lock)
                told = True
            lock.fs.invalidate_cache()
            with suppress(FileNotFoundError):
                if datetime.now(UTC) - lock.fs.modified(lock.path) > _ABANDONED_AFTER:
                    remove(lock)
            time.sleep(0.2)
    try:
        yield
    finally:
        remove(lock)
