"""Files of records (VCF, BCF, BGEN and Beagle) as lazy datasets.

One scan finds the sites, and each chunk then decodes its own stretch.
"""

import sys
from functools import partial
from itertools import chain, pairwise
from typing import Any, NamedTuple

import dask
import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io import bcf
from popscale.io.beagle import BEAGLE_HEADER, Beagle
from popscale.io.bgen import Bgen
from popscale.io.bgzf import Place, Source
from popscale.io.lazy import CHUNK_CALLS, from_functions, lazy_calls
from popscale.io.sites import allele_table
from popscale.io.vcf_header import MOST_ALLELES, BadCall, Header, Site
from popscale.io.vcf_text import VcfText
from popscale.variables import MISSING

Format = VcfText | bcf.Bcf | Bgen

_BYTES_PER_CHUNK = 4 * CHUNK_CALLS
_BYTES_PER_SCAN = 2**22
_MOST_SCANS = 1024
#: The FORMAT fields that are read besides GT, and what each has a value for. LIKELIHOOD is a Beagle file's.
FIELD_DIMENSIONS = {"AD": "alleles", "PL": "genotypes", "GL": "genotypes", "LIKELIHOOD": "three", "CN": "one"}
# Genotypes of up to four alleles.
_WIDEST_FIELD = 10
# VCF Zarr tells a missing number from a computed NaN by this bit pattern.
_MISSING_FLOAT = 0x7F800001
_SITE_TYPES = (object, np.int64, np.int32, object, object, object, np.float32)


class _Stretch(NamedTuple):
    """Consecutive records, which become one chunk."""

    place: Place
    length: int
    #: An array for each field of `Site`.
    sites: list[NDArray[Any]]


def _as_columns(sites: list[Site]) -> list[NDArray[Any]]:
    """Sites repeat their contigs, alleles and filters, so equal strings are kept once."""
    return [
        np.array(list(map(sys.intern, cells)) if dtype is object else cells, dtype)
        for cells, dtype in zip(zip(*sites, strict=True), _SITE_TYPES, strict=True)
    ]


def _open(source: Source) -> tuple[Format, Header]:
    with source.open() as stream:
        if str(source).lower().endswith(".bgen"):
            return Bgen.opened(str(source), stream)
        start = stream.peek()
        form = bcf.Bcf if start.startswith(bcf.MAGIC) else Beagle if BEAGLE_HEADER.match(start) else VcfText
        return form.opened(str(source), stream)


def _scan(source: Source, form: Format, samples: int, start: int, stop: int) -> list[_Stretch]:
    """The records whose preceding byte lies between two offsets, so that each has one owner."""
    stretches, began, ended = [], 0, 0
    sites: list[Site] = []
    with source.open(source.next_start(start)) as stream:
        for record in form.records(stream, from_start=start == 0):
            position = stream.tell() - len(record)
            if position and stream.raw.place(position - 1).offset >= stop:
                break
            if site := form.site(record):
                if (
                    site.alleles.count(",") >= MOST_ALLELES
                    or not 0 <= site.position < 2**62
                    or abs(site.length) >= 2**31
                ):
                    raise InputError(
                        f"{source}, at {site.contig}:{site.position}: an impossible position or END, or over "
                        f"{MOST_ALLELES} alleles. Mend or remove that record."
                    )
                began, ended = began if sites else position, position + len(record)
                sites.append(site)
            if sites and max(ended - began, 4 * len(sites) * samples) >= _BYTES_PER_CHUNK:
                stretches.append(_Stretch(stream.raw.place(began), ended - began, _as_columns(sites)))
                sites = []
        if sites:
            stretches.append(_Stretch(stream.raw.place(began), ended - began, _as_columns(sites)))
    return stretches


def _read_chunk(
    source: Source, form: Format, place: Place, length: int, shape: tuple[int, int]
) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    calls, phased = np.full((*shape, 2), MISSING, np.int8), np.zeros(shape, bool)
    try:
        form.decode(source.read(place, length), calls, phased)
    except BadCall as bad:
        raise bad.explained(source, _open(source)[1].samples) from None
    return calls, phased


def _read_field(
    source: Source, form: Format, name: str, place: Place, length: int, shape: tuple[int, int, int]
) -> NDArray[np.float32]:
    values = np.full(shape, np.nan, np.float32)
    try:
        form.decode_field(source.read(place, length), name, values)
    except BadCall as bad:
        raise bad.explained(source, _open(source)[1].samples) from None
    return values


def _site_variables(header: Header, stretches: list[_Stretch]) -> xr.Dataset:
    columns = map(np.concatenate, zip(*(stretch.sites for stretch in stretches), strict=True))
    contigs, positions, lengths, ids, alleles, filters, quality = columns
    quality.view(np.uint32)[np.isnan(quality)] = _MISSING_FLOAT
    contig_ids = pd.Index([*header.contigs.values(), *pd.unique(contigs)], dtype=object).unique()

    filter_kind, filter_lists = pd.factorize(filters)
    failed = [text.split(";") for text in filter_lists]
    filter_ids = list(filter(None, dict.fromkeys(chain(header.filters, *failed))))
    return variables.dataset(
        sample_id=np.array(header.samples, object),
        contig_id=contig_ids.to_numpy(),
        filter_id=np.array(filter_ids, object),
        variant_contig=contig_ids.get_indexer(pd.Index(contigs, dtype=object)).astype(np.int32),
        variant_position=positions,
        variant_length=lengths,
        variant_id=ids,
        variant_id_mask=ids == ".",
        variant_allele=allele_table(alleles),
        variant_quality=quality,
        variant_filter=np.array([[name in names for name in filter_ids] for names in failed])[filter_kind],
    )


def read_vcf(path: UPath) -> xr.Dataset:
    source = Source(path)
    form, header = _open(source)
    samples = len(header.samples)
    scans = min(_MOST_SCANS, -(-source.size // _BYTES_PER_SCAN)) if form.splittable else 1
    edges = [source.size * index // scans for index in range(scans + 1)]
    scan = dask.delayed(partial(_scan, source, form, samples), pure=False)
    stretches = list(chain.from_iterable(dask.compute(*(scan(*span) for span in pairwise(edges)))))
    if not stretches:
        raise InputError(f"{path} has a header but no variants. Give a file with genotypes.")
    rows = [len(stretch.sites[0]) for stretch in stretches]
    readers = {
        (row, 0): partial(_read_chunk, source, form, place, length, (rows[row], samples))
        for row, (place, length, _) in enumerate(stretches)
    }
    ds = _site_variables(header, stretches)
    alleles = ds.sizes["alleles"]
    for name in sorted(header.fields & set(FIELD_DIMENSIONS)):
        width = {"alleles": alleles, "genotypes": alleles * (alleles + 1) // 2, "three": 3, "one": 1}[
            FIELD_DIMENSIONS[name]
        ]
        fields = {
            (row, 0, 0): partial(
                _read_field, source, form, name, place, length, (rows[row], samples, min(width, _WIDEST_FIELD))
            )
            for row, (place, length, _) in enumerate(stretches)
        }
        # Each has a last dimension of its own, since they differ in width from file to file.
        values = from_functions(fields, (rows, [samples], [min(width, _WIDEST_FIELD)]), np.float32)
        ds[f"call_{name}"] = ("variants", "samples", f"{name}_values"), values
    return ds.assign(lazy_calls(readers, (rows, [samples]))).assign_attrs(has_calls="GT" in header.fields)
