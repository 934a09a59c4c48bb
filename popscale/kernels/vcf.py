"""The samples' fields of VCF text, and of Beagle likelihood files.

A text ends in `WINDOW` line breaks. A *cell* is one sample's column of one line, numbered along the lines.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel
from popscale.kernels.scanning import WINDOW, Pointer, first_of, matches, pointer, without_first

#: What a parser found.
FINE, TOO_FEW, TOO_MANY, POLYPLOID, MALFORMED, NO_SUCH_ALLELE, NO_NUMBER, DAMAGED = range(8)
#: How `folded` joins values, in the order of `io.fields.JOINS`.
LEAST, GREATEST, SUM = range(3)
#: A list so far, as in `io.fields.Fold`.
Fold = tuple[float, float, float, int]
EMPTY: Fold = np.nan, np.nan, np.nan, 0

_TAB, _DOT, _SLASH, _BAR, _COLON, _ZERO, _COMMA, _MINUS, _PLUS, _SPACE, _E = b"\t./|:0,-+ e"
_NEWLINE, _RETURN, _HASH = b"\n\r#"
_TENS = 10.0 ** np.arange(-60, 61)
# The row of a fold that each value goes to. The genotype 0/k is number k(k + 1)/2, for up to 128 alleles.
_FOLD_ROWS = np.full(128 * 129 // 2 + 1, 2, np.uint8)
_FOLD_ROWS[np.arange(128).cumsum()] = 1
_FOLD_ROWS[0] = 0

Bytes = NDArray[np.uint8]
Offsets = NDArray[np.int64]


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
def _ends_field(byte: int) -> bool:
    """BCF pads its strings with zeros."""
    return (byte == _COLON) | (byte <= _SPACE)


@device
def parse_call(text: Pointer, at: int, end: int, alleles: int) -> tuple[int, int, int, bool]:
    """The fault, the two alleles and the phase of the call that starts here."""
    # From VCF 4.4 on, a call may open with its first allele's phase.
    at += text[at] == _SLASH or text[at] == _BAR
    first, second, phased = -1, -2, False
    for copy in range(2):
        start, allele = at, 0
        while at < end and _ZERO <= text[at] <= _ZERO + 9 and allele < alleles:
            allele, at = 10 * allele + text[at] - _ZERO, at + 1
        if at == start:
            if at >= end or text[at] != _DOT:
                return MALFORMED, first, second, phased
            allele, at = -1, at + 1
        if allele >= alleles:
            return NO_SUCH_ALLELE, first, second, phased
        first, second = (allele, second) if copy == 0 else (first, allele)
        if at >= end or (text[at] != _SLASH and text[at] != _BAR):
            break
        if copy == 1:
            return POLYPLOID, first, second, phased
        phased, at = text[at] == _BAR, at + 1
    is_whole = at >= end or text[at] == _COLON or text[at] == 0
    return (FINE if is_whole else MALFORMED), first, second, phased


@device
def _next(text: Pointer, at: int, end: int, byte: int) -> int:
    """Where the byte next stands, or `end`."""
    for window in range(at, end, WINDOW):
        found = matches(text, window, byte)
        if found:
            return min(window + first_of(found), end)
    return end


@device
def _stripped(text: Pointer, start: int, end: int) -> int:
    while end > start and (text[end - 1] == _SPACE or _TAB <= text[end - 1] <= _RETURN):
        end -= 1
    return end


@kernel
def find_records(content: Bytes) -> Offsets:
    """For each line that has calls: its start, those of FORMAT and of its first sample, its end, and its alleles."""
    text, size = pointer(content), len(content) - WINDOW
    records, start = [], 0
    while start < size:
        end = _next(text, start, size, _NEWLINE)
        at, alleles, format_start = start, 0, 0
        for column in range(9):
            stop = _next(text, at, end, _TAB)
            if column == 4:
                alleles = 1 if stop == at + 1 and text[at] == _DOT else 2
                for each in range(at, stop):
                    alleles += text[each] == _COMMA
            format_start, at = at, stop + 1
        is_header = text[start] == _HASH or (text[start], text[start + 1], text[start + 2]) == (0xEF, 0xBB, 0xBF)
        if at <= end and not is_header and _stripped(text, start, end) > start:
            records.append((start, format_start, at, _stripped(text, at, end), alleles))
        start = end + 1
    return np.array(records, np.int64)


@device
def _find_cells(text: Pointer, start: int, end: int, starts: Offsets) -> tuple[int, int]:
    """Fill in where each cell of a line starts, and where one more would. Returns any fault, and its sample."""
    starts[0], found, samples = start, 1, len(starts) - 1
    for window in range(start, end, WINDOW):
        tabs = matches(text, window, _TAB)
        while tabs and window + first_of(tabs) < end:
            if found == samples:
                return TOO_MANY, samples - 1
            starts[found], found = window + first_of(tabs) + 1, found + 1
            tabs = without_first(tabs)
    starts[found] = end + 1
    return (FINE, 0) if found == samples else (TOO_FEW, found)


@device
def _field_start(text: Pointer, start: int, end: int, place: int) -> int:
    """Where a cell's field starts, or -1 if the cell leaves it out, as it may its last fields."""
    if place <= 0:
        return start if place == 0 else -1
    for window in range(start, end, WINDOW):
        colons = matches(text, window, _COLON)
        while colons and place > 1:
            colons, place = without_first(colons), place - 1
        if colons:
            return window + first_of(colons) + 1 if window + first_of(colons) < end else -1
    return -1


@kernel
def parse_genotypes(
    content: Bytes,
    spans: Offsets,
    places: Offsets,
    is_alone: NDArray[np.bool_],
    alleles: Offsets,
    starts: Offsets,
    calls: NDArray[np.int8],
    phased: NDArray[np.bool_],
) -> tuple[int, int, int]:
    """Fill `[lines, samples * 2]` calls and their phases. Returns the first fault, with its line and sample.

    A line's span runs from its first sample to its line break, and its place is that of GT in FORMAT, or -1.
    Unless GT is alone there, `starts` is filled too, for reading the other fields. A bad GT does not stop that.
    """
    text = pointer(content)
    outcome = FINE, 0, 0
    for line in range(len(spans)):
        start, end = spans[line, 0], spans[line, 1]
        if is_alone[line] and _parse_plain(content[start : end + 1], alleles[line], calls[line], phased[line]):
            continue
        fault, sample = _find_cells(text, start, end, starts[line])
        if fault != FINE:
            return fault, line, sample
        for sample in range(phased.shape[1]):
            cell_end = starts[line, sample + 1] - 1
            at = _field_start(text, starts[line, sample], cell_end, places[line])
            fault, first, second, is_phased = FINE, -1, -1, False
            if at >= 0:
                fault, first, second, is_phased = parse_call(text, at, cell_end, alleles[line])
            if fault != FINE and outcome[0] == FINE:
                outcome = fault, line, sample
            calls[line, 2 * sample], calls[line, 2 * sample + 1], phased[line, sample] = first, second, is_phased
    return outcome


@device
def _digits(text: Pointer, at: int, value: float) -> tuple[float, int]:
    while np.uint8(text[at] - _ZERO) < 10:
        value, at = 10 * value + (text[at] - _ZERO), at + 1
    return value, at


@device
def _short_integer(text: Pointer, at: int) -> tuple[int, int]:
    """Up to three digits and where they end. It has no branch, since a processor cannot foresee how many there are."""
    value, length, goes_on = 0, 0, True
    for place in range(3):
        digit = int(np.uint8(text[at + place] - _ZERO))
        goes_on &= digit < 10
        value, length = value + goes_on * (9 * value + digit), length + goes_on
    return value, at + length


@device
def number(text: Pointer, at: int) -> tuple[float, int]:
    """The decimal number that starts here, or NaN, and where it ends."""
    whole, end = _short_integer(text, at)
    if (end > at) & (_ends_field(text[end]) | (text[end] == _COMMA)):
        return float(whole), end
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
        return -np.inf if negative and word and text[at] | 32 == ord("i") else np.nan, at + word
    if text[at] | 32 == _E:
        falls = text[at + 1] == _MINUS
        power, at = _digits(text, at + 1 + (falls or text[at + 1] == _PLUS), 0.0)
        exponent += int(min(power, 999.0)) * (-1 if falls else 1)
    return value * _TENS[min(max(exponent, -60), 60) + 60] * (-1 if negative else 1), at


@device
def nth_number(text: Pointer, at: int, index: int) -> float:
    """Of the list that starts here. NaN if it is not there or is no number."""
    value, at = number(text, at)
    for _ in range(index):
        if text[at] != _COMMA:
            return np.nan
        value, at = number(text, at + 1)
    return value if _ends_field(text[at]) or text[at] == _COMMA else np.nan


@device
def _joined(old: float, value: float, join: int) -> float:
    joined = old + value if join == SUM else min(old, value) if join == LEAST else max(old, value)
    return joined if old == old else value


@device
def folded(fold: Fold, value: float, join: int) -> Fold:
    """With one more value of the list."""
    first, mixed, rest, length = fold
    if value == value:
        row = _FOLD_ROWS[min(length, len(_FOLD_ROWS) - 1)]
        first = value if row == 0 else first
        mixed = _joined(mixed, value, join) if row == 1 else mixed
        rest = _joined(rest, value, join) if row == 2 else rest
    return first, mixed, rest, length + 1


@device
def fold_text(text: Pointer, at: int, join: int) -> Fold:
    fold = EMPTY
    while True:
        value, at = number(text, at)
        fold = folded(fold, value, join)
        if text[at] != _COMMA:
            return fold[0], fold[1], fold[2], fold[3] if _ends_field(text[at]) else -1
        at += 1


@device
def store_fold(fold: Fold, folds: Pointer, column: int, columns: int) -> None:
    first, mixed, rest, length = fold
    is_given = (first == first) | (mixed == mixed) | (rest == rest) | (length < 0)
    folds[column], folds[columns + column], folds[2 * columns + column] = first, mixed, rest
    folds[3 * columns + column] = length * is_given


@device
def fails(text: Pointer, at: int) -> bool:
    """Whether the FT that starts here names a filter."""
    if _ends_field(text[at]) or (text[at] == _DOT and _ends_field(text[at + 1])):
        return False
    word = text[at] == ord("P") and text[at + 1] == ord("A") and text[at + 2] == ord("S") and text[at + 3] == ord("S")
    return not (word and _ends_field(text[at + 4]))


@kernel
def parse_values(content: Bytes, starts: Offsets, places: Offsets, index: int, values: NDArray[np.float64]) -> None:
    """Fill `[lines, samples]` with one number of the field at each line's place."""
    text = pointer(content)
    for line in range(len(values)):
        for sample in range(values.shape[1]):
            at = _field_start(text, starts[line, sample], starts[line, sample + 1] - 1, places[line])
            values[line, sample] = nth_number(text, at, index) if at >= 0 else np.nan


@kernel
def parse_levels(content: Bytes, starts: Offsets, places: Offsets, level: NDArray[np.bool_]) -> None:
    """Mark the cells whose field's first two values are equal."""
    text = pointer(content)
    for line in range(len(level)):
        for sample in range(level.shape[1]):
            at = _field_start(text, starts[line, sample], starts[line, sample + 1] - 1, places[line])
            level[line, sample] = False
            # Most differ at their first digit, and need no parsing.
            second = at + first_of(matches(text, max(at, 0), _COMMA) | np.uint64(1 << 32)) + 1
            if at >= 0 and (text[at] == text[second] or min(text[at], text[second]) < _ZERO):
                level[line, sample] = nth_number(text, at, 0) == nth_number(text, at, 1)


@kernel
def parse_failures(content: Bytes, starts: Offsets, places: Offsets, failed: NDArray[np.bool_]) -> None:
    text = pointer(content)
    for line in range(len(failed)):
        for sample in range(failed.shape[1]):
            at = _field_start(text, starts[line, sample], starts[line, sample + 1] - 1, places[line])
            failed[line, sample] = at >= 0 and fails(text, at)


@kernel
def fold_cells(
    content: Bytes,
    starts: Offsets,
    places: Offsets,
    lines: Offsets,
    samples: Offsets,
    join: int,
    fold: NDArray[np.float32],
) -> None:
    """Fill a fold, which starts empty, from the field of some cells."""
    text = pointer(content)
    for column in range(len(lines)):
        line, sample = lines[column], samples[column]
        at = _field_start(text, starts[line, sample], starts[line, sample + 1] - 1, places[line])
        if at >= 0:
            store_fold(fold_text(text, at, join), pointer(fold), column, len(lines))


@kernel
def parse_numbers(content: Bytes, spans: NDArray[np.int64], values: NDArray[np.float32]) -> tuple[int, int, int]:
    """Fill `[lines, samples * 3]` from numbers with tabs, spaces or commas between them."""
    text = pointer(content)
    for line in range(len(spans)):
        at, end = spans[line, 0], spans[line, 1]
        for index in range(values.shape[1]):
            while at < end and (text[at] == _TAB or text[at] == _SPACE or text[at] == _COMMA):
                at += 1
            if at >= end:
                return TOO_FEW, line, index // 3
            value, after = number(text, at)
            if after == at or value < 0 or (text[after] > _SPACE and text[after] != _COMMA):
                return NO_NUMBER, line, index // 3
            values[line, index], at = value, after
        if at < end:
            return TOO_MANY, line, 0
    return FINE, 0, 0
