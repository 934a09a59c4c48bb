"""BGEN files as lazy datasets. One scan finds the sites, and each chunk then decodes its own records."""

import io
import logging
import re
import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io import bgen_records as records
from popscale.io.bgen_records import Form, Probabilities
from popscale.io.columns import site_variables
from popscale.io.lazy import CHUNK_CALLS, from_functions, lazy_calls
from popscale.io.naming import read_sample_file
from popscale.io.sites import allele_table
from popscale.paths import UNNAMED_CONTIG, contig_in_name, existing_file

log = logging.getLogger(__name__)

_MOST_SAMPLES = 20_000_000
_MOST_CHUNK_BYTES = 4 * CHUNK_CALLS
# A record costs as much time as some hundreds of calls do, so a narrow file needs chunks for its threads too.
_MOST_CHUNK_RECORDS = 2**14
_NO_CONTIG = ("", "NA")
_PLACE_IN_ID = re.compile(r"(?:chr)?0*(\w+?):(\d+)")


class _Stretch(NamedTuple):
    """Consecutive records, which become one chunk."""

    start: int
    stop: int
    records: int


@contextmanager
def _explained(path: UPath) -> Iterator[None]:
    try:
        yield
    except records.DAMAGE:
        raise InputError(f"{path} is cut short, damaged or not BGEN. Copy it again.") from None
    except records.Unsupported as problem:
        raise InputError(f"{path}: {problem}, which popscale cannot hold. Remove that variant.") from None


def _read_header(stream: IO[bytes]) -> tuple[Form, int, list[str]]:
    """With the count of variants, and any sample ids."""
    head = io.BytesIO(records.exactly(stream, records.whole(stream, 4)))
    length, variants, samples, magic = struct.unpack("<III4s", head.read(16))
    head.seek(length - 4)
    flags = records.whole(head, 4)
    form = Form(samples, layout=flags >> 2 & 15, compression=flags & 3)
    if magic not in (b"bgen", bytes(4)) or form.layout not in (1, 2) or not 0 < samples <= _MOST_SAMPLES:
        raise ValueError
    if not flags >> 31:
        return form, variants, []
    head.seek(8, io.SEEK_CUR)
    return form, variants, [records.text(head, 2) for _ in range(samples)]


def _contig(site: records.Site) -> str:
    """Where there is none, an id such as 22:16050075_A_G may have it."""
    if site.contig.strip() not in _NO_CONTIG:
        return site.contig.lstrip("0") or "0"
    places = (_PLACE_IN_ID.match(name) for name in (site.other_name, site.name))
    return next((place[1] for place in places if place and int(place[2]) == site.position), "")


def _only_contig(path: UPath, named: set[str]) -> str:
    """For the variants that have none. UK Biobank's haplotypes come so, in a file for each chromosome."""
    if len(named) > 1:
        return "0"
    contig = next(iter(named), contig_in_name(path))
    if contig:
        log.info("%s does not give its chromosome, which by its ids or its name is %s", path.name, contig)
        return contig
    log.warning("%s does not give its chromosome, so it counts as one autosome. Put it in the name, as chr22", path)
    return UNNAMED_CONTIG + re.sub(r"\W", "_", path.stem)


def _scan(path: UPath, stream: IO[bytes], form: Form, variants: int) -> tuple[xr.Dataset, list[_Stretch]]:
    size, most_records = path.fs.size(path.path), min(_MOST_CHUNK_RECORDS, max(1, CHUNK_CALLS // form.samples))
    contigs, names, positions, alleles, stretches = [], [], [], [], []
    start, count = stream.tell(), 0
    for done in range(1, variants + 1):
        site = records.read_site(stream, form)
        contigs.append(sys.intern(_contig(site)))
        names.append(site.name if site.name not in ("", ".") else site.other_name or ".")
        positions.append(site.position)
        alleles.append(sys.intern(",".join(site.alleles)))
        stop, count = stream.seek(site.size, io.SEEK_CUR), count + 1
        if count == most_records or stop - start >= _MOST_CHUNK_BYTES or done == variants:
            stretches.append(_Stretch(start, stop, count))
            start, count = stop, 0
    if start != size:
        raise EOFError
    placed = np.array(contigs, object)
    if "" in contigs:
        placed[placed == ""] = _only_contig(path, set(contigs) - {""})
    columns = placed, np.array(names, object), np.array(positions, np.int64), allele_table(np.array(alleles, object))
    return site_variables(*columns), stretches


def _probabilities(path: UPath, form: Form, stretch: _Stretch) -> Iterator[Probabilities]:
    with _explained(path):
        yield from records.probabilities(path.fs.cat_file(path.path, start=stretch.start, end=stretch.stop), form)


def _read_calls(path: UPath, form: Form, stretch: _Stretch) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    calls = np.empty((stretch.records, form.samples, 2), np.int8)
    phased = np.empty(calls.shape[:2], bool)
    for row, record in zip(range(stretch.records), _probabilities(path, form, stretch), strict=True):
        records.fill_calls(record, calls[row])
        phased[row] = record.is_phased
    return calls, phased


def _read_dosages(path: UPath, form: Form, stretch: _Stretch) -> NDArray[np.float32]:
    dosages = np.zeros((stretch.records, form.samples), np.float32)
    for row, record in zip(dosages, _probabilities(path, form, stretch), strict=True):
        records.fill_dosages(record, row)
    return dosages


def _samples(path: UPath, own_ids: list[str], count: int) -> xr.Dataset:
    """They are often named only in the `.sample` file beside it."""
    sample_file = path.with_suffix(".sample")
    if not sample_file.is_file():
        return variables.dataset(sample_id=np.array(own_ids or [f"Ind{index}" for index in range(count)], object))
    people = read_sample_file(sample_file, count)
    listed = people.sample_id.values.tolist()
    if listed != own_ids and set(listed) == set(own_ids):
        raise InputError(f"{sample_file} has the samples of {path.name} in another order. Remove it, or give its own.")
    return people


def read_bgen(path: UPath) -> xr.Dataset:
    """The first allele is REF."""
    path = existing_file(path)
    with _explained(path), path.open("rb") as stream:
        form, variants, own_ids = _read_header(stream)
        sites, stretches = _scan(path, stream, form, variants) if variants else (xr.Dataset(), [])
    if not stretches:
        raise InputError(f"{path} has a header but no variants. Give a file with genotypes.")
    # One record shows a damaged count of samples, before that many are named.
    next(_probabilities(path, form, stretches[0]))
    chunks = [stretch.records for stretch in stretches], [form.samples]

    def readers(read: Any) -> dict[tuple[int, int], Any]:
        return {(row, 0): partial(read, path, form, stretch) for row, stretch in enumerate(stretches)}

    dosages = variables.dataset(call_dosage=from_functions(readers(_read_dosages), chunks, np.float32))
    ds = sites.assign(_samples(path, own_ids, form.samples))
    return ds.assign(lazy_calls(readers(_read_calls), chunks)).assign(dosages)
