"""VCF and BCF files as lazy datasets: one scan finds the sites, and each chunk then decodes its own stretch."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise

import dask
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io import bcf
from popscale.io.bgzf import Place, Source
from popscale.io.lazy import CHUNK_CALLS, lazy_calls
from popscale.io.vcf_header import MOST_ALLELES, Site
from popscale.io.vcf_text import VcfText
from popscale.variables import MISSING

Format = VcfText | bcf.Bcf

_BYTES_PER_CHUNK = 4 * CHUNK_CALLS
_BYTES_PER_SCAN = 2**22
_MOST_SCANS = 1024
# VCF Zarr tells a missing number from a computed NaN by this bit pattern.
_MISSING_FLOAT = 0x7F800001


@dataclass
class _Stretch:
    """Consecutive records, which become one chunk."""

    place: Place
    length: int = 0
    records: int = 0


def _scan(source: Source, form: Format, start: int, stop: int) -> tuple[list[_Stretch], list[Site]]:
    """The records whose preceding byte lies between two offsets, so that each has one owner."""
    stretches: list[_Stretch] = []
    sites = []
    with source.open(source.next_start(start)) as stream:
        began = 0
        for record in form.records(stream, from_start=start == 0):
            position = stream.tell() - len(record)
            if position and stream.raw.place(position - 1).offset >= stop:
                break
            if not (site := form.site(record)):
                continue
            if len(site.alleles) > MOST_ALLELES:
                raise InputError(f"{source}, at {site.contig}:{site.position}: over {MOST_ALLELES} alleles. Remove it.")
            if (
                not stretches
                or max(position - began, 4 * stretches[-1].records * len(form.header.samples)) >= _BYTES_PER_CHUNK
            ):
                stretches.append(_Stretch(stream.raw.place(position)))
                began = position
            stretches[-1].length = position + len(record) - began
            stretches[-1].records += 1
            sites.append(site)
    return stretches, sites


def _read_chunk(source: Source, form: Format, stretch: _Stretch) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    shape = stretch.records, len(form.header.samples)
    calls, phased = np.full((*shape, 2), MISSING, np.int8), np.zeros(shape, bool)
    form.decode(source.read(stretch.place, stretch.length), calls, phased)
    return calls, phased


def _numbered(declared: Iterable[str], found: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(chain(declared, found)))}


def _site_variables(form: Format, sites: Sequence[Site]) -> xr.Dataset:
    contigs, positions, lengths, names, alleles, qualities, filters = zip(*sites, strict=True)
    contig_index = _numbered(form.header.contigs.values(), contigs)
    filter_index = _numbered(form.header.filters, chain.from_iterable(filters))
    filtered = np.zeros((len(sites), len(filter_index)), bool)
    rows = np.repeat(np.arange(len(sites)), list(map(len, filters)))
    filtered[rows, np.array([filter_index[name] for name in chain.from_iterable(filters)], int)] = True
    counts = np.array(list(map(len, alleles)))
    spelled = np.full((len(sites), max(2, counts.max())), "", object)
    spelled[np.arange(spelled.shape[1]) < counts[:, None]] = list(chain.from_iterable(alleles))
    quality, ids = np.array(qualities, np.float32), np.array(names, object)
    quality.view(np.uint32)[np.isnan(quality)] = _MISSING_FLOAT
    return variables.dataset(
        sample_id=np.array(form.header.samples, object),
        contig_id=np.array(list(contig_index), object),
        filter_id=np.array(list(filter_index), object),
        variant_contig=np.array([contig_index[name] for name in contigs], np.int32),
        variant_position=np.array(positions, np.int64),
        variant_length=np.array(lengths, np.int32),
        variant_id=ids,
        variant_id_mask=ids == ".",
        variant_allele=spelled,
        variant_quality=quality,
        variant_filter=filtered,
    )


def read_vcf(path: UPath) -> xr.Dataset:
    source = Source(path)
    with source.open() as stream:
        form = (bcf.Bcf if stream.peek().startswith(bcf.MAGIC) else VcfText)(str(source), stream)
    scans = min(_MOST_SCANS, -(-source.size // _BYTES_PER_SCAN)) if form.splittable else 1
    edges = [source.size * index // scans for index in range(scans + 1)]
    found = dask.compute(*(dask.delayed(partial(_scan, source, form), pure=False)(*span) for span in pairwise(edges)))
    stretches, sites = (list(chain.from_iterable(lists)) for lists in zip(*found, strict=True))
    if not sites:
        raise InputError(f"{path} has a header but no variants. Give a file with genotypes.")
    readers = {(row, 0): partial(_read_chunk, source, form, stretch) for row, stretch in enumerate(stretches)}
    chunks = [stretch.records for stretch in stretches], [len(form.header.samples)]
    return _site_variables(form, sites).assign(lazy_calls(readers, chunks))
