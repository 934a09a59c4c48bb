"""The records of VCF text."""

import io
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.vcf_header import BadCall, Header, Site, parse_header
from popscale.kernels.vcf import FINE, parse_genotypes

_END = re.compile(rb"(?:^|;)END=(\d+)")


@dataclass(frozen=True)
class VcfText:
    source: str
    #: A line break shows where a record starts, so several tasks can scan one file.
    splittable = True

    @classmethod
    def opened(cls, source: str, stream: IO[bytes]) -> tuple[Self, Header]:
        return cls(source), parse_header(source, stream)

    def records(self, stream: IO[bytes], from_start: bool) -> Iterator[bytes]:
        """Each line. One that began before the stream did belongs to an earlier task."""
        if not from_start:
            stream.readline()
        return iter(stream)

    def site(self, record: bytes) -> Site | None:
        """None for a blank or header line."""
        if _is_no_record(record):
            return None
        try:
            contig, position, name, ref, alt, quality, filters, info, _, _ = record.split(b"\t", 9)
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

    def decode(self, content: bytes, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> None:
        """Fill in the calls of consecutive records."""
        content = content if content.endswith(b"\n") else content + b"\n"
        starts, spans, alleles, at = [], [], [], 0
        for record in io.BytesIO(content):
            if not _is_no_record(record):
                cells = record.split(b"\t", 9)
                first = at + len(record) - len(cells[9])
                has_genotypes = cells[8].partition(b":")[0] == b"GT"
                starts.append(at)
                spans.append((first, first + max(1, len(cells[9].rstrip())) if has_genotypes else first))
                alleles.append(1 if cells[4] == b"." else cells[4].count(b",") + 2)
            at += len(record)
        # The kernel reads one byte past each span, which a line with no calls at all might not have.
        text = np.frombuffer(content + b"\n" if spans[-1][1] >= len(content) else content, np.uint8)
        flat = calls.reshape(len(calls), -1)
        fault, line, sample = parse_genotypes(
            text, np.array(spans, np.int64), np.array(alleles, np.int64), flat, phased
        )
        if fault != FINE:
            site = self.site(io.BytesIO(content[starts[line] :]).readline())
            assert site
            raise BadCall(site, fault, sample)


def _is_no_record(line: bytes) -> bool:
    return line.startswith((b"#", b"\xef\xbb\xbf")) or line.isspace()
