"""The records of BCF 2 (VCF specification, section 6)."""

import io
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.vcf_header import BadCall, Header, Site, parse_header
from popscale.kernels.vcf import NO_SUCH_ALLELE, POLYPLOID
from popscale.variables import MISSING, PADDING

MAGIC = b"BCF\x02"

_LENGTHS = struct.Struct("<II")
# CHROM, POS, rlen, QUAL, n_info, n_allele, and n_sample with n_fmt in its top byte.
_FIXED = struct.Struct("<iiifHHI")
_TYPES = {0: "i1", 1: "i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "u1"}


class _Values:
    """A cursor over typed values."""

    def __init__(self, record: bytes, at: int) -> None:
        self._record, self._at = record, at

    def next(self, repeats: int = 1) -> NDArray[Any]:
        count, kind = divmod(self._record[self._at], 16)
        self._at += 1
        if count == 15:
            count = int(self.next()[0])
        values = np.frombuffer(self._record, _TYPES[kind], max(0, count) * repeats, self._at)
        self._at += values.nbytes
        return values

    def text(self) -> str:
        return self.next().tobytes().decode()


@dataclass(frozen=True)
class Bcf:
    source: str
    contigs: dict[int, str]
    names: dict[int, str]
    #: Only the record before says where the next one starts.
    splittable = False

    @classmethod
    def opened(cls, source: str, stream: IO[bytes]) -> tuple[Self, Header]:
        header = parse_header(source, cls._header_text(stream).splitlines())
        return cls(source, header.contigs, header.names), header

    @staticmethod
    def _header_text(stream: IO[bytes]) -> bytes:
        return stream.read(int.from_bytes(stream.read(len(MAGIC) + 5)[-4:], "little"))

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, RecursionError, ValueError, struct.error):
            raise InputError(f"{self.source} has a damaged or unfinished record. Copy it again.") from None

    def records(self, stream: IO[bytes], from_start: bool) -> Iterator[bytes]:
        if from_start:
            self._header_text(stream)
        with self._checked():
            while lengths := stream.read(_LENGTHS.size):
                size = sum(_LENGTHS.unpack(lengths))
                if len(body := stream.read(size)) < size:
                    raise ValueError
                yield lengths + body

    def site(self, record: bytes) -> Site:
        with self._checked():
            contig, position, length, quality, _, alleles, _ = _FIXED.unpack_from(record, _LENGTHS.size)
            values = _Values(record, _LENGTHS.size + _FIXED.size)
            name, spelled = values.text() or ".", ",".join(values.text() for _ in range(alleles))
            filters = ";".join(self.names[index] for index in values.next().tolist())
            return Site(self.contigs[contig], position + 1, length, name, spelled, filters, quality)

    def _fields(self, content: bytes, name: str, samples: int) -> Iterator[tuple[int, bytes, NDArray[Any]]]:
        """Each record that has this FORMAT field: its row, its bytes and the field's `[samples, values]`."""
        for row, record in enumerate(self.records(io.BytesIO(content), from_start=False)):
            with self._checked():
                values = _Values(record, _LENGTHS.size + _LENGTHS.unpack_from(record)[0])
                for _ in range(_FIXED.unpack_from(record, _LENGTHS.size)[-1] >> 24):
                    found = self.names[int(values.next()[0])]
                    field = values.next(samples).reshape(samples, -1)
                    if found == name and field.size:
                        yield row, record, field

    def decode_field(self, content: bytes, name: str, values: NDArray[np.float32]) -> None:
        """Fill in a FORMAT field of consecutive records. Missing and padding values stay NaN."""
        for row, _, field in self._fields(content, name, values.shape[1]):
            given = field[:, : values.shape[2]]
            present = given > np.iinfo(given.dtype).min + 1 if given.dtype.kind == "i" else ~np.isnan(given)
            np.copyto(values[row, :, : given.shape[1]], given, where=present, casting="unsafe")

    def decode(self, content: bytes, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> None:
        """Fill in the calls of consecutive records."""
        for row, record, codes in self._fields(content, "GT", calls.shape[1]):
            with self._checked():
                # Each is (allele + 1) * 2 + phased. The type's lowest value is missing, and the next one pads.
                lowest, first = np.iinfo(codes.dtype).min, codes[:, 0]
                alleles = _FIXED.unpack_from(record, _LENGTHS.size)[-2]
            for fault, found in ((POLYPLOID, codes[:, 2:] > lowest + 1), (NO_SUCH_ALLELE, codes > 2 * alleles + 1)):
                if found.any():
                    raise BadCall(self.site(record), fault, int(found.any(axis=1).argmax()))
            if codes.shape[1] == 1:
                calls[row, :, 0], calls[row, :, 1] = np.maximum((first >> 1) - 1, MISSING), PADDING
            else:
                pairs = codes[:, :2]
                calls[row] = np.maximum((pairs >> 1) - 1, MISSING) - (pairs == lowest + 1)
                phased[row] = (pairs[:, 1] > 0) & (pairs[:, 1] & 1 == 1)
