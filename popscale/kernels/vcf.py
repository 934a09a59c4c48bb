"""The GT fields of VCF text."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel

#: What `parse_genotypes` found.
FINE, TOO_FEW, TOO_MANY, POLYPLOID, MALFORMED, NO_SUCH_ALLELE = range(6)

_TAB, _DOT, _SLASH, _BAR, _COLON, _ZERO = b"\t./|:0"

Bytes = NDArray[np.uint8]


@device
def _parse_plain(line: Bytes, alleles: int, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> bool:
    """The common line, with four bytes to a call and so no branch. False if it is not one."""
    if len(line) != 4 * len(phased):
        return False
    faults = 0
    for sample in range(len(phased)):
        first, mark, second = line[4 * sample], line[4 * sample + 1], line[4 * sample + 2]
        first_fine = (first == _DOT) | (np.uint8(first - _ZERO) < min(alleles, 10))
        second_fine = (second == _DOT) | (np.uint8(second - _ZERO) < min(alleles, 10))
        ended = (line[4 * sample + 3] == _TAB) | (sample == len(phased) - 1)
        faults |= not (first_fine & second_fine & ended & ((mark == _SLASH) | (mark == _BAR)))
        calls[2 * sample] = -1 if first == _DOT else first - _ZERO
        calls[2 * sample + 1] = -1 if second == _DOT else second - _ZERO
        phased[sample] = mark == _BAR
    return faults == 0


@device
def _parse_any(line: Bytes, alleles: int, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> tuple[int, int]:
    at, end = 0, len(line) - 1
    for sample in range(len(phased)):
        if at > end:
            return TOO_FEW, sample
        # From VCF 4.4 on, a call may open with its first allele's phase.
        at += line[at] == _SLASH or line[at] == _BAR
        calls[2 * sample + 1], phased[sample] = -2, False
        for copy in range(2):
            start, allele = at, 0
            while at < end and _ZERO <= line[at] <= _ZERO + 9 and allele < alleles:
                allele, at = 10 * allele + line[at] - _ZERO, at + 1
            if at == start:
                if at >= end or line[at] != _DOT:
                    return MALFORMED, sample
                allele, at = -1, at + 1
            if allele >= alleles:
                return NO_SUCH_ALLELE, sample
            calls[2 * sample + copy] = allele
            if line[at] != _SLASH and line[at] != _BAR:
                break
            if copy == 1:
                return POLYPLOID, sample
            phased[sample], at = line[at] == _BAR, at + 1
        if at < end and line[at] != _COLON and line[at] != _TAB:
            return MALFORMED, sample
        while at < end and line[at] != _TAB:
            at += 1
        at += 1
    return (TOO_MANY if at < end else FINE), len(phased) - 1


@kernel
def parse_genotypes(
    text: Bytes,
    spans: NDArray[np.int64],
    alleles: NDArray[np.int64],
    calls: NDArray[np.int8],
    phased: NDArray[np.bool_],
) -> tuple[int, int, int]:
    """Fill `[lines, samples * 2]` calls and their phases. Returns the first fault, with its line and sample.

    A line's span runs from its first sample to its line break, and is empty if the line has no GT.
    """
    for line in range(len(spans)):
        start, end = spans[line, 0], spans[line, 1]
        if start < end and not _parse_plain(text[start : end + 1], alleles[line], calls[line], phased[line]):
            fault, sample = _parse_any(text[start : end + 1], alleles[line], calls[line], phased[line])
            if fault != FINE:
                return fault, line, sample
    return FINE, 0, 0
