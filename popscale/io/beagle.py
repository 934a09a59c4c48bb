"""ANGSD's Beagle files: a marker, two alleles, and three likelihoods for each sample."""

import io
import re
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.vcf_header import Header, Site
from popscale.io.vcf_text import Lines, Names, VcfText
from popscale.kernels.vcf import parse_numbers

BEAGLE_HEADER = re.compile(rb"(\xef\xbb\xbf)?\s*marker[\s,]", re.IGNORECASE)

_START = re.compile(rb"\s*([^\s,]+)[\s,]+([^\s,]+)[\s,]+([^\s,]+)")
_PLACE = re.compile(r"(.+)[_:](\d{1,18})")
_BASES = dict(zip("0123", "ACGT", strict=True))


class Beagle(VcfText):
    @classmethod
    def opened(cls, source: str, stream: IO[bytes]) -> tuple[Self, Header]:
        line = next(line for line in stream if line.strip())
        names = line.decode("utf-8-sig", errors="replace").replace(",", " ").split()[3:]
        if not names or len(names) % 3:
            raise InputError(
                f"{source} has {len(names)} columns after the alleles. A Beagle file has three for each sample."
            )
        return cls(source), Header(samples=names[::3])

    def site(self, record: bytes) -> Site | None:
        """ANGSD names a marker by its contig and position. One that is named otherwise has no place."""
        if record.isspace() or BEAGLE_HEADER.match(record):
            return None
        if not (start := _START.match(record)):
            raise InputError(
                f"{self.source}: the line {record[:40].decode(errors='replace')!r} is cut short. Mend or remove it."
            )
        name, *alleles = (cell.decode(errors="replace") for cell in start.groups())
        contig, position = place.groups() if (place := _PLACE.fullmatch(name)) else ("0", "0")
        return Site(contig, int(position), 1, name, ",".join(_BASES.get(each, each) for each in alleles), "", np.nan)

    def likelihoods(self, content: bytes, samples: int, names: Names) -> NDArray[np.float32]:
        """Of consecutive records, summing to 1. Those that sum to nothing are flat."""
        records, at = [], 0
        for record in io.BytesIO(content):
            if not BEAGLE_HEADER.match(record) and (start := _START.match(record)):
                records.append((at, at + start.end(), at + len(record.rstrip())))
            at += len(record)
        offsets = np.array(records, np.int64)
        lines, values = Lines(self, content, names, offsets[:, 0]), np.empty((len(records), samples, 3), np.float32)
        lines.check(parse_numbers(lines.text, offsets[:, 1:].copy(), values.reshape(len(values), -1)))
        totals = values[..., :1] + values[..., 1:2] + values[..., 2:]
        return np.divide(values, totals, out=np.full_like(values, 1 / 3), where=(totals > 0) & (totals < np.inf))
