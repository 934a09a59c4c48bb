"""One run at a time in a folder, on any file system, and no waiting for a run that was killed."""

import hashlib
import logging
import os
import random
import re
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import timedelta
from itertools import count
from pathlib import Path

import psutil
from upath import UPath

log = logging.getLogger(__name__)

_CLAIM = ".popscale-lock-"
_NOTE = b"popscale is moving files into this folder\n"
# We cannot see a process on another machine, so it holds the lock only while it renews its claim.
_RENEWAL, _LEASE = timedelta(seconds=2), timedelta(seconds=20)
_LONGEST_PAUSE_SECONDS = 0.2


def _machine() -> str:
    """Containers may share a host's name, but not its process ids."""
    process_namespace = Path("/proc/self/ns/pid").resolve().name
    return hashlib.sha256(f"{socket.gethostname()} {process_namespace}".encode()).hexdigest()[:12]


def signed(prefix: str) -> str:
    """A new name that says which process made it."""
    return f"{prefix}{_machine()}-{os.getpid()}-{uuid.uuid4().hex}"


def is_orphan(name: str) -> bool:
    """Whether a process of this machine signed the name, and has since ended."""
    signature = re.fullmatch(rf"\.popscale-\w+-{_machine()}-(\d+)-[0-9a-f]{{32}}", name)
    if not signature:
        return False
    try:
        return bool(psutil.Process(int(signature[1])).status() == psutil.STATUS_ZOMBIE)
    except psutil.NoSuchProcess:
        return True


def names_in(folder: UPath) -> list[str]:
    """As they are now. In an object store, a folder with nothing in it does not exist."""
    folder.fs.invalidate_cache()
    return sorted(entry.name for entry in folder.iterdir()) if folder.exists() else []


def _has_rival(claim: UPath) -> bool:
    """Whether another live run claims the folder too. Dead runs' claims are removed."""
    for name in names_in(claim.parent):
        if name.startswith(_CLAIM) and name != claim.name:
            rival = claim.with_name(name)
            with suppress(FileNotFoundError):
                # Both times are by the file system's clock.
                age = claim.fs.modified(claim.path) - claim.fs.modified(rival.path)
                if age < _LEASE and not is_orphan(name):
                    return True
                rival.unlink()
    return False


def _renew(claim: UPath, released: threading.Event) -> None:
    while not released.wait(_RENEWAL.total_seconds()):
        claim.write_bytes(_NOTE)


@contextmanager
def locked(folder: UPath) -> Iterator[None]:
    """Each run writes a claim of its own and then looks for others, so two cannot both find that they are alone."""
    claim, released = folder / signed(_CLAIM), threading.Event()
    renewing = threading.Thread(target=_renew, args=(claim, released), daemon=True)
    try:
        for attempt in count():
            claim.write_bytes(_NOTE)
            if not _has_rival(claim):
                break
            claim.unlink()
            if not attempt:
                log.info("Waiting for another run to finish writing in %s", folder)
            time.sleep(random.uniform(0, _LONGEST_PAUSE_SECONDS))
        renewing.start()
        yield
    finally:
        released.set()
        if renewing.is_alive():
            renewing.join()
        claim.unlink(missing_ok=True)
