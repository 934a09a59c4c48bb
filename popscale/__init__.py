"""Population structure at biobank scale.

>>> ds = popscale.read("cohort.bed", cnv="copy_numbers.tsv")
>>> popscale.fit(ds, k=3).sample_ancestry
"""

import gc
from importlib import import_module
from typing import TYPE_CHECKING, Any

from popscale.errors import InputError as InputError
from popscale.errors import OptionError as OptionError
from popscale.errors import PopscaleError as PopscaleError
from popscale.errors import ResourceError as ResourceError
from popscale.version import __version__ as __version__

if TYPE_CHECKING:
    from popscale.admixture.fit import fit as fit
    from popscale.admixture.posterior import posterior as posterior
    from popscale.admixture.project import project as project
    from popscale.io.convert import convert as convert
    from popscale.io.convert import write as write
    from popscale.io.models import open_result as open_result
    from popscale.io.read import read as read
    from popscale.local.ancestry import local_ancestry as local_ancestry
    from popscale.local.phase import phase as phase
    from popscale.local.stratify import stratify as stratify
    from popscale.qc_options import QcOptions as QcOptions
    from popscale.quality.control import qc as qc
    from popscale.report.bars import bar_plot as bar_plot
    from popscale.report.chromosomes import painting_plot as painting_plot
    from popscale.report.gallery import figures as figures
    from popscale.results.export import export as export
    from popscale.results.folder import save as save
    from popscale.results.gather import write_report as write_report
    from popscale.simulate.admixture import simulate_admixture as simulate_admixture
    from popscale.simulate.cohort import simulate_cohort as simulate_cohort
    from popscale.simulate.reads import simulate_reads as simulate_reads

# Imported on first use, so that `popscale --help` loads no scientific library.
_HOMES = {
    "bar_plot": "report.bars",
    "convert": "io.convert",
    "export": "results.export",
    "figures": "report.gallery",
    "fit": "admixture.fit",
    "local_ancestry": "local.ancestry",
    "open_result": "io.models",
    "painting_plot": "report.chromosomes",
    "phase": "local.phase",
    "posterior": "admixture.posterior",
    "project": "admixture.project",
    "qc": "quality.control",
    "QcOptions": "qc_options",
    "read": "io.read",
    "save": "results.folder",
    "simulate_admixture": "simulate.admixture",
    "simulate_cohort": "simulate.cohort",
    "simulate_reads": "simulate.reads",
    "stratify": "local.stratify",
    "write": "io.convert",
    "write_report": "results.gather",
}

__all__ = ["InputError", "OptionError", "PopscaleError", "ResourceError", "__version__", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'popscale' has no attribute {name!r}")
    # The libraries' objects never die, and searching them for garbage as they load takes a fifth of a small run.
    collecting = gc.isenabled()
    gc.disable()
    try:
        return getattr(import_module(f"popscale.{_HOMES[name]}"), name)
    finally:
        if collecting:
            gc.enable()


def __dir__() -> list[str]:
    return __all__
