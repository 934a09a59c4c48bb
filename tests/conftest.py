import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

import popscale
from pipelines.coalescent import populations

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the real data in ../shared/data are not here")
    return folder


@pytest.fixture(scope="session")
def needs():
    """Skips a test whose program is missing, except in CI, which installs them all."""

    def check(present, what):
        if not present:
            (pytest.fail if os.environ.get("POPSCALE_TEST_EVERYTHING") else pytest.skip)(f"needs {what}")

    return check


@pytest.fixture(scope="session")
def cohort():
    return popscale.simulate_cohort(samples=203, variants=3000, cnvs=150, k=3, seed=1).compute()


@pytest.fixture(scope="session")
def fileset(cohort, tmp_path_factory):
    """The cohort as cohort.bed, with cohort.cnv.tsv and cohort.labels.tsv beside it."""
    bed = tmp_path_factory.mktemp("fileset") / "cohort.bed"
    popscale.write(cohort, bed)
    return bed


@pytest.fixture(scope="session")
def big_fileset(tmp_path_factory):
    """Several blocks in both directions."""
    bed = tmp_path_factory.mktemp("big") / "big.bed"
    popscale.write(popscale.simulate_cohort(samples=2500, variants=7000, k=4, seed=2), bed)
    return bed


@pytest.fixture(scope="session")
def founders():
    """Three populations of 34 phased people, over 12 cM."""
    return populations(3, 34, 12, 4000, 0.1, 0)


@pytest.fixture(scope="session")
def references(founders):
    return founders.isel(samples=np.arange(102) % 34 < 4)


@pytest.fixture(scope="session")
def admixed(founders):
    """Mosaics of the founders who are no references."""
    others = founders.isel(samples=np.arange(102) % 34 >= 4)
    return popscale.simulate_admixture(others, samples=24, generations=20, seed=1).compute()


@pytest.fixture(scope="session")
def painted(admixed, references):
    return popscale.local_ancestry(admixed, reference=references)


@pytest.fixture(scope="session")
def plink2(needs):
    needs(shutil.which("plink2"), "plink2")
    return lambda *arguments: subprocess.run(
        ["plink2", "--threads", "1", "--memory", "1000", *map(str, arguments)], check=True, capture_output=True
    )
