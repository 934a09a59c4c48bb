"""Writing calls as bgzipped VCF."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.io import bgzf
from popscale.io.lazy import as_lazy, encoded_rows, given_phase
from popscale.io.tables import digits, write_bytes
from popscale.version import __version__

_COLUMNS = "#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"
_LONGEST_TABLE = 2**16


class Field(NamedTuple):
    """A FORMAT field of whole numbers, `[variants, samples, values]`."""

    values: da.Array
    number: str
    description: str


def alt_alleles(alleles: NDArray[Any]) -> NDArray[np.object_]:
    """As VCF's ALT column."""
    alt = np.full(len(alleles), "", object)
    for column in alleles.astype(object).T[1:]:
        alt = np.where((alt == "") | (column == ""), alt + column, alt + "," + column)
    return np.where((alt == "") | (alt == "0"), ".", alt)


def _spelled(values: NDArray[Any]) -> NDArray[np.uint8]:
    """As `digits`, whose table of every number up to the largest would be too long for phase sets."""
    if values.max(initial=0) < _LONGEST_TABLE:
        return digits(values)
    distinct, kinds = np.unique(values, return_inverse=True)
    spelled = np.where(distinct < 0, b".", distinct.astype("S"))
    spelled = spelled.astype(f"S{len(str(distinct[-1]))}")
    return spelled.view(np.uint8).reshape(len(distinct), -1)[kinds.reshape(values.shape)]


def _records(
    calls: NDArray[Any], sites: NDArray[np.object_], phased: NDArray[np.bool_], *fields: NDArray[Any]
) -> bytes:
    def mark(character: Any) -> NDArray[np.uint8]:
        return np.broadcast_to(np.uint8(character), phased.shape)[..., None]

    cells = [mark(ord("\t")), digits(calls[..., 0])]
    if calls.shape[2] > 1:
        cells += [
            mark(np.where(calls[..., 1] == variables.PADDING, 0, np.where(phased, ord("|"), ord("/")))),
            digits(calls[..., 1]),
        ]
    for values in fields:
        for index in range(values.shape[2]):
            cells += [mark(ord("," if index else ":")), _spelled(np.maximum(values[..., index], -1))]
    lines = np.concatenate(cells, axis=2)
    text = b"".join(site.encode() + line.tobytes() + b"\n" for site, line in zip(sites, lines, strict=True))
    return bgzf.compress(text.replace(b"\0", b"") if not lines.all() else text)


def _qualities(ds: xr.Dataset) -> NDArray[np.object_]:
    if "variant_quality" not in ds:
        return np.full(ds.sizes["variants"], ".", object)
    values = ds.variant_quality.values
    known = ~np.isnan(values)
    distinct, kinds = np.unique(values[known], return_inverse=True)
    cells = np.full(len(values), ".", object)
    cells[known] = np.array([np.format_float_positional(value, trim="-") for value in distinct], object)[kinds]
    return cells


def _filters(ds: xr.Dataset) -> NDArray[np.object_]:
    cells = np.full(ds.sizes["variants"], "", object)
    if "variant_filter" in ds and "filter_id" in ds:
        for name, applies in zip(ds.filter_id.values, ds.variant_filter.values.T, strict=True):
            cells[applies] += np.where(cells[applies] == "", name, ";" + name)
    return np.where(cells == "", ".", cells)


def _infos(ds: xr.Dataset) -> NDArray[np.object_]:
    """END, where REF does not give it."""
    cells = np.full(ds.sizes["variants"], ".", object)
    if "variant_length" in ds:
        lengths = ds.variant_length.values.astype(np.int64)
        has_end = lengths != np.fromiter(map(len, ds.variant_allele.values[:, 0]), np.int64)
        cells[has_end] = [f"END={end}" for end in (ds.variant_position.values + lengths - 1)[has_end]]
    return cells


def _sites(ds: xr.Dataset, layout: str) -> NDArray[np.object_]:
    alleles, count = ds.variant_allele.values, ds.sizes["variants"]
    names = ds.variant_id.values if "variant_id" in ds else ["."] * count
    places = ds.contig_id.values[ds.variant_contig.values], ds.variant_position.values.tolist(), names
    columns = *places, alleles[:, 0], alt_alleles(alleles), _qualities(ds), _filters(ds), _infos(ds)
    template = "{}\t" * len(columns) + layout
    return np.array([template.format(*site) for site in zip(*columns, strict=True)], object)


def _site_definitions(ds: xr.Dataset) -> Iterator[str]:
    """The header's lines for contigs, filters and END."""
    lengths = ds.contig_length.values if "contig_length" in ds else np.zeros(ds.sizes["contigs"])
    for name, length in zip(ds.contig_id.values, lengths, strict=True):
        yield f"##contig=<ID={name},length={int(length)}>" if length > 0 else f"##contig=<ID={name}>"
    for name in ds.filter_id.values if "filter_id" in ds else ():
        if name != "PASS":
            yield f'##FILTER=<ID={name},Description="As in the input">'
    if "variant_length" in ds:
        yield '##INFO=<ID=END,Number=1,Type=Integer,Description="Last position on the reference">'


def _parts(ds: xr.Dataset, fields: Mapping[str, Field], notes: Sequence[str]) -> Iterator[bytes]:
    formats = {"GT": ("1", "String", "Genotype")} | {
        name: (field.number, "Integer", field.description) for name, field in fields.items()
    }
    header = [
        *("##fileformat=VCFv4.2", f"##source=popscale-{__version__}", *notes),
        *_site_definitions(ds),
        *('##FORMAT=<ID={},Number={},Type={},Description="{}">'.format(name, *rest) for name, rest in formats.items()),
        "\t".join([_COLUMNS, *(" ".join(name.split()) for name in ds.sample_id.values)]),
    ]
    yield bgzf.compress("\n".join([*header, ""]).encode())
    calls = as_lazy(ds.call_genotype)
    sites = da.from_array(_sites(ds, ":".join(formats)), calls.chunks[:1], name=False)
    yield from encoded_rows(_records, calls, sites, given_phase(ds), *(field.values for field in fields.values()))
    yield bgzf.END


def write_vcf(
    ds: xr.Dataset, path: UPath, fields: Mapping[str, Field] | None = None, notes: Sequence[str] = ()
) -> None:
    """By default with GT, and AD and PS if the dataset has them. `notes` are more lines for the header."""
    variables.require(ds, "call_genotype", "sample_id", "variant_allele", "variant_position")
    if fields is None:
        fields = {"AD": Field(as_lazy(ds.call_AD), "R", "Reads of each allele")} if "call_AD" in ds else {}
        if "call_PS" in ds:
            fields = {**fields, "PS": Field(as_lazy(ds.call_PS)[..., None], "1", "Phase set")}
    write_bytes(path, _parts(ds, fields, notes))
