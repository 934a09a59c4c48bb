"""The records of BCF 2 (VCF specification, section 6)."""

import struct
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, Any, Self

import numpy as np
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.fields import JOINS, Cells, Flags, Fold, Genotypes, Join, empty_fold
from popscale.io.vcf_header import FAULTS, Header, Site, call_error, parse_header
from popscale.io.vcf_text import PADDING_BYTES, Names
from popscale.kernels import bcf as kernels
from popscale.kernels.vcf import DAMAGED, FINE
from popscale.variables import MISSING

MAGIC = b"BCF\x02"

_LENGTHS = struct.Struct("<II")
# CHROM, POS, rlen, QUAL, n_info, n_allele, and n_sample with n_fmt in its top byte.
_FIXED = struct.Struct("<iiifHHI")
_TYPES = {0: "i1", 1: "i1", 2: "<i2", 3: "<i4", 5: "<f4", 7: "u1"}
_READ_BYTES = 2**24


def _read_up_to(stream: IO[bytes], size: int) -> bytes:
    """In parts, so that a damaged length cannot ask for more memory than the file has bytes."""
    if size <= _READ_BYTES:
        return stream.read(size)
    return b"".join(stream.read(min(size - first, _READ_BYTES)) for first in range(0, size, _READ_BYTES))


class _Values:
    """A cursor over typed values."""

    def __init__(self, record: bytes, at: int) -> None:
        self._record, self._at = record, at

    def next(self) -> NDArray[Any]:
        count, kind = divmod(self._record[self._at], 16)
        self._at += 1
        if count == 15:
            count = int(self.next()[0])
        values = np.frombuffer(self._record, _TYPES[kind], max(0, count), self._at)
        self._at += values.nbytes
        return values

    def spelled(self) -> str:
        """As VCF text has it."""
        values = self.next()
        if values.dtype.kind == "u":
            return values.tobytes().rstrip(b"\0").decode()
        if values.dtype.kind == "f":
            return ",".join("." if np.isnan(value) else f"{value:g}" for value in values.tolist())
        missing = np.iinfo(values.dtype).min
        return ",".join("." if value == missing else str(value) for value in values.tolist() if value != missing + 1)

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
        return _read_up_to(stream, int.from_bytes(stream.read(len(MAGIC) + 5)[-4:], "little"))

    @contextmanager
    def _checked(self) -> Iterator[None]:
        try:
            yield
        except (LookupError, OverflowError, RecursionError, ValueError, struct.error):
            raise InputError(f"{self.source} has a damaged or unfinished record. Copy it again.") from None

    def records(self, stream: IO[bytes], from_start: bool) -> Iterator[bytes]:
        if from_start:
            self._header_text(stream)
        with self._checked():
            while lengths := stream.read(_LENGTHS.size):
                size = sum(_LENGTHS.unpack(lengths))
                if len(body := _read_up_to(stream, size)) < size or size < _FIXED.size:
                    raise ValueError
                yield lengths + body

    def site(self, record: bytes) -> Site:
        with self._checked():
            contig, position, length, quality, _, alleles, _ = _FIXED.unpack_from(record, _LENGTHS.size)
            values = _Values(record, _LENGTHS.size + _FIXED.size)
            name, spelled = values.text() or ".", ",".join(values.text() for _ in range(alleles))
            filters = ";".join(self.names[index] for index in values.next().tolist())
            return Site(self.contigs[contig], position + 1, length, name, spelled, filters, quality)

    def info(self, record: bytes, names: Sequence[str]) -> list[str]:
        """The values of some INFO fields, or empty strings."""
        with self._checked():
            *_, entries, alleles, _ = _FIXED.unpack_from(record, _LENGTHS.size)
            values = _Values(record, _LENGTHS.size + _FIXED.size)
            for _ in range(alleles + 2):  # With ID and FILTER.
                values.next()
            found = {self.names[int(values.next()[0])]: values.spelled() for _ in range(entries)}
        return [found.get(name, "") for name in names]

    def fields(self, content: bytes, samples: int, names: Names) -> "BcfFields":
        """Of consecutive records."""
        return BcfFields(self, content, samples, names)


class BcfFields:
    """`io.fields.Fields` of BCF."""

    def __init__(self, form: Bcf, content: bytes, samples: int, names: Names) -> None:
        self._form, self._names, self._samples = form, names, samples
        self._content = np.frombuffer(content, np.uint8)
        self._records = kernels.find_records(self._content, len(content) - len(PADDING_BYTES))
        self._keys = {name: key for key, name in form.names.items()}
        self._found: dict[int, NDArray[np.int64]] = {}
        self.alleles = kernels.count_alleles(self._content, self._records)
        shape = len(self._records), samples
        self._calls, self.phased = np.full((*shape, 2), MISSING, np.int8), np.zeros(shape, bool)
        extents = np.where(self.has("GT")[:, None], self._extents("GT"), self._extents("LGT"))
        outputs = self._calls.reshape(shape[0], -1), self.phased
        self._outcome = kernels.decode_genotypes(self._content, extents, self.alleles, *outputs)

    @property
    def calls(self) -> Genotypes:
        fault, row, sample = self._outcome
        if fault != FINE:
            raise self.error(row, sample, FAULTS[fault])
        return self._calls

    def _extents(self, name: str) -> NDArray[np.int64]:
        key = self._keys.get(name, -1)
        if key not in self._found:
            self._found[key] = np.zeros((len(self._records), 3), np.int64)
            damaged = kernels.find_field(self._content, self._records, key, self._samples, self._found[key])
            if damaged >= 0:
                raise self.error(damaged, 0, FAULTS[DAMAGED])
        return self._found[key]

    def has(self, name: str) -> Flags:
        return self._extents(name)[:, 0] >= 0

    def values(self, name: str, index: int = 0) -> NDArray[np.float64]:
        values = np.empty(self.phased.shape)
        kernels.decode_values(self._content, self._extents(name), index, values)
        return values

    def starts_level(self, name: str) -> Flags:
        level = np.empty(self.phased.shape, bool)
        kernels.decode_levels(self._content, self._extents(name), level)
        return level

    def fold(self, name: str, join: Join, cells: Cells) -> Fold:
        fold = empty_fold(len(cells[0]))
        kernels.fold_records(self._content, self._extents(name), *cells, list(JOINS).index(join), fold)
        return Fold(*fold)

    def failed(self) -> Flags:
        failed = np.empty(self.phased.shape, bool)
        kernels.decode_failures(self._content, self._extents("FT"), failed)
        return failed

    def error(self, row: int, sample: int, problem: str) -> InputError:
        site = self._form.site(self._content[self._records[row] :].tobytes())
        return call_error(self._form.source, site, problem, self._names()[sample])
