"""Iterations that resume where they stopped."""

import hashlib
import io
import logging
import time
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import fields
from functools import cached_property
from typing import Any, ClassVar, Protocol, TypeVar

import numpy as np
from upath import UPath

from popscale.paths import make_folder
from popscale.version import __version__

log = logging.getLogger(__name__)

SECONDS_BETWEEN_SAVES = 10.0


class State(Protocol):
    """A frozen dataclass of arrays and numbers that holds all that the next step needs."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def done(self) -> bool: ...


S = TypeVar("S", bound=State)


class Checkpoints:
    """The latest state of each named iteration, as `.npz` files under `folder`. With no folder, none is kept.

    `identity` must tell apart any two jobs whose states differ. It costs a pass over the data, so it is
    called only when there is a state to save, or might be one to load.
    """

    def __init__(self, folder: UPath | None, identity: Callable[[], str]) -> None:
        self._root = folder / "checkpoints" if folder else None
        self._identity = identity
        self._might_resume = bool(self._root and self._root.exists())
        self._unsaved: dict[str, State] = {}
        self._saved_at = time.monotonic()

    @cached_property
    def _job(self) -> str:
        return hashlib.sha256(f"{__version__} {self._identity()}".encode()).hexdigest()[:32]

    def iterate(self, name: str, kind: type[S], begin: Callable[[], S], step: Callable[[S], S]) -> S:
        """Step from the saved state, or else from `begin()`, until done."""
        state = self._load(name, kind) or begin()
        while not state.done:
            state = step(state)
            if self._root:
                self._unsaved[name] = state
                if time.monotonic() - self._saved_at >= SECONDS_BETWEEN_SAVES:
                    self._save()
        return state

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

    def _load(self, name: str, kind: type[S]) -> S | None:
        if not (self._root and self._might_resume and (path := self._root / self._job / f"{name}.npz").exists()):
            return None
        try:
            with np.load(io.BytesIO(path.read_bytes()), allow_pickle=False) as arrays:
                values = {field.name: arrays[field.name] for field in fields(kind)}
        except (EOFError, KeyError, ValueError, zipfile.BadZipFile):
            log.warning("The checkpoint %s is damaged, so that part starts again", path)
            return None
        log.info("Resuming %s from its checkpoint", name)
        return kind(**{field: value if value.ndim else value.item() for field, value in values.items()})

    def _save(self) -> None:
        for name, state in list(self._unsaved.items()):
            assert self._root
            folder = self._root / self._job
            make_folder(folder)
            arrays = {field.name: getattr(state, field.name) for field in fields(state)}
            with (draft := folder / f"{uuid.uuid4().hex}.draft").open("wb") as file:
                np.savez(file, **arrays)
            draft.fs.mv(draft.path, (folder / f"{name}.npz").path)
            del self._unsaved[name]
        self._saved_at = time.monotonic()
