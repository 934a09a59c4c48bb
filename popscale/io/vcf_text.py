"""The records of VCF text."""

import io
import logging
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.vcf_header import BadCall, Header, Site, parse_header
from popscale.kernels.vcf import FINE, parse_field, parse_genotypes

log = logging.getLogger(__name__)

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

    def _lines(self, content: bytes, name: str) -> "Lines":
        def describe(record: bytes) -> tuple[int, ...] | None:
            if len(cells := record.split(b"\t", 9)) < 10:
                return None
            fields, first = cells[8].split(b":"), len(record) - len(cells[9])
            place = fields.index(name.encode()) if name.encode() in fields else -1
            alleles = 1 if cells[4] == b"." else cells[4].count(b",") + 2
            return first, first + max(1, len(cells[9].rstrip())) * (place >= 0), place, alleles

        return Lines(content, describe)

    def decode(self, content: bytes, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> None:
        """Fill in the calls of consecutive records."""
        lines = self._lines(content, "GT")
        places, alleles = lines.details
        lines.spans[places > 0, 1] = 0
        lines.check(self, parse_genotypes(lines.text, lines.spans, alleles, calls.reshape(len(calls), -1), phased))

    def decode_field(self, content: bytes, name: str, values: NDArray[np.float32]) -> None:
        """Fill in a FORMAT field of consecutive records, where they have it."""
        lines = self._lines(content, name)
        lines.check(self, parse_field(lines.text, lines.spans, lines.details[0], values))


class Lines:
    """Consecutive records for a kernel to parse. `describe` gives the span of a record's samples, and any details."""

    def __init__(self, content: bytes, describe: Callable[[bytes], tuple[int, ...] | None]) -> None:
        rows, at = [], 0
        for record in io.BytesIO(content):
            if not _is_no_record(record) and (description := describe(record)):
                rows.append((at, *description))
            at += len(record)
        self._starts, first, last, *self.details = np.array(rows, np.int64).T.copy()
        self.spans = np.column_stack([first, last]) + self._starts[:, None]
        # Kernels read a little past each span, which the last line might not have.
        self._content = content if self.spans.max() < len(content) and content.endswith(b"\n") else content + b"\n\n"
        self.text = np.frombuffer(self._content, np.uint8)

    def check(self, form: VcfText, outcome: tuple[int, int, int]) -> None:
        fault, line, sample = outcome
        if fault != FINE:
            site = form.site(io.BytesIO(self._content[self._starts[line] :]).readline())
            assert site
            raise BadCall(site, fault, sample)


def _is_no_record(line: bytes) -> bool:
    return line.startswith((b"#", b"\xef\xbb\xbf")) or line.isspace()
