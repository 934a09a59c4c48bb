"""The records of BGEN 1.1 to 1.3, as calls. A genotype or allele whose probability is under 0.9 is missing."""

import io
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np
from numcodecs import Zstd
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.vcf_header import BadCall, Header, Site
from popscale.kernels.vcf import POLYPLOID
from popscale.variables import MISSING, PADDING

_SURE = 0.9
_LONGEST_ALLELE, _MOST_SAMPLES = 2**24, 20_000_000
# At 32 bits, a sample with 128 alleles.
_MOST_BYTES_EACH = 4 * 128 * 129 // 2


def _whole(stream: IO[bytes], size: int) -> int:
    return int.from_bytes(_exactly(stream, size), "little")


def _exactly(stream: IO[bytes], size: int) -> bytes:
    # In parts, so that a damaged length cannot ask for more memory than the file has bytes.
    parts = [stream.read(min(size - first, 2**24)) for first in range(0, size, 2**24)]
    if sum(map(len, parts)) < size:
        raise ValueError
    return b"".join(parts)


def _unpacked(content: bytes, bits: int) -> NDArray[np.float32]:
    if bits in (8, 16, 32):
        values: NDArray[Any] = np.frombuffer(content, f"<u{bits // 8}")
    else:
        flags = np.unpackbits(np.frombuffer(content, np.uint8), bitorder="little")
        values = flags[: len(flags) // bits * bits].reshape(-1, bits) @ 2.0 ** np.arange(bits)
    return (values / (2.0**bits - 1)).astype(np.float32)


def _likeliest(probabilities: NDArray[np.float32]) -> NDArray[np.intp]:
    """Along the last axis, which leaves out the last outcome."""
    sure = probabilities >= _SURE - 1e-6
    last = np.where(probabilities.sum(axis=-1) <= 1 - _SURE + 1e-6, probabilities.shape[-1], MISSING)
    return np.where(sure.any(axis=-1), sure.argmax(axis=-1), last)


def _genotypes(alleles: int) -> NDArray[np.int8]:
    """The diploid genotypes in their order, and then a missing one."""
    return np.array([*((a, b) for b in range(alleles) for a in range(b + 1)), (MISSING, MISSING)], np.int8)


@dataclass(frozen=True)
class Bgen:
    source: str
    samples: int
    variants: int
    layout: int
    compression: int
    splittable = False

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, RuntimeError, ValueError, struct.error, zlib.error):
            raise InputError(f"{self.source} is cut short, damaged or not BGEN. Copy it again.") from None

    @classmethod
    def opened(cls, source: str, stream: IO[bytes]) -> tuple[Self, Header]:
        with cls(source, 0, 0, 0, 0)._checked():
            head = io.BytesIO(_exactly(stream, _whole(stream, 4)))
            length, variants, samples, magic = struct.unpack("<III4s", head.read(16))
            head.seek(length - 4)
            flags = _whole(head, 4)
            form = cls(source, samples, variants, flags >> 2 & 15, flags & 3)
            if magic not in (b"bgen", bytes(4)) or form.layout not in (1, 2) or not 0 < samples <= _MOST_SAMPLES:
                raise ValueError
            if not flags >> 31:
                return form, Header(samples=[f"Ind{index}" for index in range(samples)], fields={"GT"})
            head.read(8)
            return form, Header(
                samples=[_exactly(head, _whole(head, 2)).decode() for _ in range(samples)], fields={"GT"}
            )

    def _record(self, stream: IO[bytes]) -> tuple[Site, bytes, bytes]:
        """The site, the bytes before its probabilities, and those."""
        parts = []

        def take(size: int) -> bytes:
            parts.append(_exactly(stream, size))
            return parts[-1]

        def whole(size: int) -> int:
            return int.from_bytes(take(size), "little")

        take(4 * (self.layout == 1))
        other_name, name, contig = (take(whole(2)).decode() for _ in range(3))
        position = whole(4)
        alleles = [take(min(whole(4), _LONGEST_ALLELE)).decode() for _ in range(whole(2) if self.layout == 2 else 2)]
        size = whole(4) if self.layout == 2 or self.compression else 6 * self.samples
        site = Site(
            contig.lstrip("0") or "0",
            position,
            len(alleles[0]),
            name or other_name or ".",
            ",".join(alleles),
            "",
            np.nan,
        )
        return site, b"".join(parts), _exactly(stream, size)

    def records(self, stream: Any, from_start: bool) -> Iterator[bytes]:
        with self._checked():
            _exactly(stream, _whole(stream, 4))
            for _ in range(self.variants):
                yield b"".join(self._record(stream)[1:])

    def site(self, record: bytes) -> Site:
        return self._record(io.BytesIO(record))[0]

    def _expanded(self, block: bytes) -> bytes:
        if not self.compression:
            return block
        size, block = (
            (6 * self.samples, block) if self.layout == 1 else (int.from_bytes(block[:4], "little"), block[4:])
        )
        if size > 10 + self.samples * _MOST_BYTES_EACH:
            raise ValueError
        if self.compression == 2:
            return bytes(Zstd().decode(block, bytearray(size)))
        return zlib.decompress(block, bufsize=max(size, 1))

    def _fill(self, site: Site, content: bytes, calls: NDArray[np.int8]) -> bool:
        """Returns whether the record is phased."""
        if self.layout == 1:
            chances = np.frombuffer(content, "<u2").reshape(self.samples, 3) / 32768
            calls[:] = _genotypes(2)[np.where(chances.max(axis=1) >= _SURE, chances.argmax(axis=1), MISSING)]
            return False
        samples, alleles = struct.unpack_from("<IH", content)
        flags = np.frombuffer(content, np.uint8, self.samples, 8)
        is_phased, bits = content[8 + samples : 10 + samples]
        if samples != self.samples or alleles != site.alleles.count(",") + 1 or not 1 <= bits <= 32:
            raise ValueError
        if ((ploidy := flags & 63) > 2).any():
            raise BadCall(site, POLYPLOID, int((ploidy > 2).argmax()))
        widths = np.array([0, alleles - 1, 2 * (alleles - 1) if is_phased else alleles * (alleles + 1) // 2 - 1])
        values = _unpacked(content[10 + samples :], bits)
        firsts = widths[ploidy].cumsum() - widths[ploidy]
        for copies in (1, 2) if alleles > 1 else ():
            if len(who := np.flatnonzero(ploidy == copies)):
                own = values[firsts[who, None] + np.arange(widths[copies])]
                by_copy = is_phased or copies == 1
                calls[who, :copies] = (
                    _likeliest(own.reshape(len(who), copies, -1)) if by_copy else _genotypes(alleles)[_likeliest(own)]
                )
        calls[flags >= 128] = MISSING
        calls[ploidy == 1, 1] = PADDING
        return bool(is_phased)

    def decode(self, content: bytes, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> None:
        stream = io.BytesIO(content)
        with self._checked():
            for row in range(len(calls)):
                site, _, block = self._record(stream)
                phased[row] = self._fill(site, self._expanded(block), calls[row])

    def decode_field(self, content: bytes, name: str, values: NDArray[np.float32]) -> None:
        """BGEN has no other field."""
