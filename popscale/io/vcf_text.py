"""The records of VCF text."""

import io
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.fields import JOINS, Cells, Flags, Fold, Genotypes, Join, empty_fold
from popscale.io.vcf_header import FAULTS, Header, Site, call_error, parse_header
from popscale.kernels.scanning import WINDOW
from popscale.kernels.vcf import (
    FINE,
    TOO_FEW,
    TOO_MANY,
    fold_cells,
    parse_failures,
    parse_genotypes,
    parse_levels,
    parse_values,
)

log = logging.getLogger(__name__)

#: Gives the samples' names, which tasks do not carry, for an error.
Names = Callable[[], list[str]]
#: Follows the records that `fields` is given.
PADDING_BYTES = b"\n" * WINDOW

_END = re.compile(rb"(?:^|;)END=(\d+)")


@dataclass(frozen=True)
class VcfText:
    source: str
    #: A line break shows where a record starts, so several tasks can scan one file.
    splittable = True

    @classmethod
    def opened(cls, source: str, stream: IO[bytes]) -> tuple[Self, Header]:
        header = parse_header(source, stream)
        header.fields.update(
            *(cell.decode(errors="replace").split(":") for cell in stream.readline().split(b"\t", 9)[8:9])
        )
        return cls(source), header

    def records(self, stream: IO[bytes], from_start: bool) -> Iterator[bytes]:
        """Each line. One that began before the stream did belongs to an earlier task."""
        if not from_start:
            stream.readline()
        return iter(stream)

    def site(self, record: bytes) -> Site | None:
        """None for a blank or header line, or a whole one that has no calls."""
        if _is_no_record(record):
            return None
        cells = record.split(b"\t", 9)
        if len(cells) == 9 and record.endswith(b"\n"):
            where = b":".join(cells[:2]).decode(errors="replace")
            log.warning("%s: the record at %s has no calls and is left out. Is the file cut short?", self.source, where)
            return None
        try:
            contig, position, name, ref, alt, quality, filters, info, _, _ = cells
            end = _END.search(info) if b"END=" in info else None
            return Site(
                contig.decode(),
                int(position),
                int(end[1]) - int(position) + 1 if end else len(ref),
                name.decode(),
                (ref if alt == b"." else ref + b"," + alt).decode(),
                "" if filters == b"." else filters.decode(),
                np.nan if quality == b"." else float(quality),
            )
        except ValueError:
            raise InputError(
                f"{self.source}: the line that starts {record[:40].decode(errors='replace')!r} is no VCF "
                "record. It needs nine tab-separated columns, with numbers for POS and QUAL, and then the calls."
            ) from None

    def info(self, record: bytes, names: Sequence[str]) -> list[str]:
        """The values of some INFO fields, or empty strings."""
        entries = record.split(b"\t", 8)[7].decode(errors="replace").split(";")
        values = dict(entry.partition("=")[::2] for entry in entries)
        return [values.get(name, "") for name in names]

    def fields(self, content: bytes, samples: int, names: Names) -> "TextFields":
        """Of consecutive records."""
        return TextFields(self, content, samples, names)


class Lines:
    """Consecutive records for a kernel to parse. `describe` gives the span of a record's samples, and any details."""

    def __init__(
        self, form: VcfText, content: bytes, names: Names, describe: Callable[[bytes], tuple[int, ...] | None]
    ) -> None:
        self._form, self._content, self._names = form, content, names
        rows = list(self._described(describe))
        self._starts, first, last, *self.details = np.array(rows, np.int64).T.copy()
        self.spans = np.column_stack([first, last]) + self._starts[:, None]
        self.text = np.frombuffer(content, np.uint8)

    def _described(self, describe: Callable[[bytes], tuple[int, ...] | None]) -> Iterator[tuple[int, ...]]:
        at = 0
        for record in io.BytesIO(self._content):
            if not _is_no_record(record) and (description := describe(record)):
                yield at, *description
            at += len(record)

    def error(self, row: int, sample: int, problem: str) -> InputError:
        site = self._form.site(io.BytesIO(self._content[self._starts[row] :]).readline())
        assert site
        return call_error(self._form.source, site, problem, self._names()[sample])

    def check(self, outcome: tuple[int, int, int]) -> None:
        fault, row, sample = outcome
        if fault != FINE:
            raise self.error(row, sample, FAULTS[fault])


class TextFields(Lines):
    """`io.fields.Fields` of VCF text."""

    def __init__(self, form: VcfText, content: bytes, samples: int, names: Names) -> None:
        formats: dict[bytes, int] = {}

        def describe(record: bytes) -> tuple[int, ...] | None:
            if len(cells := record.split(b"\t", 9)) < 10:
                return None
            first = len(record) - len(cells[9])
            alleles = 1 if cells[4] == b"." else cells[4].count(b",") + 2
            return first, first + len(cells[9].rstrip()), formats.setdefault(cells[8], len(formats)), alleles

        super().__init__(form, content, names, describe)
        self._formats = [each.decode(errors="replace").split(":") for each in formats]
        self._format_of_row, self.alleles = self.details
        shape = len(self.alleles), samples
        self._cells = np.empty((shape[0], samples + 1), np.int64)
        self._calls, self.phased = np.empty((*shape, 2), np.int8), np.empty(shape, bool)
        places = np.where(self.has("GT"), self._places("GT"), self._places("LGT"))
        is_alone = np.array([each == ["GT"] for each in self._formats])[self._format_of_row]
        outputs = self._cells, self._calls.reshape(shape[0], -1), self.phased
        self._outcome = parse_genotypes(self.text, self.spans, places, is_alone, self.alleles, *outputs)
        if self._outcome[0] in (TOO_FEW, TOO_MANY):
            self.check(self._outcome)

    @property
    def calls(self) -> Genotypes:
        """Copy numbers can be read whatever GT holds, so its faults wait until here."""
        self.check(self._outcome)
        return self._calls

    def _places(self, name: str) -> NDArray[np.int64]:
        return np.array([each.index(name) if name in each else -1 for each in self._formats])[self._format_of_row]

    def has(self, name: str) -> Flags:
        return self._places(name) >= 0

    def values(self, name: str, index: int = 0) -> NDArray[np.float64]:
        values = np.empty(self.phased.shape)
        parse_values(self.text, self._cells, self._places(name), index, values)
        return values

    def starts_level(self, name: str) -> Flags:
        level = np.empty(self.phased.shape, bool)
        parse_levels(self.text, self._cells, self._places(name), level)
        return level

    def fold(self, name: str, join: Join, cells: Cells) -> Fold:
        fold = empty_fold(len(cells[0]))
        fold_cells(self.text, self._cells, self._places(name), *cells, list(JOINS).index(join), fold)
        return Fold(*fold)

    def failed(self) -> Flags:
        failed = np.empty(self.phased.shape, bool)
        parse_failures(self.text, self._cells, self._places("FT"), failed)
        return failed


def _is_no_record(line: bytes) -> bool:
    return line.startswith((b"#", b"\xef\xbb\xbf")) or line.isspace()
