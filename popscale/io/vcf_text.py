"""The records of VCF text."""

import io
import logging
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.fields import JOINS, Cells, Flags, Fold, Genotypes, Join, empty_fold
from popscale.io.vcf_header import FAULTS, Header, Site, call_error, parse_header
from popscale.kernels.scanning import WINDOW
from popscale.kernels.vcf import (
    FINE,
    TOO_FEW,
    TOO_MANY,
    find_records,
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
        if record.startswith((b"#", b"\xef\xbb\xbf")) or record.isspace():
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
    """Consecutive records for a kernel to parse, which start at these offsets."""

    def __init__(self, form: VcfText, content: bytes, names: Names, starts: NDArray[np.int64]) -> None:
        self._form, self._content, self._names, self._starts = form, content, names, starts
        self.text = np.frombuffer(content, np.uint8)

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
        records = find_records(np.frombuffer(content, np.uint8))
        super().__init__(form, content, names, records[:, 0])
        spans, self.alleles = records[:, 2:4].copy(), records[:, 4].copy()
        formats = [content[start : stop - 1] for start, stop in records[:, 1:3].tolist()]
        self._format_of_row, distinct = pd.factorize(np.array(formats, object))
        self._formats = [each.decode(errors="replace").split(":") for each in distinct]
        shape = len(self.alleles), samples
        self._cells = np.empty((shape[0], samples + 1), np.int64)
        self._calls, self.phased = np.empty((*shape, 2), np.int8), np.empty(shape, bool)
        places = np.where(self.has("GT"), self._places("GT"), self._places("LGT"))
        is_alone = np.array([each == ["GT"] for each in self._formats])[self._format_of_row]
        outputs = self._cells, self._calls.reshape(shape[0], -1), self.phased
        self._outcome = parse_genotypes(self.text, spans, places, is_alone, self.alleles, *outputs)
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
