"""Local paths and fsspec URLs, as one type."""

import atexit
import os
import re
import shutil
import tempfile
from typing import IO, TypeAlias

from upath import UPath

from popscale.errors import InputError, OptionError

Location: TypeAlias = str | os.PathLike[str] | UPath
#: How a contig's name starts if neither its file nor that file's name says which it is.
UNNAMED_CONTIG = "unnamed_"


def is_local(path: UPath) -> bool:
    return path.protocol in ("", "file", "local")


def locate(location: Location) -> UPath:
    """An absolute path, so that it means the same on a worker, or a URL whose library is installed."""
    if "::" in str(location) and "://" not in str(location):
        raise OptionError(f"Cannot use {location}, because :: in a path chains file systems. Rename it.")
    try:
        path = UPath(location)
        path.fs  # noqa: B018
    except (ImportError, ValueError) as error:
        raise OptionError(f"Cannot use {location}: {error}. For s3:// install s3fs, and for gs:// gcsfs.") from None
    return UPath(path.path).expanduser().absolute() if is_local(path) else path


def temporary_copy(content: IO[bytes], name: str) -> UPath:
    """A private file that lasts as long as the process, for content that can be read only once or only in order."""
    folder = tempfile.mkdtemp(prefix="popscale-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    copy = UPath(folder) / name
    with copy.open("wb") as file:
        shutil.copyfileobj(content, file)
    return copy


def is_pipe(path: UPath) -> bool:
    return is_local(path) and path.is_fifo()


def existing_file(location: Location) -> UPath:
    """A file that can be read many times. A pipe is drained into one."""
    path = locate(location)
    if is_pipe(path):
        with path.open("rb") as pipe:
            return temporary_copy(pipe, f"pipe{path.name}" if path.name.isdecimal() else path.name)
    if not path.is_file():
        raise InputError(f"{path} {'is a folder, not a file' if path.exists() else 'does not exist'}. Check the path.")
    return path


def contig_in_name(path: UPath) -> str:
    """As in `maps.chr22.txt`, or UK Biobank's `ukb22438_c22_b0_v2.bgen`. Empty if there is none."""
    found = re.search(r"(?:chr(?:om)?_?|_c(?=\w+_b\d))0*(\d+|XY?|Z)(?![a-z\d])", path.name, re.IGNORECASE)
    return found[1].upper() if found else ""


def checked_prefix(prefix: str | None) -> str | None:
    if prefix is not None and not re.fullmatch(r"[^/\\\0]{1,200}", prefix):
        raise OptionError(f"--prefix {prefix!r} is not a file name. Give a name alone, and the folder with -o.")
    return prefix


def make_folder(folder: UPath) -> None:
    """Object stores have no folders to make, and their libraries would make a bucket instead."""
    if is_local(folder):
        folder.mkdir(parents=True, exist_ok=True)


def with_extension(prefix: UPath, extension: str) -> UPath:
    """Append to a name that may hold dots of its own."""
    return prefix.with_name(prefix.name + extension)
