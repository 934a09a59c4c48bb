"""PLINK text filesets. They have a line for each sample, and so are read whole."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io import plink
from popscale.io.columns import Layout, read_columns, sample_variables, site_variables
from popscale.io.lazy import as_lazy
from popscale.io.tables import read_cells
from popscale.paths import existing_file
from popscale.variables import MISSING

_MOST_BYTES = 4e9
_MAP = Layout("contig, id, cM and position", ("CHROM ID CM POS", "CHROM ID POS"), needed="CHROM ID POS")
_NO_ALLELE = ("0", ".")
# Alleles to PLINK, unless it is told that one of them means no call.
_PERHAPS_NO_ALLELE = ("-", "N", "?")


def _codes(ped: UPath, variants: int) -> tuple[NDArray[np.object_], NDArray[np.int16], list[str]]:
    """The first six columns, each allele as `[variants, samples * 2]` codes, and the allele of each code."""
    people, rows, spellings = [], [], dict.fromkeys(_NO_ALLELE, MISSING)
    for number, cells in read_cells(ped):
        if cells[0].startswith("#"):
            continue
        alleles = list("".join(cells[6:])) if len(cells) == 6 + variants else cells[6:]
        if len(alleles) != 2 * variants or len(spellings) > 30_000:
            raise InputError(
                f"{ped}, line {number}: {len(cells):,} columns, where the {variants:,} variants of its .map need "
                f"{6 + 2 * variants:,}, with alleles for the last. Mend the line, or use the .map that goes with it."
            )
        kinds, names = pd.factorize(np.array(alleles, object))
        rows.append(
            np.array([spellings.setdefault(name, len(spellings) - len(_NO_ALLELE)) for name in names], np.int16)[kinds]
        )
        people.append(cells[:6])
    if not rows:
        raise InputError(f"{ped} is empty. Give a line for each sample.")
    return (
        np.array(people, object),
        np.reshape(rows, (len(rows), -1, 2)).swapaxes(0, 1).reshape(variants, -1),
        list(spellings)[len(_NO_ALLELE) :],
    )


def _two_alleles(codes: NDArray[np.int16]) -> tuple[NDArray[np.int16], NDArray[np.int16], NDArray[np.bool_]]:
    """Each variant's first allele, its first other one, and whether it has a third. An absent one is missing."""
    rows, called = np.arange(len(codes)), codes != MISSING
    first = codes[rows, called.argmax(axis=1)]
    others = called & (codes != first[:, None])
    second = np.where(others.any(axis=1), codes[rows, others.argmax(axis=1)], MISSING)
    return first, second, (others & (codes != second[:, None])).any(axis=1)


def _blank_no_calls(codes: NDArray[np.int16], spellings: list[str]) -> None:
    """A mark such as `-` means no call if it is never half of a call, and stands beside two alleles somewhere."""
    for code in (spellings.index(mark) for mark in _PERHAPS_NO_ALLELE if mark in spellings):
        is_mark = codes == code
        is_paired = np.array_equal(is_mark[:, 0::2], is_mark[:, 1::2])
        if is_paired and (_two_alleles(codes)[2] & is_mark.any(axis=1)).any():
            codes[is_mark] = MISSING


def read_ped(ped: UPath) -> xr.Dataset:
    """As in PLINK 2, REF is the commoner allele, or else the first."""
    ped, map_file = existing_file(ped), ped.with_suffix(".map")
    if not map_file.is_file():
        raise InputError(f"{ped} has no {map_file.name} beside it to say what its variants are. Give both.")
    if ped.fs.size(ped.path) > _MOST_BYTES:
        raise InputError(
            f"{ped} is past the limit of {_MOST_BYTES / 1e9:g} GB for text. Convert it with plink2 --make-pgen."
        )
    sites = read_columns(map_file, _MAP)
    people, codes, spellings = _codes(ped, len(sites.lines))
    kept = plink.unexcluded(map_file, sites.positions())
    codes, names = codes[kept], sites.cells["ID"][kept]

    _blank_no_calls(codes, spellings)
    first, second, has_third = _two_alleles(codes)
    if has_third.any():
        raise InputError(f"{ped} has over two alleles at {names[has_third.argmax()]}. Mend it, or give a VCF.")
    is_second_commoner = 2 * (codes == first[:, None]).sum(axis=1) < (codes != MISSING).sum(axis=1)
    ref, alt = np.where(is_second_commoner, [second, first], [first, second])
    alleles = np.array([*spellings, "0"], object)[np.column_stack([ref, alt])]
    calls = variables.dataset(
        call_genotype=np.where(codes < 0, MISSING, codes != ref[:, None]).astype(np.int8).reshape(len(codes), -1, 2)
    )
    ds = site_variables(sites.cells["CHROM"][kept], names, sites.positions()[kept], alleles)
    ds = ds.assign(sample_variables({"FID": people[:, 0], "IID": people[:, 1], "SEX": people[:, 4]}))
    lazy = as_lazy(calls.call_genotype)
    return ds.assign(variables.dataset(call_genotype=lazy, call_genotype_mask=lazy < 0))
