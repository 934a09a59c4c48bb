"""A posterior's draws, in ArviZ's layout."""

import numpy as np
import xarray as xr
from upath import UPath

from popscale.io.store_writer import write_store


def write_draws(result: xr.Dataset, path: UPath) -> xr.Dataset:
    """Write the draws, and return the result with only the small ones that its traces show."""
    names = {name: str(name).removeprefix("draw_") for name in result if "draw" in result[name].dims}
    counts = {dim: np.arange(result.sizes[dim]) for dim in ("chain", "draw")}
    draws = result[list(names)].rename(names).drop_attrs().assign_coords(counts)
    labels = {"samples": result.sample_id.values, "ancestries": result.ancestry_id.values}
    groups = {
        "": xr.Dataset(),
        "posterior": draws.drop_vars("log_likelihood").assign_coords(labels),
        "sample_stats": draws[["log_likelihood"]].rename(log_likelihood="total_log_likelihood"),
    }
    write_store(path, groups, {"chain": 1, "samples": 2**12, "variants": 2**12})
    return result.drop_vars(name for name in names if result[name].ndim > 3)
