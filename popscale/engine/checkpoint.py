"""Iterations that resume where they stopped."""

import hashlib
import io
import logging
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar, get_args, get_origin, get_type_hints

import numpy as np
from upath import UPath

from popscale import progress
from popscale.paths import make_folder
from popscale.version import __version__

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 10.0
_JOBS_PER_THREAD = 8


class State(Protocol):
    """A dataclass that holds all that the next step needs: arrays, numbers, and dataclasses or lists of those."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def done(self) -> bool: ...


S = TypeVar("S", bound=State)
T = TypeVar("T")
J = TypeVar("J")


def _arrays(value: Any, name: str = "") -> dict[str, Any]:
    if not (is_dataclass(value) or isinstance(value, list)):
        return {name: value}
    parts = enumerate(value) if isinstance(value, list) else vars(value).items()
    return {key: array for part, inner in parts for key, array in _arrays(inner, f"{name}.{part}").items()}


def _restored(kind: Any, arrays: Mapping[str, Any], name: str = "") -> Any:
    if is_dataclass(kind) and isinstance(kind, type):
        hints = get_type_hints(kind)
        return kind(*(_restored(hints[field.name], arrays, f"{name}.{field.name}") for field in fields(kind)))
    if get_origin(kind) is list:
        count = len({key.removeprefix(f"{name}.").partition(".")[0] for key in arrays if key.startswith(f"{name}.")})
        return [_restored(get_args(kind)[0], arrays, f"{name}.{index}") for index in range(count)]
    return array if (array := arrays[name]).ndim else array.item()


class Checkpoints:
    """The latest state of each named iteration, as `.npz` files under `folder`. With no folder, none is kept.

    `identity` must tell apart any two jobs whose states differ. It costs a pass over the data, so it is
    called only when there is a state to save, or might be one to load. `width` is how many tasks can run at once.
    """

    def __init__(self, folder: UPath | None, identity: Callable[[], str], width: int = 1) -> None:
        self._width = width
        self._root = folder / "checkpoints" if folder else None
        self._identity = identity
        self._might_resume = bool(self._root and self._root.exists())
        self._unsaved: dict[str, Any] = {}
        self._saved_at = time.monotonic()

    @cached_property
    def _job(self) -> str:
        return hashlib.sha256(f"{__version__} {self._identity()}".encode()).hexdigest()[:32]

    def iterate(self, name: str, kind: type[S], begin: Callable[[], S], step: Callable[[S], S]) -> S:
        """Step from the saved state, or else from `begin()`, until done."""
        state = self._load(name, kind) or begin()
        while not state.done:
            state = step(state)
            self._keep({name: state})
        return state

    def each(
        self, title: str, kind: type[T], jobs: Sequence[J], run: Callable[[Sequence[J]], list[T]]
    ) -> Iterator[tuple[J, T]]:
        """Each job with its result, a dataclass like a state. Those that were not saved are run, a few at a time."""
        if not jobs:
            return
        size = _JOBS_PER_THREAD * self._width
        with progress.step(title, "parts", len(jobs)) as advance:
            for first in range(0, len(jobs), size):
                named = {f"{title}-{index}": job for index, job in enumerate(jobs[first : first + size], first)}
                saved = {name: result for name in named if (result := self._load(name, kind, logging.DEBUG))}
                missing = [name for name in named if name not in saved]
                fresh = dict(zip(missing, run([named[name] for name in missing]) if missing else (), strict=True))
                self._keep(fresh)
                for name, job in named.items():
                    advance("")
                    yield job, saved.get(name) or fresh[name]

    def _keep(self, states: Mapping[str, Any]) -> None:
        if self._root:
            self._unsaved |= states
            if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
                self._save()

    @contextmanager
    def saving_at_exit(self) -> Iterator[None]:
        """Save on an interruption, and at any other end unless the job was too short to need a checkpoint."""
        try:
            yield
        except KeyboardInterrupt:
            self._save()
            raise
        finally:
            if "_job" in vars(self):
                self._save()

    def _load(self, name: str, kind: type[T], level: int = logging.INFO) -> T | None:
        if not (self._root and self._might_resume and (path := self._root / self._job / f"{name}.npz").exists()):
            return None
        try:
            with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
                state: T = _restored(kind, arrays)
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile):
            log.warning("The checkpoint %s is damaged, so that part starts again", path)
            return None
        log.log(level, "Resuming %s from its checkpoint", name)
        return state

    def _save(self) -> None:
        for name, state in list(self._unsaved.items()):
            assert self._root
            folder = self._root / self._job
            make_folder(folder)
            with (draft := folder / f"{uuid.uuid4().hex}.draft").open("wb") as file:
                np.savez(file, **_arrays(state))
            draft.fs.mv(draft.path, (folder / f"{name}.npz").path)
            del self._unsaved[name]
        self._saved_at = time.monotonic()
