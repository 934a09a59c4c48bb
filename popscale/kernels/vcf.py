"""The samples' fields of VCF text, and of Beagle likelihood files."""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel

#: What `parse_genotypes` found.
FINE, TOO_FEW, TOO_MANY, POLYPLOID, MALFORMED, NO_SUCH_ALLELE, NO_NUMBER = range(7)

_TAB, _DOT, _SLASH, _BAR, _COLON, _ZERO, _COMMA, _MINUS, _PLUS, _SPACE, _E = b"\t./|:0,-+ e"
_TENS = 10.0 ** np.arange(-60, 61)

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


@device
def _digits(text: Bytes, at: int, value: float) -> tuple[float, int]:
    while np.uint8(text[at] - _ZERO) < 10:
        value, at = 10 * value + (text[at] - _ZERO), at + 1
    return value, at


@device
def _number(text: Bytes, at: int) -> tuple[float, int]:
    """The decimal number that starts here, or NaN, and where it ends."""
    negative = text[at] == _MINUS
    start = at + (negative or text[at] == _PLUS)
    value, at = _digits(text, start, 0.0)
    exponent, digits = 0, at - start
    if text[at] == _DOT:
        value, end = _digits(text, at + 1, value)
        exponent, digits, at = at + 1 - end, digits + end - at - 1, end
    if not digits:
        # C prints these as -inf, inf and nan.
        word = 3 if text[at] | 32 == ord("i") or text[at] | 32 == ord("n") else 0
        return -np.inf if negative and word and text[at] | 32 == ord("i") else np.nan, min(at + word, len(text) - 1)
    if text[at] | 32 == _E:
        falls = text[at + 1] == _MINUS
        power, at = _digits(text, at + 1 + (falls or text[at + 1] == _PLUS), 0.0)
        exponent += int(min(power, 999.0)) * (-1 if falls else 1)
    return value * _TENS[min(max(exponent, -60), 60) + 60] * (-1 if negative else 1), at


@kernel
def parse_field(
    text: Bytes, spans: NDArray[np.int64], places: NDArray[np.int64], values: NDArray[np.float32]
) -> tuple[int, int, int]:
    """Fill `[lines, samples, values]`, which starts as NaN, from the field at each line's place, if not -1."""
    for line in range(len(spans)):
        at, end = spans[line, 0], spans[line, 1]
        for sample in range(values.shape[1] if places[line] >= 0 else 0):
            if at > end:
                return TOO_FEW, line, sample
            colons = 0
            while colons < places[line] and at < end and text[at] != _TAB:
                colons, at = colons + (text[at] == _COLON), at + 1
            # A sample may leave out its last fields.
            for index in range(values.shape[2] if colons == places[line] else 0):
                values[line, sample, index], at = _number(text, at)
                if at < end and text[at] != _COMMA and text[at] != _COLON and text[at] != _TAB:
                    return NO_NUMBER, line, sample
                if text[at] != _COMMA:
                    break
                at += 1
            while at < end and text[at] != _TAB:
                at += 1
            at += 1
    return FINE, 0, 0


@kernel
def parse_numbers(text: Bytes, spans: NDArray[np.int64], values: NDArray[np.float32]) -> tuple[int, int, int]:
    """Fill `[lines, samples * 3]` from numbers with tabs, spaces or commas between them."""
    for line in range(len(spans)):
        at, end = spans[line, 0], spans[line, 1]
        for index in range(values.shape[1]):
            while at < end and (text[at] == _TAB or text[at] == _SPACE or text[at] == _COMMA):
                at += 1
            if at >= end:
                return TOO_FEW, line, index // 3
            value, after = _number(text, at)
            if after == at or value < 0 or (text[after] > _SPACE and text[after] != _COMMA):
                return NO_NUMBER, line, index // 3
            values[line, index], at = value, after
        if at < end:
            return TOO_MANY, line, 0
    return FINE, 0, 0
