"""Earlier results, opened again."""

import xarray as xr

from popscale import variables
from popscale.errors import InputError
from popscale.io.store_reader import is_store, open_store
from popscale.paths import Location, locate

STORE = "result.zarr"
#: Raised, with a migration, when what an earlier `result.zarr` holds changes its meaning.
FORMAT_VERSION = 1
FORMAT_ATTRIBUTE = "popscale_result_format"


def open_result(location: Location, group: str = "") -> xr.Dataset:
    """From a run's folder or its store."""
    path = locate(location)
    store = path / STORE if is_store(path / STORE) else path
    root = open_store(store) if is_store(store) else xr.Dataset()
    if FORMAT_ATTRIBUTE not in root.attrs:
        raise InputError(f"{path} holds no popscale result. Give the folder that a run wrote, with its {STORE}.")
    if root.attrs[FORMAT_ATTRIBUTE] > FORMAT_VERSION:
        raise InputError(
            f"{store} was written by popscale {root.attrs.get('popscale_version')}, in a newer format. Upgrade."
        )
    if not group:
        return root
    return root[[name for name in variables.ANNOTATIONS if name in root]].assign(open_store(store / group))


def open_results(location: Location) -> dict[int, xr.Dataset]:
    """Each K of a global analysis, or the one result of any other."""
    root, path = open_result(location), locate(location)
    store = path / STORE if is_store(path / STORE) else path
    ks = sorted(int(group.name) for group in (store / "k").glob("[0-9]*"))
    return {k: open_result(location, f"k/{k}").assign_attrs(root.attrs) for k in ks} or {
        root.sizes.get("ancestries", 0): root
    }


def read_model(model: xr.Dataset | Location, *names: str) -> xr.Dataset:
    """A result that has ancestries' frequencies, and these variables too."""
    result = model if isinstance(model, xr.Dataset) else open_result(model)
    variables.require(result, "ancestry_id", "variant_ancestry_frequency", *names, source="The model")
    return result
