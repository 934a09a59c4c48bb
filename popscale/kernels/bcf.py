"""The samples' fields of BCF (VCF specification, section 6.3.3).

A field's *extent* in a record is its offset, its type and its number of values for each sample. The offset is -1
where the record lacks the field.
"""

import numpy as np
from numpy.typing import NDArray

from popscale.kernels.jit import device, kernel
from popscale.kernels.scanning import Pointer, pointer
from popscale.kernels.vcf import (
    DAMAGED,
    EMPTY,
    FINE,
    NO_SUCH_ALLELE,
    POLYPLOID,
    Bytes,
    Offsets,
    fails,
    fold_text,
    folded,
    nth_number,
    parse_call,
    store_fold,
)

_INT8, _INT16, _INT32, _FLOAT, _TEXT = 1, 2, 3, 5, 7
# The bytes in a value of each type, or -1 for a type that there is not.
_SIZES = np.array([0, 1, 2, 4, -1, 4, -1, 1] + [-1] * 8)
_LONG_COUNT = 15
_END_FLOAT = 0x7F800002
# Where a record has the length of its site, its numbers of alleles and of samples, and its number of fields.
_SITE_BYTES, _ALLELES, _SAMPLES, _FIELDS, _LENGTHS = 0, 26, 28, 31, 8


@device
def _unsigned(content: Pointer, at: int, size: int) -> int:
    value = np.int64(0)
    for byte in range(size):
        value |= np.int64(content[at + byte]) << 8 * byte
    return int(value)


@device
def _integer(content: Pointer, at: int, kind: int) -> int:
    if kind == _INT8:
        return int(np.int64(np.int8(content[at])))
    if kind == _INT16:
        return int(np.int64(np.int16(_unsigned(content, at, 2))))
    return int(np.int64(np.int32(_unsigned(content, at, 4))))


@device
def _lowest(kind: int) -> int:
    """An integer type's lowest value means missing, and the next one pads a list."""
    return -(1 << 8 * _SIZES[kind] - 1)


@device
def _value(content: Pointer, at: int, kind: int) -> tuple[float, bool]:
    """The number, or NaN, and whether the list has ended."""
    if kind == _FLOAT:
        bits = np.uint32(_unsigned(content, at, 4))
        return np.float64(bits.view(np.float32)), bits == _END_FLOAT
    whole = _integer(content, at, kind)
    return np.float64(whole) if whole > _lowest(kind) + 1 else np.nan, whole == _lowest(kind) + 1


@device
def _typed_integer(content: Pointer, at: int, end: int) -> tuple[int, int]:
    """A single number with its type before it, or -1 if there is none, and where it ends."""
    kind = content[at] & 15 if at < end else 0
    if not _INT8 <= kind <= _INT32 or at + 1 + _SIZES[kind] > end:
        return -1, end
    return _integer(content, at + 1, kind), at + 1 + _SIZES[kind]


@kernel
def find_records(array: Bytes, length: int) -> Offsets:
    """Where each record starts. The scan has checked their lengths."""
    content = pointer(array)
    starts, at = [], 0
    while at + _LENGTHS <= length:
        starts.append(at)
        at += _LENGTHS + _unsigned(content, at, 4) + _unsigned(content, at + 4, 4)
    return np.array(starts, np.int64)


@kernel
def find_field(array: Bytes, records: Offsets, key: int, samples: int, extents: Offsets) -> int:
    """Fill `[records, 3]` extents. Returns the first record whose fields do not fit in it, or -1."""
    content = pointer(array)
    for row, record in enumerate(records):
        at = record + _LENGTHS + _unsigned(content, record + _SITE_BYTES, 4)
        end, fields = at + _unsigned(content, record + 4, 4), content[record + _FIELDS]
        extents[row, 0] = -1
        if end > len(array) or (fields and _unsigned(content, record + _SAMPLES, 3) != samples):
            return row
        for _ in range(fields):
            found, at = _typed_integer(content, at, end)
            if found < 0 or at >= end:
                return row
            count, kind, at = int(np.int64(content[at] >> 4)), content[at] & 15, at + 1
            if count == _LONG_COUNT:
                count, at = _typed_integer(content, at, end)
            size = count * _SIZES[kind] * samples
            if count < 0 or _SIZES[kind] < 0 or at + size > end:
                return row
            if found == key and size:
                extents[row, 0], extents[row, 1], extents[row, 2] = at, kind, count
            at += size
    return -1


@kernel
def count_alleles(array: Bytes, records: Offsets) -> Offsets:
    content = pointer(array)
    return np.array([_unsigned(content, record + _ALLELES, 2) for record in records])


@device
def _decode_pairs(codes: Bytes, alleles: int, calls: NDArray[np.int8], phased: NDArray[np.bool_]) -> bool:
    """The common record, with two bytes to a call and so no branch. False if an allele is not listed."""
    highest = np.int8(0)
    for at in range(len(calls)):
        code = np.int8(codes[at])
        calls[at], highest = max((code >> 1) - 1, -1) - (at & (code == -127)), max(highest, code)
    for sample in range(len(phased)):
        phased[sample] = codes[2 * sample + 1] & 0x81 == 1
    return bool(highest <= 2 * alleles + 1)


@device
def _decode_call(content: Pointer, at: int, kind: int, count: int, alleles: int) -> tuple[int, int, int, bool]:
    """As `parse_call`. Each code is (allele + 1) * 2 + phased. LGT, which htslib does not know, is text."""
    if kind == _TEXT:
        return parse_call(content, at, at + count, alleles) if content[at] else (FINE, -1, -2, False)
    if kind == _FLOAT:
        return DAMAGED, -1, -1, False
    size, padding = _SIZES[kind], _lowest(kind) + 1
    first = _integer(content, at, kind)
    second = _integer(content, at + size, kind) if count > 1 else padding
    if count > 2 and _integer(content, at + 2 * size, kind) > padding:
        return POLYPLOID, -1, -1, False
    if max(first, second) > 2 * alleles + 1:
        return NO_SUCH_ALLELE, -1, -1, False
    other = -2 if second == padding else max((second >> 1) - 1, -1)
    return FINE, max((first >> 1) - 1, -1), other, second > 0 and second & 1 == 1


@kernel
def decode_genotypes(
    array: Bytes, extents: Offsets, alleles: Offsets, calls: NDArray[np.int8], phased: NDArray[np.bool_]
) -> tuple[int, int, int]:
    """As `parse_genotypes`, for the records that have the field."""
    content = pointer(array)
    for row in range(len(extents)):
        start, kind, count = extents[row]
        if start < 0:
            continue
        if kind == _INT8 and count == 2 and _decode_pairs(array[start:], alleles[row], calls[row], phased[row]):
            continue
        for sample in range(phased.shape[1]):
            at = start + sample * count * _SIZES[kind]
            fault, first, second, is_phased = _decode_call(content, at, kind, count, alleles[row])
            if fault != FINE:
                return fault, row, sample
            calls[row, 2 * sample], calls[row, 2 * sample + 1], phased[row, sample] = first, second, is_phased
    return FINE, 0, 0


@device
def _text_room(extents: Offsets) -> Bytes:
    """For one sample's string and the zeros that end it, since the longest has none in the file."""
    longest = 0
    for start, kind, count in extents:
        longest = max(longest, count * (start >= 0 and kind == _TEXT))
    return np.zeros(longest + 8, np.uint8)


@device
def _copy_text(content: Pointer, at: int, count: int, room: Bytes) -> None:
    for byte in range(count + 8):
        room[byte] = content[at + byte] if byte < count else 0


@kernel
def decode_values(array: Bytes, extents: Offsets, index: int, values: NDArray[np.float64]) -> None:
    """As `parse_values`."""
    content = pointer(array)
    room = _text_room(extents)
    for row in range(len(extents)):
        start, kind, count = extents[row]
        if start < 0 or index >= count:
            values[row] = np.nan
            continue
        for sample in range(values.shape[1]):
            if kind == _TEXT:
                _copy_text(content, start + sample * count, count, room)
                values[row, sample] = nth_number(pointer(room), 0, index)
            else:
                values[row, sample] = _value(content, start + (sample * count + index) * _SIZES[kind], kind)[0]


@kernel
def decode_levels(array: Bytes, extents: Offsets, level: NDArray[np.bool_]) -> None:
    """As `parse_levels`, but marking all that is text."""
    content = pointer(array)
    for row in range(len(extents)):
        start, kind, count = extents[row]
        level[row] = start >= 0 and kind == _TEXT
        size = _SIZES[kind]
        for sample in range(level.shape[1] if start >= 0 and kind != _TEXT and count > 1 else 0):
            at = start + sample * count * size
            level[row, sample] = _value(content, at, kind)[0] == _value(content, at + size, kind)[0]


@kernel
def decode_failures(array: Bytes, extents: Offsets, failed: NDArray[np.bool_]) -> None:
    content = pointer(array)
    room = _text_room(extents)
    for row in range(len(extents)):
        start, kind, count = extents[row]
        failed[row] = False
        for sample in range(failed.shape[1] if start >= 0 and kind == _TEXT else 0):
            _copy_text(content, start + sample * count, count, room)
            failed[row, sample] = fails(pointer(room), 0)


@kernel
def fold_records(
    array: Bytes, extents: Offsets, rows: Offsets, samples: Offsets, join: int, fold: NDArray[np.float32]
) -> None:
    """As `fold_cells`."""
    content = pointer(array)
    room = _text_room(extents)
    for column in range(len(rows)):
        start, kind, count = extents[rows[column], 0], extents[rows[column], 1], extents[rows[column], 2]
        if start < 0:
            continue
        at = start + samples[column] * count * _SIZES[kind]
        found = EMPTY
        if kind == _TEXT:
            _copy_text(content, at, count, room)
            found = fold_text(pointer(room), 0, join)
        for index in range(count if kind != _TEXT else 0):
            value, has_ended = _value(content, at + index * _SIZES[kind], kind)
            if has_ended:
                break
            found = folded(found, value, join)
        store_fold(found, pointer(fold), column, len(rows))
