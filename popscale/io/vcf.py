"""Files of records (VCF, BCF and Beagle) as lazy datasets.

One scan finds the sites, and each chunk then decodes its own stretch.
"""

import sys
from collections.abc import Callable, Sequence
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
from popscale.io.bgzf import Place, Source
from popscale.io.fields import EVIDENCE_FIELDS, Fields, Format, Opener, global_calls
from popscale.io.lazy import CHUNK_CALLS, from_functions, lazy_calls
from popscale.io.sites import allele_table, filter_variables, known_text
from popscale.io.vcf_header import MOST_ALLELES, Header, Site
from popscale.io.vcf_text import PADDING_BYTES, VcfText
from popscale.variables import MISSING

Form = VcfText | bcf.Bcf

_BYTES_PER_CHUNK = 4 * CHUNK_CALLS
_BYTES_PER_SCAN = 2**22
_BYTES_PER_RUN = 2**18
_MOST_SCANS = 1024
# VCF Zarr tells a missing number from a computed NaN by this bit pattern.
_MISSING_FLOAT = 0x7F800001
_SITE_TYPES = (object, np.int64, np.int32, object, object, object, np.float32)


class _Stretch(NamedTuple):
    """Consecutive records, which become one chunk."""

    #: For each of some runs of them: its `Place`, and the bytes from there to the next run. A probe reads a few.
    runs: NDArray[np.int64]
    #: An array for each field of `Site`.
    sites: list[NDArray[Any]]
    #: For each record, the INFO fields that were asked for.
    info: list[list[str]]


def _as_columns(sites: list[Site]) -> list[NDArray[Any]]:
    """Sites repeat their contigs, alleles and filters, so equal strings are kept once."""
    return [
        np.array(list(map(sys.intern, cells)) if name in ("contig", "alleles", "filters") else cells, dtype)
        for name, cells, dtype in zip(Site._fields, zip(*sites, strict=True), _SITE_TYPES, strict=True)
    ]


def _open(source: Source) -> tuple[Form, Header]:
    with source.open() as stream:
        start = stream.peek()
        form = bcf.Bcf if start.startswith(bcf.MAGIC) else Beagle if BEAGLE_HEADER.match(start) else VcfText
        return form.opened(str(source), stream)


def _checked(source: Source, site: Site) -> Site:
    if site.alleles.count(",") >= MOST_ALLELES or not 0 <= site.position < 2**62 or abs(site.length) >= 2**31:
        raise InputError(
            f"{source}, at {site.contig}:{site.position}: an impossible position or END, or over "
            f"{MOST_ALLELES} alleles. Mend or remove that record."
        )
    return site


def _scan(source: Source, form: Form, samples: int, wanted: Sequence[str], start: int, stop: int) -> list[_Stretch]:
    """The records whose preceding byte lies between two offsets, so that each has one owner."""
    stretches: list[_Stretch] = []
    run_starts: list[int] = []
    sites: list[Site] = []
    info: list[list[str]] = []
    most_sites, position, ended = _BYTES_PER_CHUNK / (4 * samples), 0, 0

    def end_stretch() -> None:
        runs = [(*blocks.place(first), last - first) for first, last in pairwise([*run_starts, ended])]
        stretches.append(_Stretch(np.array(runs, np.int64), _as_columns(sites), info.copy()))
        for each in (run_starts, sites, info):
            each.clear()

    with source.open(source.next_start(start)) as stream:
        blocks = stream.raw
        for record in form.records(stream, from_start=start == 0):
            position = position or stream.tell() - len(record)
            if position and blocks.passes(position - 1, stop):
                break
            if site := form.site(record):
                if not sites or position - run_starts[-1] >= _BYTES_PER_RUN:
                    run_starts.append(position)
                sites.append(_checked(source, site))
                if wanted:
                    info.append(form.info(record, wanted))
                ended = position + len(record)
                if ended - run_starts[0] >= _BYTES_PER_CHUNK or len(sites) >= most_sites:
                    end_stretch()
            position += len(record)
        if sites:
            end_stretch()
    return stretches


def _sample_names(source: Source) -> list[str]:
    return _open(source)[1].samples


def _content(source: Source, runs: NDArray[np.int64], step: int) -> bytes:
    """Every so many runs, and the padding that kernels need."""
    spans = runs[::step].tolist() if step > 1 else [(*runs[0, :2].tolist(), int(runs[:, 2].sum()))]
    pieces = (piece for offset, skip, length in spans for piece in source.pieces(Place(offset, skip), length))
    return b"".join([*pieces, PADDING_BYTES])


def _open_fields(source: Source, form: Form, samples: int, runs: NDArray[np.int64], step: int) -> Fields:
    return form.fields(_content(source, runs, step), samples, partial(_sample_names, source))


def _read_likelihoods(source: Source, form: Beagle, samples: int, runs: NDArray[np.int64]) -> NDArray[np.float32]:
    return form.likelihoods(_content(source, runs, 1), samples, partial(_sample_names, source))


def _written_calls(opener: Opener) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    fields = opener(1)
    return global_calls(fields), fields.phased


def _no_calls(shape: tuple[int, int]) -> tuple[NDArray[np.int8], NDArray[np.bool_]]:
    return np.full((*shape, 2), MISSING, np.int8), np.zeros(shape, bool)


def _copy_numbers(opener: Opener) -> NDArray[np.float32]:
    return opener(1).values("CN").astype(np.float32)[..., None]


def _phase_sets(opener: Opener) -> NDArray[np.int32]:
    return np.nan_to_num(opener(1).values("PS"), nan=MISSING).clip(MISSING, 2**31 - 1).astype(np.int32)


def _each(work: Callable[..., Any], arguments: Sequence[Sequence[Any]], axes: int = 2) -> dict[Any, Callable[[], Any]]:
    """A function for each chunk of a lazy array."""
    return {(row, *(0,) * (axes - 1)): partial(work, *each) for row, each in enumerate(arguments)}


def _site_variables(header: Header, stretches: list[_Stretch]) -> xr.Dataset:
    columns = map(np.concatenate, zip(*(stretch.sites for stretch in stretches), strict=True))
    contigs, positions, lengths, ids, alleles, filters, quality = columns
    quality.view(np.uint32)[np.isnan(quality)] = _MISSING_FLOAT
    contig_ids = pd.Index([*header.contigs.values(), *pd.unique(contigs)], dtype=object).unique()
    return variables.dataset(
        sample_id=np.array(header.samples, object),
        contig_id=contig_ids.to_numpy(),
        variant_contig=contig_ids.get_indexer(pd.Index(contigs, dtype=object)).astype(np.int32),
        variant_position=positions,
        variant_length=lengths,
        variant_id=known_text(ids),
        variant_id_mask=ids == ".",
        variant_allele=known_text(allele_table(alleles)),
        variant_quality=quality,
        **filter_variables(filters, header.filters),
    )


def _call_variables(source: Source, form: Form, header: Header, stretches: list[_Stretch]) -> xr.Dataset:
    samples = len(header.samples)
    chunks = [len(stretch.sites[0]) for stretch in stretches], [samples]
    spans = [(source, form, samples, stretch.runs) for stretch in stretches]
    if isinstance(form, Beagle):
        likelihoods = from_functions(_each(_read_likelihoods, spans, 3), (*chunks, [3]), np.float32)
        ds = lazy_calls(_each(_no_calls, [[(rows, samples)] for rows in chunks[0]]), chunks)
        return ds.assign(variables.dataset(call_likelihood=likelihoods)).assign_attrs(has_calls=False)

    openers = [[partial(_open_fields, *span)] for span in spans]
    ds = lazy_calls(_each(_written_calls, openers), chunks)
    if "CN" in header.fields:
        copies = from_functions(_each(_copy_numbers, openers, 3), (*chunks, [1]), np.float32)
        ds["call_CN"] = ("variants", "samples", "CN_values"), copies
    if "PS" in header.fields:
        ds.update(variables.dataset(call_PS=from_functions(_each(_phase_sets, openers), chunks, np.int32)))
    numbers = {name: header.numbers.get(name, ".") for name in header.fields & {"GT", "LGT", *EVIDENCE_FIELDS}}
    return ds.assign_attrs(format=Format(from_functions(_each(partial, openers), chunks, object), numbers))


def read_vcf(path: UPath, info: Sequence[str] = ()) -> xr.Dataset:
    """The calls as written. `with_evidence` weighs them by the other fields, which the attribute `format` holds.

    Each INFO field that is named becomes `variant_NAME`, as text.
    """
    source = Source(path)
    form, header = _open(source)
    scans = min(_MOST_SCANS, -(-source.size // _BYTES_PER_SCAN)) if form.splittable else 1
    edges = [source.size * index // scans for index in range(scans + 1)]
    scan = dask.delayed(partial(_scan, source, form, len(header.samples), info), pure=False)
    stretches = list(chain.from_iterable(dask.compute(*(scan(*span) for span in pairwise(edges)))))
    if not stretches:
        raise InputError(f"{path} has a header but no variants. Give a file with genotypes.")
    ds, calls = _site_variables(header, stretches), _call_variables(source, form, header, stretches)
    for column, name in enumerate(info):
        values = [record[column] for stretch in stretches for record in stretch.info]
        ds[f"variant_{name}"] = "variants", np.array(values, object)
    return ds.assign(calls).assign_attrs(calls.attrs, vcf_version=header.version)
