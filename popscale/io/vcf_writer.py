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
_DOSAGES = np.array([*(f"{thousandths / 1000:g}" for thousandths in range(2001)), "."], "S")


class Field(NamedTuple):
    """A FORMAT field of whole numbers or of dosages, `[variants, samples, values]`."""

    values: da.Array
    number: str
    description: str


def alt_alleles(alleles: NDArray[Any]) -> NDArray[np.object_]:
    """As VCF's ALT column."""
    alt = alleles[:, 1].astype(object) if alleles.shape[1] > 1 else np.full(len(alleles), "", object)
    for column in alleles[:, 2:].astype(object).T:
        alt = np.where((alt == "") | (column == ""), alt + column, alt + "," + column)
    return np.where((alt == "") | (alt == "0"), ".", alt)


def _looked_up(words: NDArray[np.bytes_], indices: NDArray[Any]) -> NDArray[np.uint8]:
    return words.view(np.uint8).reshape(len(words), -1)[indices]


def _spelled(values: NDArray[Any]) -> NDArray[np.uint8]:
    """As `digits`, for dosages too, and for phase sets, which are too large for its table of every number."""
    if values.dtype.kind == "f":
        return _looked_up(_DOSAGES, np.nan_to_num(np.rint(1000 * values.clip(0, 2)), nan=-1).astype(np.int16))
    values = np.maximum(values, -1)
    if values.max(initial=0) < _LONGEST_TABLE:
        return digits(values)
    distinct, kinds = np.unique(values, return_inverse=True)
    words = np.array([str(value) if value >= 0 else "." for value in distinct.tolist()], "S")
    return _looked_up(words, kinds.reshape(values.shape))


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
            cells += [mark(ord("," if index else ":")), _spelled(values[..., index])]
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
        name: (field.number, "Float" if field.values.dtype.kind == "f" else "Integer", field.description)
        for name, field in fields.items()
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


def _own_fields(ds: xr.Dataset) -> dict[str, Field]:
    fields = {}
    if "call_AD" in ds:
        fields["AD"] = Field(as_lazy(ds.call_AD), "R", "Reads of each allele")
    if "call_dosage" in ds:
        fields["DS"] = Field(as_lazy(ds.call_dosage)[..., None], "1", "Expected alleles other than REF")
    if "call_PS" in ds:
        fields["PS"] = Field(as_lazy(ds.call_PS)[..., None], "1", "Phase set")
    return fields


def write_vcf(
    ds: xr.Dataset, path: UPath, fields: Mapping[str, Field] | None = None, notes: Sequence[str] = ()
) -> None:
    """By default with GT, and AD, DS and PS if the dataset has them. `notes` are more lines for the header."""
    variables.require(ds, "call_genotype", "sample_id", "variant_allele", "variant_position")
    if fields is None:
        fields = _own_fields(ds)
    write_bytes(path, _parts(ds, fields, notes))
