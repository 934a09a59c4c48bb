"""What VCF text and BCF have in common: the header, a record's site, and the faults of a call."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from popscale.errors import InputError
from popscale.kernels import vcf as faults

#: Allele indices are int8.
MOST_ALLELES = 128

_DEFINITION = re.compile(r"##(contig|FILTER|INFO|FORMAT)=<(?:[^>]*?,)??\s*ID=([^,>]+)")
_NUMBER = re.compile(r"[<,]\s*Number=([^,>]+)")
_VERSION = re.compile(r"##fileformat=VCFv(\d{1,3})\.(\d{1,3})")
FAULTS = {
    faults.TOO_FEW: "the line ends before sample {sample}. The file may be cut short: copy it again",
    faults.TOO_MANY: "the line has more calls than the header has samples. Mend the header or the line",
    faults.POLYPLOID: "sample {sample} has a polyploid call. Only haploid and diploid calls can be fitted: remove it",
    faults.MALFORMED: "the call of sample {sample} is no genotype. Write it as 0/1, 0|1, 0 or ./.",
    faults.NO_NUMBER: "sample {sample} has a depth, likelihood or copy number that is no such number. Mend it",
    faults.NO_SUCH_ALLELE: "sample {sample} has an allele that ALT does not list. Mend the call or ALT",
    faults.DAMAGED: "the record is damaged. Copy the file again",
}


class Site(NamedTuple):
    contig: str
    position: int
    length: int
    name: str
    #: REF and each ALT with commas between, and the filters with semicolons.
    alleles: str
    filters: str
    quality: float


def call_error(source: object, site: Site, problem: str, sample: str) -> InputError:
    return InputError(f"{source}, at {site.contig}:{site.position}: {problem.format(sample=sample)}.")


@dataclass
class Header:
    samples: list[str] = field(default_factory=list)
    #: BCF refers to contigs, and to FILTER, INFO and FORMAT names, by these numbers.
    contigs: dict[int, str] = field(default_factory=dict)
    names: dict[int, str] = field(default_factory=lambda: {0: "PASS"})
    #: The FORMAT fields that the header declares, or that the first record has.
    fields: set[str] = field(default_factory=set)
    #: The Number of each that is declared.
    numbers: dict[str, str] = field(default_factory=dict)
    filters: list[str] = field(default_factory=lambda: ["PASS"])
    version: tuple[int, int] = (4, 2)


def parse_header(source: str, lines: Iterable[bytes]) -> Header:
    """Read up to and including the `#CHROM` line."""
    header = Header()
    for number, raw in enumerate(lines, 1):
        line = raw.decode("utf-8-sig", errors="replace").rstrip()
        if line.upper().startswith("#CHROM"):
            if "\t" not in line:
                raise InputError(f"{source}, line {number}: the columns of a VCF must be separated by tabs.")
            header.samples = line.split("\t")[9:]
            if not header.samples:
                raise InputError(f"{source} lists sites but no samples. Give a file with genotypes.")
            return header
        if line and not line.startswith("#"):
            break
        if version := _VERSION.match(line):
            header.version = int(version[1]), int(version[2])
        if definition := _DEFINITION.match(line):
            kind, name = definition.groups()
            numbered = header.contigs if kind == "contig" else header.names
            if kind == "contig" or name not in numbered.values():
                index = re.search(r",IDX=(\d{1,9})>$", line)
                numbered[int(index[1]) if index else len(numbered)] = name
            if kind == "FORMAT":
                header.fields.add(name)
                declared = _NUMBER.search(line)
                header.numbers[name] = declared[1].strip() if declared else "."
            if kind == "FILTER" and name not in header.filters:
                header.filters.append(name)
    raise InputError(
        f"{source} is not VCF or BCF: it has no #CHROM line above its records. "
        "Genotypes can be PLINK, BGEN, VCF, BCF, VCF Zarr or Beagle likelihoods, and a copy-number table goes after "
        "--cnv."
    )
