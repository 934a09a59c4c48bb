"""Earlier results, opened again."""

import re

import numpy as np
import xarray as xr
from upath import UPath

from popscale import variables
from popscale.errors import InputError, OptionError, some
from popscale.io.plink import read_bim
from popscale.io.staging import settle
from popscale.io.store_reader import is_store, open_store
from popscale.io.tables import number, read_cells
from popscale.paths import Location, existing_file, locate

STORE = "result.zarr"
#: Raised, with a migration, when what an earlier `result.zarr` holds changes its meaning.
FORMAT_VERSION = 1
FORMAT_ATTRIBUTE = "popscale_result_format"


def store_of(location: Location) -> UPath:
    """A result's store, from the run's folder or the store itself."""
    path = locate(location)
    settle(path.parent if path.name == STORE else path)
    return path / STORE if is_store(path / STORE) else path


def _open_root(store: UPath) -> xr.Dataset:
    root = open_store(store) if is_store(store) else xr.Dataset()
    if FORMAT_ATTRIBUTE not in root.attrs:
        raise InputError(f"{store} holds no popscale result. Give the folder that a run wrote, with its {STORE}.")
    if root.attrs[FORMAT_ATTRIBUTE] > FORMAT_VERSION:
        raise InputError(
            f"{store} was written by popscale {root.attrs.get('popscale_version')}, in a newer format. Upgrade."
        )
    return root


def _with_shared(root: xr.Dataset, group: UPath) -> xr.Dataset:
    shared = [name for name in (*variables.ANNOTATIONS, *variables.QC_VARIABLES, "sample_component") if name in root]
    return root[shared].assign(open_store(group))


def open_result(location: Location, group: str = "") -> xr.Dataset:
    """From a run's folder or its store."""
    store = store_of(location)
    root = _open_root(store)
    return _with_shared(root, store / group) if group else root


def open_results(location: Location) -> dict[int, xr.Dataset]:
    """Each K of a global analysis, or the one result of any other."""
    store = store_of(location)
    root = _open_root(store)
    ks = sorted(int(group.name) for group in (store / "k").glob("[0-9]*"))
    fits = {k: _with_shared(root, store / f"k/{k}").assign_attrs(root.attrs) for k in ks}
    return fits or {root.sizes.get("ancestries", 0): root}


def read_model(model: xr.Dataset | Location, *names: str) -> xr.Dataset:
    """A result that has ancestries' frequencies, and these variables too."""
    result = model if isinstance(model, xr.Dataset) else open_result(model)
    variables.require(result, "ancestry_id", "variant_ancestry_frequency", *names, source="The model")
    return result


def _read_p(path: UPath, bim: Location | None) -> xr.Dataset:
    """ADMIXTURE's frequencies are of the `.bim` file's column 6, and it takes every contig as an autosome."""
    beside = path.with_name(re.sub(r"(\.\d+)?\.P$", "", path.name, flags=re.IGNORECASE) + ".bim")
    if bim is None and not beside.is_file():
        raise InputError(
            f"{path} does not say which variants it is of, and there is no {beside.name}. Give that file with --bim."
        )
    sites, rows = read_bim(existing_file(bim or beside)), list(read_cells(path))
    values = [list(map(number, cells)) for _, cells in rows]
    for (line, _), row in zip(rows, values, strict=True):
        if len(row) != len(values[0]) or not all(0 <= value <= 1 for value in row):
            raise InputError(f"{path}, line {line}: expected {len(values[0])} frequencies from 0 to 1. Mend that line.")
    if len(values) != sites.sizes["variants"]:
        raise InputError(
            f"{path} has {len(values):,} rows, and its .bim {sites.sizes['variants']:,}. "
            "Give the .bim that it was fitted to."
        )
    model = variables.dataset(
        variant_ancestry_frequency=1 - np.array(values), ancestry_id=variables.ancestry_names([], len(values[0]))
    )
    return sites.assign(model).assign_attrs(inputs=[path.name], settings={"autosomes": "all"})


def read_global_model(model: xr.Dataset | Location, k: int | None, bim: Location | None) -> xr.Dataset:
    if isinstance(model, xr.Dataset):
        found = {model.sizes.get("ancestries", 0): model}
    elif locate(model).is_file():
        settle(locate(model).parent)
        found = {(fitted := _read_p(locate(model), bim)).sizes["ancestries"]: fitted}
    else:
        found = open_results(model) if k else {0: open_result(model)}
    if k and k not in found:
        raise OptionError(f"The model has no K = {k}. It has {some(found, 20)}.")
    variables.require(fitted := found[k or min(found)], "ancestry_id", source="The model")
    return fitted
