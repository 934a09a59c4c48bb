"""Population structure at biobank scale.

>>> ds = popscale.read("cohort.bed", cnv="copy_numbers.tsv")
>>> popscale.fit(ds, k=3).sample_ancestry
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from popscale.errors import InputError, OptionError, PopscaleError, ResourceError
from popscale.version import __version__

if TYPE_CHECKING:
    from popscale.admixture.fit import fit
    from popscale.admixture.posterior import posterior
    from popscale.io.convert import convert, write
    from popscale.io.read import read
    from popscale.local.ancestry import local_ancestry
    from popscale.local.phase import phase
    from popscale.results.folder import save
    from popscale.simulate.cohort import simulate_cohort

# Imported on first use, so that `popscale --help` loads no scientific library.
_HOMES = {
    "convert": "io.convert",
    "fit": "admixture.fit",
    "local_ancestry": "local.ancestry",
    "phase": "local.phase",
    "posterior": "admixture.posterior",
    "read": "io.read",
    "save": "results.folder",
    "simulate_cohort": "simulate.cohort",
    "write": "io.convert",
}

__all__ = [
    "InputError",
    "OptionError",
    "PopscaleError",
    "ResourceError",
    "__version__",
    "convert",
    "fit",
    "local_ancestry",
    "phase",
    "posterior",
    "read",
    "save",
    "simulate_cohort",
    "write",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'popscale' has no attribute {name!r}")
    return getattr(import_module(f"popscale.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
