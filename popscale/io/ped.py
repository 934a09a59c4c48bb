"""PLINK text filesets. They have a line for each sample, and so are read whole."""

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.errors import InputError
from popscale.io import plink
from popscale.io.lazy import as_lazy
from popscale.io.tables import read_cells
from popscale.paths import with_extension
from popscale.variables import MISSING

_MOST_BYTES = 4e9
_NO_ALLELE = ("0", ".", "-", "N")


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


def read_ped(ped: UPath) -> xr.Dataset:
    """As in PLINK 2, REF is the commoner allele."""
    if not (sites := with_extension(ped.with_suffix(""), ".map")).is_file():
        raise InputError(f"{ped} has no {sites.name} beside it, so it holds no genotypes that can be read. Give both.")
    if ped.fs.size(ped.path) > _MOST_BYTES:
        raise InputError(
            f"{ped} is past the limit of {_MOST_BYTES / 1e9:g} GB for text. Convert it with plink2 --make-pgen."
        )
    lines = [(number, cells) for number, cells in read_cells(sites) if not cells[0].startswith("#")]
    if wrong := next((number for number, cells in lines if len(cells) not in (3, 4)), not lines):
        raise InputError(f"{sites}, line {wrong:d}: expected contig, id, cM and position. Mend or remove that line.")
    people, codes, spellings = _codes(ped, len(lines))

    low, high = np.where(codes < 0, codes.max(), codes).min(axis=1), codes.max(axis=1)
    if (third := ((codes > low[:, None]) & (codes < high[:, None])).any(axis=1)).any():
        raise InputError(
            f"{ped} has over two alleles at {lines[third.argmax()][1][1]}. Mend that variant, or give a VCF."
        )
    ref = np.where((codes == high[:, None]).sum(axis=1) > (codes == low[:, None]).sum(axis=1), high, low)
    alt = np.where(low < high, low + high - ref, MISSING)
    alleles = np.array([*spellings, "0"], object)[np.column_stack([np.where(high < 0, MISSING, ref), alt])]
    calls = variables.dataset(
        call_genotype=np.where(codes < 0, MISSING, codes != ref[:, None]).astype(np.int8).reshape(len(codes), -1, 2)
    )
    contigs, names, positions = np.array([(cells[0], cells[1], cells[-1]) for _, cells in lines], object).T
    ds = plink.site_variables(sites, [number for number, _ in lines], contigs, names, positions, alleles)
    ds = ds.assign(plink.sample_variables({"FID": people[:, 0], "IID": people[:, 1], "SEX": people[:, 4]}))
    lazy = as_lazy(calls.call_genotype)
    return ds.assign(variables.dataset(call_genotype=lazy, call_genotype_mask=lazy < 0))
