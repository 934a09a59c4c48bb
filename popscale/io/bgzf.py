"""Reading a plain or BGZF file from any offset, so that tasks can share it with no index.

BGZF (SAM specification, section 4.1) is a series of gzip members of at most 64 KiB, each of which
states its own length.
"""

import io
import struct
import tempfile
import weakref
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple, cast

from isal import igzip, isal_zlib
from upath import UPath

from popscale.errors import InputError

_GZIP = b"\x1f\x8b"
_HEADER = _GZIP + b"\x08\x04\x00\x00\x00\x00\x00\xff\x06\x00BC\x02\x00"
_HEADER_BYTES = len(_HEADER) + 2
END = _HEADER + b"\x1b\x00\x03" + bytes(9)
_BLOCK_BYTES = 0xFF00
_READ_BYTES = 2**20
_BAD_DEFLATE = cast(type[Exception], isal_zlib.error)


class Place(NamedTuple):
    """Where to start reading the file, and how many bytes of content to skip from there."""

    offset: int
    skip: int


def _is_block(header: bytes) -> bool:
    return header[:4] == _HEADER[:4] and header[10:16] == _HEADER[10:]


def compress(content: bytes, level: int = 1) -> bytes:
    """As BGZF blocks, with no end mark."""
    parts, view = [], memoryview(content)
    for first in range(0, len(content), _BLOCK_BYTES):
        block = view[first : first + _BLOCK_BYTES]
        body = isal_zlib.compress(block, level, wbits=-15) + struct.pack("<II", isal_zlib.crc32(block), len(block))
        parts += [_HEADER, struct.pack("<H", _HEADER_BYTES + len(body) - 1), body]
    return b"".join(parts)


class Blocks(io.RawIOBase):
    """A file's content from `offset` on, which remembers where each block of it came from."""

    def __init__(self, source: "Source", file: IO[bytes], offset: int) -> None:
        self._source, self._file = source, file
        self._pending = memoryview(b"")
        self._offsets, self._starts = [file.seek(offset)], [0]

    def readable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._starts[-1] - len(self._pending)

    def place(self, position: int) -> Place:
        """Where to find the byte that was read at `position`."""
        if not self._source.compressed:
            return Place(self._offsets[0] + position, 0)
        block = bisect_right(self._starts, position) - 1
        return Place(self._offsets[block], position - self._starts[block])

    def passes(self, position: int, offset: int) -> bool:
        """Whether the byte that was read at `position` is found from `offset` or later."""
        return self._offsets[-1] > offset and self.place(position).offset >= offset

    def readinto(self, buffer: Any) -> int:
        while not self._pending and self._offsets[-1] < self._source.size:
            self._pending = memoryview(self.next_block(_READ_BYTES))
            self._offsets.append(self._file.tell())
            self._starts.append(self._starts[-1] + len(self._pending))
        count = min(len(buffer), len(self._pending))
        buffer[:count], self._pending = self._pending[:count], self._pending[count:]
        return count

    def next_block(self, plain_bytes: int) -> bytes:
        """Or, of a plain file, so many bytes."""
        offset = self._file.tell()
        try:
            header = self._file.read(_HEADER_BYTES if self._source.compressed else plain_bytes)
            if not header:
                raise EOFError
            if not self._source.compressed:
                return header
            body = self._file.read(max(0, int.from_bytes(header[-2:], "little") + 1 - _HEADER_BYTES))
            return isal_zlib.decompress(header + body, wbits=31, bufsize=2**16)
        except (EOFError, _BAD_DEFLATE):
            raise InputError(f"{self._source} is damaged at byte {offset:,}. Copy it again.") from None


class Source:
    """A plain, BGZF or gzip file. Plain gzip has no blocks to start from, so it gets a temporary BGZF copy."""

    def __init__(self, path: UPath) -> None:
        self._name, self._path = str(path), path
        start = path.fs.cat_file(path.path, start=0, end=_HEADER_BYTES) if path.fs.size(path.path) else b""
        self.compressed = start.startswith(_GZIP)
        if self.compressed and not _is_block(start):
            self._path = self._copy_as_bgzf()
        self.size: int = self._path.fs.size(self._path.path)
        if self.compressed and self._bytes(max(0, self.size - len(END)), self.size) != END:
            raise InputError(f"{self} is cut short: it lacks BGZF's end mark. Copy or download it again.")

    def __str__(self) -> str:
        return self._name

    def _bytes(self, start: int, stop: int) -> bytes:
        return bytes(self._path.fs.cat_file(self._path.path, start=start, end=min(stop, self.size)))

    def _copy_as_bgzf(self) -> UPath:
        with self._path.open("rb") as file, tempfile.NamedTemporaryFile(suffix=".bgz", delete=False) as copy:
            weakref.finalize(self, Path(copy.name).unlink, missing_ok=True)
            try:
                content = igzip.open(file)
                while block := content.read(16 * _BLOCK_BYTES):
                    copy.write(compress(block, level=0))
            except (EOFError, igzip.BadGzipFile, _BAD_DEFLATE):
                raise InputError(f"{self} is cut short or damaged. Copy or download it again.") from None
            copy.write(END)
        return UPath(copy.name)

    def next_start(self, offset: int) -> int:
        """The first offset from `offset` on where reading can start."""
        if not self.compressed or offset in (0, self.size):
            return offset
        window = self._bytes(offset, offset + 2**16 + _HEADER_BYTES)
        at = window.find(_HEADER[:4])
        while at >= 0 and not _is_block(window[at : at + _HEADER_BYTES]):
            at = window.find(_HEADER[:4], at + 1)
        return offset + at if at >= 0 else self.size

    @contextmanager
    def open(self, offset: int = 0) -> Iterator["io.BufferedReader[Blocks]"]:
        try:
            file = self._path.fs.open(self._path.path, "rb", block_size=_READ_BYTES)
        except FileNotFoundError:
            raise InputError(
                f"Cannot open {self} for reading its calls. On a cluster it must be on shared storage, and "
                "compressed with bgzip rather than gzip."
            ) from None
        with file:
            yield io.BufferedReader(Blocks(self, file, offset), 2**16)

    def pieces(self, place: Place, length: int) -> Iterator[memoryview]:
        """So many bytes of content from a place on, to be joined."""
        skip = place.skip
        with self.open(place.offset) as stream:
            while length:
                block = memoryview(stream.raw.next_block(length))
                piece, skip = block[skip : skip + length], max(0, skip - len(block))
                length -= len(piece)
                yield piece
