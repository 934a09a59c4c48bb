"""The files that a dataset was made from, so that saving it never replaces one of them.

They are kept in the dataset's encoding, as xarray keeps a file's source, and so are never written with a result.
"""

import os
from collections.abc import Iterator

import xarray as xr
from upath import UPath

from popscale.paths import locate

_KEY = "popscale_sources"


def sources_in(*given: object) -> Iterator[UPath]:
    """The paths among these arguments, and behind their datasets. Text in a list is taken for names, not paths."""
    for each in given:
        if isinstance(each, xr.DataTree):
            yield from sources_in(*(node.to_dataset() for node in each.subtree))
        elif isinstance(each, xr.Dataset):
            yield from each.encoding.get(_KEY, ())
        elif isinstance(each, list):
            yield from (path for path in each if isinstance(path, UPath))
        elif isinstance(each, str | os.PathLike | UPath):
            yield locate(each)


def with_sources(ds: xr.Dataset, *given: object) -> xr.Dataset:
    """The dataset, noting that it was made from these arguments too."""
    noted = ds.copy(deep=False)
    noted.encoding = ds.encoding | {_KEY: tuple(dict.fromkeys(sources_in(ds, *given)))}
    return noted
