import os
import subprocess
import sys

import numpy as np
import plain
import pytest
from plain import popscale_cli
from typer.testing import CliRunner

import popscale
from popscale.cli import application


def invoke(*arguments):
    return CliRunner().invoke(application(), list(map(str, arguments)))


def test_the_demo_says_where_its_report_is(tmp_path):
    done = popscale_cli("demo", cwd=tmp_path)
    folder = tmp_path / "popscale-demo"
    assert done.stdout == f"Report: {folder / 'report.html'}\nLocal ancestry: {folder / 'local' / 'report.html'}\n"
    assert "500 CNVs" in (tmp_path / "popscale-demo" / "report.html").read_text()
    assert "K=4: run 1 of 1\n" in done.stderr
    assert "\x1b" not in done.stderr


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_a_terminal_gets_bars(fileset, tmp_path):
    script = "import pty, sys; sys.exit(pty.spawn(sys.argv[1:]))"
    command = [sys.executable, "-c", script, *plain.COMMAND, "fit", fileset, "-k", "2", "-o", tmp_path]
    env = os.environ | {"TERM": "xterm", "PYTHONUTF8": "1"}
    shown = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, env=env, check=True).stdout
    assert "━" in shown.decode()


def test_help_and_version_load_no_scientific_library():
    done = popscale_cli("fit", "--help", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert "--cnv" in done.stdout
    assert "typer" in done.stderr and "numpy" not in done.stderr
    assert invoke("--version").stdout == f"popscale {popscale.__version__}\n"


def test_simulate_convert_and_fit(tmp_path):
    bed, store = tmp_path / "sim.v1.bed", tmp_path / "study.zarr"
    assert invoke("simulate", "--samples", 150, "--variants", 2000, "--cnvs", 40, "-o", bed).exit_code == 0
    tables = "--cnv", bed.with_suffix(".cnv.tsv"), "--labels", bed.with_suffix(".labels.tsv")
    assert invoke("convert", bed, *tables, "-o", store).exit_code == 0
    done = invoke("fit", store, "-k", 3, "--runs", 2, "-o", tmp_path / "out", "--work-dir", tmp_path / "work")
    assert "2 of 2 runs reached it" in done.stderr
    q = np.loadtxt(tmp_path / "out" / "study.3.Q")
    truth = np.loadtxt(bed.with_suffix(".truth.Q"))
    assert np.abs(plain.aligned(q, truth) - truth).mean() < 0.05
    assert "\nLoglikelihood: -" in (tmp_path / "out" / "run.log").read_text()


def test_cnvs_alone_are_fitted_quietly(fileset, tmp_path):
    done = invoke("fit", "--cnv", fileset.with_suffix(".cnv.tsv"), "-k", 2, "-o", tmp_path, "--quiet")
    (warning,) = done.stderr.splitlines()
    assert done.exit_code == 0 and warning.startswith("Warning: K=2: nobody is clearly unadmixed")
    assert np.loadtxt(tmp_path / "cohort.cnv.2.C").shape == (150, 2)


@pytest.mark.parametrize(
    ("arguments", "code", "message"),
    [
        (["-k", "99"], 2, "from 1 to 64"),
        (["-k", "2", "--threads", "0"], 2, "0 threads"),
        (["-k", "2", "--memory", "lots"], 2, "memory limit"),
        (["-k", "2", "--runs", "0"], 2, "--runs cannot be 0"),
        (["-k", "2", "--label-column", "pop"], 2, "has no table"),
        (["-k", "2", "--cnv", "absent.tsv"], 3, "absent.tsv does not exist"),
        (["-k", "2", "--memory", "1MB"], 4, "Raise --memory"),
        (["-k", "2", "--scheduler", "nonsense://x"], 4, "Cannot reach a Dask scheduler"),
    ],
)
def test_a_failed_run_explains_itself_and_harms_nothing(fileset, tmp_path, arguments, code, message):
    invoke("fit", fileset, "-k", 2, "-o", tmp_path)
    earlier = plain.contents(tmp_path)
    done = invoke("fit", fileset, "-o", tmp_path, *arguments)
    assert done.exit_code == code
    assert message in done.stderr.splitlines()[-1]
    assert earlier and plain.contents(tmp_path) == earlier
