"""Blocks past the memory limit, kept on disk and read back at each use."""

import pickle
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

_LARGEST_IN_MEMORY = 256e6


def _nameless_file(folder: Path | None) -> IO[bytes]:
    """Nobody else can write to it, and it is gone however the process ends."""
    if folder:
        folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryFile(dir=folder)


def roomy_zeros(shape: tuple[int, ...], dtype: Any, folder: Path | None) -> NDArray[Any]:
    """An array that, if it is large, lies in a file in `folder` and takes only the memory that is spare."""
    if np.prod(shape) * np.dtype(dtype).itemsize < _LARGEST_IN_MEMORY:
        return np.zeros(shape, dtype)
    with _nameless_file(folder) as file:
        return np.asarray(np.memmap(file, dtype, "w+", shape=shape))


class Spill:
    """Keeps blocks in memory up to `room` bytes, and the rest in a file in `folder`."""

    def __init__(self, room: int, folder: Path | None) -> None:
        self._room, self._folder = room, folder
        self._file: IO[bytes] | None = None
        self._cleanup = ExitStack()
        self._lock = threading.Lock()
        self.spilled = 0

    def keep(self, block: Any) -> Callable[[], Any]:
        """Store a block that has `nbytes`, and return the function that gives it back."""
        with self._lock:
            if block.nbytes <= self._room:
                self._room -= block.nbytes
                return lambda: block
            if self._file is None:
                self._file = self._cleanup.enter_context(_nameless_file(self._folder))
            offset = self._file.seek(self.spilled)
            size = self._file.write(pickle.dumps(block, protocol=pickle.HIGHEST_PROTOCOL))
            self.spilled += size
            return partial(self._read, self._file, offset, size)

    def _read(self, file: IO[bytes], offset: int, size: int) -> Any:
        with self._lock:
            file.seek(offset)
            data = file.read(size)
        return pickle.loads(data)

    def close(self) -> None:
        self._cleanup.close()
