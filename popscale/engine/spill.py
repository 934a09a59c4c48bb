"""Blocks past the memory limit, kept on disk and read back at each use."""

import pickle
import tempfile
import threading
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import IO, Any


class Spill:
    """Keeps blocks in memory up to `room` bytes, and the rest in a file in `folder`.

    The file has no name, so nobody else can write to it and it is gone however the process ends.
    """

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
                if self._folder:
                    self._folder.mkdir(parents=True, exist_ok=True)
                self._file = self._cleanup.enter_context(tempfile.TemporaryFile(dir=self._folder))  # noqa: SIM115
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
