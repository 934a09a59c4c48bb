"""The records of BGEN 1.1 to 1.3: their sites, and their probabilities as calls and as dosages.

Whatever does not follow the specification raises one of `DAMAGE`.
"""

import io
import struct
import zlib
from collections.abc import Iterator
from functools import cache
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from popscale.io.tables import zstd
from popscale.io.vcf_header import MOST_ALLELES
from popscale.variables import MISSING, PADDING

DAMAGE = (LookupError, EOFError, ValueError, struct.error, zlib.error, zstd.ZstdError)
#: A genotype, or a phased allele, is called if it is this probable, give or take rounding.
SURE = 0.9 - 1e-6

_DECOMPRESSORS: dict[int, Any] = {1: zlib.decompressobj, 2: zstd.ZstdDecompressor}
# At 32 bits, a diploid sample with the most alleles.
_MOST_BYTES_EACH = 4 * MOST_ALLELES * (MOST_ALLELES + 1) // 2
_BYTES_PER_READ = 2**24


class Unsupported(Exception):
    """A valid record that popscale cannot hold."""


class Form(NamedTuple):
    samples: int
    layout: int
    compression: int


class Site(NamedTuple):
    other_name: str
    name: str
    contig: str
    position: int
    alleles: list[str]
    #: The length of the probabilities that follow.
    size: int


class _Group(NamedTuple):
    """The samples of one ploidy."""

    who: slice | NDArray[np.intp]
    copies: int
    #: `[samples, 1, genotypes]`, or `[samples, copies, alleles]`. The last outcome is left out, as in the file.
    chances: NDArray[np.float32]


class Probabilities(NamedTuple):
    alleles: int
    is_phased: bool
    is_missing: NDArray[np.bool_]
    groups: list[_Group]


def exactly(stream: IO[bytes], size: int) -> bytes:
    # In parts, so that a damaged length cannot ask for more memory than the file has bytes.
    parts = [stream.read(min(size - first, _BYTES_PER_READ)) for first in range(0, size, _BYTES_PER_READ)]
    if sum(map(len, parts)) < size:
        raise EOFError
    return b"".join(parts)


def whole(stream: IO[bytes], size: int) -> int:
    digits = stream.read(size)
    if len(digits) < size:
        raise EOFError
    return int.from_bytes(digits, "little")


def text(stream: IO[bytes], length_bytes: int) -> str:
    return exactly(stream, whole(stream, length_bytes)).decode()


def read_site(stream: IO[bytes], form: Form) -> Site:
    if form.layout == 1 and whole(stream, 4) != form.samples:
        raise ValueError
    other_name, name, contig = text(stream, 2), text(stream, 2), text(stream, 2)
    position = whole(stream, 4)
    alleles = [text(stream, 4) for _ in range(whole(stream, 2) if form.layout == 2 else 2)]
    if not alleles:
        raise ValueError
    if len(alleles) > MOST_ALLELES:
        raise Unsupported(f"{name} has over {MOST_ALLELES} alleles")
    size = whole(stream, 4) if form.layout == 2 or form.compression else 6 * form.samples
    return Site(other_name, name, contig, position, alleles, size)


def _decompressed(block: bytes, form: Form) -> bytes:
    if not form.compression:
        return block
    size, block = (6 * form.samples, block) if form.layout == 1 else (int.from_bytes(block[:4], "little"), block[4:])
    decompressor = _DECOMPRESSORS[form.compression]()
    content = decompressor.decompress(block, min(size, 10 + form.samples * _MOST_BYTES_EACH) + 1)
    if len(content) != size or not decompressor.eof:
        raise ValueError
    return bytes(content)


def _fractions(content: bytes, bits: int, count: int) -> NDArray[np.float32]:
    if len(content) < -(-count * bits // 8):
        raise EOFError
    if bits in (8, 16, 32):
        values: NDArray[Any] = np.frombuffer(content, f"<u{bits // 8}", count)
    else:
        # Each value lies within the eight bytes from its first on.
        windows = np.ndarray(len(content), "<u8", content + bytes(8), strides=(1,))
        first_bits = np.arange(count, dtype=np.uint64) * bits
        values = windows[first_bits // 8] >> first_bits % 8 & (2**bits - 1)
    return values.astype(np.float32) / np.float32(2**bits - 1)


def _layout_1(content: bytes, samples: int) -> Probabilities:
    """All three probabilities are given. What they leave of 1 is the chance that the assay failed."""
    chances = np.frombuffer(content, "<u2").reshape(samples, 3) / np.float32(32768)
    totals = chances[:, :1] + chances[:, 1:2] + chances[:, 2:]
    everyone = _Group(slice(None), 2, (chances[:, :2] / totals.clip(SURE))[:, None])
    return Probabilities(2, False, totals[:, 0] < SURE, [everyone])


def _layout_2(content: bytes, site: Site, samples: int) -> Probabilities:
    alleles = len(site.alleles)
    is_phased, bits = content[8 + samples : 10 + samples]
    if struct.unpack_from("<IH", content) != (samples, alleles) or is_phased > 1 or not 1 <= bits <= 32:
        raise ValueError
    flags = np.frombuffer(content, np.uint8, samples, 8)
    ploidy = flags & 63
    lowest, highest = int(ploidy.min()), int(ploidy.max())
    if highest > 2:
        raise Unsupported(f"sample {ploidy.argmax() + 1} has a polyploid call at {site.name}")
    shapes = [(0, 0), (1, alleles - 1), (2, alleles - 1) if is_phased else (1, alleles * (alleles + 1) // 2 - 1)]
    widths = np.array([rows * columns for rows, columns in shapes])
    if lowest == highest > 0:
        values = _fractions(content[10 + samples :], bits, samples * int(widths[highest]))
        groups = [_Group(slice(None), highest, values.reshape(samples, *shapes[highest]))]
    else:
        ends = widths[ploidy].cumsum()
        values, groups = _fractions(content[10 + samples :], bits, int(ends[-1])), []
        for copies in (1, 2):
            who = np.flatnonzero(ploidy == copies)
            own = values[ends[who, None] + np.arange(-widths[copies], 0)]
            groups.append(_Group(who, copies, own.reshape(len(who), *shapes[copies])))
    return Probabilities(alleles, bool(is_phased), (flags >= 128) | (ploidy == 0), groups)


def probabilities(content: bytes, form: Form) -> Iterator[Probabilities]:
    """Of consecutive records."""
    stream = io.BytesIO(content)
    while stream.tell() < len(content):
        site = read_site(stream, form)
        block = _decompressed(exactly(stream, site.size), form)
        yield _layout_1(block, form.samples) if form.layout == 1 else _layout_2(block, site, form.samples)


@cache
def _genotypes(alleles: int) -> NDArray[np.int8]:
    """The diploid genotypes in their order, and then a missing one."""
    return np.array([*((a, b) for b in range(alleles) for a in range(b + 1)), (MISSING, MISSING)], np.int8)


def _sure_outcome(chances: NDArray[np.float32]) -> NDArray[np.int16]:
    """Along the last axis, which is short: NumPy is far quicker across it than along it."""
    found, rest = np.zeros(chances.shape[:-1], np.int16), np.ones(chances.shape[:-1], np.float32)
    for number, chance in enumerate(np.moveaxis(chances, -1, 0), 1):
        np.maximum(found, (chance >= SURE) * np.int16(number), out=found)
        rest -= chance
    return np.maximum(found, (rest >= SURE) * np.int16(chances.shape[-1] + 1)) - 1


def fill_calls(record: Probabilities, calls: NDArray[np.int8]) -> None:
    for who, copies, chances in record.groups:
        sure = _sure_outcome(chances)
        calls[who, :copies] = sure if sure.shape[1] == copies else _genotypes(record.alleles).take(sure[:, 0], axis=0)
    calls[np.flatnonzero(record.is_missing)] = MISSING
    for who, copies, _ in record.groups:
        calls[who, copies:] = PADDING


def fill_dosages(record: Probabilities, dosages: NDArray[np.float32]) -> None:
    """The expected copies of any allele but the first."""
    for who, copies, chances in record.groups:
        if record.alleles == 1:
            dosages[who] = 0
        elif chances.shape[1] == copies:
            dosages[who] = copies - sum(chances[:, copy, 0] for copy in range(copies))
        else:
            dosages[who] = copies - chances[:, 0] @ (_genotypes(record.alleles)[:-2] == 0).sum(axis=1, dtype=np.float32)
    np.maximum(dosages, 0, out=dosages)
    dosages[record.is_missing] = np.nan
