"""The one place that sets JIT options, and where compiled kernels are kept."""

import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True}


def _cache_root() -> Path:
    """`NUMBA_CACHE_DIR`, the user's cache or, with neither writable, a private temporary folder."""
    for root in filter(None, (numba.config.CACHE_DIR, platformdirs.user_cache_dir("popscale"))):
        with suppress(OSError):
            Path(root).mkdir(parents=True, exist_ok=True)
            tempfile.TemporaryFile(dir=root).close()
            return Path(root)
    private = Path(tempfile.gettempdir(), f"popscale-kernels-{os.getuid()}")
    private.mkdir(mode=0o700, exist_ok=True)
    # The cache holds code, so a folder that someone else put there is not used.
    return private if private.lstat().st_uid == os.getuid() else Path(tempfile.mkdtemp())


# Numba notices a change in a kernel's own file, but not in the helpers that it inlines from others.
_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_CACHE = _cache_root() / hashlib.sha256(_SOURCES).hexdigest()[:16]


def kernel(function: Function) -> Function:
    """Compile a function that Python calls, and keep its machine code on disk."""
    others, numba.config.CACHE_DIR = numba.config.CACHE_DIR, str(_CACHE)
    try:
        return cast(Function, numba.njit(cache=True, **_OPTIONS)(function))
    finally:
        numba.config.CACHE_DIR = others


def device(function: Function) -> Function:
    """Compile a helper that only kernels call. It is inlined, so vectors stay in registers."""
    return cast(Function, numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS)(function))
