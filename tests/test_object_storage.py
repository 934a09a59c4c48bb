"""Runs from and to an S3 server on loopback."""

import os
import subprocess
import sys

import numpy as np
import plain
import pytest
import s3fs
import xarray as xr
from moto.server import ThreadedMotoServer
from plain import popscale_cli
from upath import UPath

import popscale
from popscale import InputError
from popscale.engine import checkpoint
from popscale.io import plink, staging


@pytest.fixture(scope="module")
def s3(fileset):
    port = plain.free_port()
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    with pytest.MonkeyPatch.context() as patch:
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "test",
            "AWS_SECRET_ACCESS_KEY": "test",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }.items():
            patch.setenv(name, value)
        fs = s3fs.S3FileSystem(skip_instance_cache=True, use_listings_cache=False)
        fs.mkdir("study")
        fs.put(f"{fileset.parent}/cohort.*", "study/in/")
        yield fs
    server.stop()


def stored_q(url):
    return xr.open_zarr(f"{url}/result.zarr").sample_ancestry


def test_convert_and_fit_from_and_to_s3(s3, cohort):
    s3.pipe("study/out/notes.txt", b"mine")
    tables = "--cnv", "s3://study/in/cohort.cnv.tsv", "--labels", "s3://study/in/cohort.labels.tsv"
    done = popscale_cli("convert", "s3://study/in/cohort.bed", *tables, "-o", "s3://study/cohort.zarr")
    assert done.returncode == 0, done.stderr
    for k in ("2-4", "3"):
        done = popscale_cli("fit", "s3://study/cohort.zarr", "-k", k, "--runs", 1, "-o", "s3://study/out")
        assert done.stdout == "Report: s3://study/out/report.html\n", done.stderr
    np.testing.assert_array_equal(stored_q("s3://study/out"), popscale.fit(cohort, k=3).sample_ancestry)
    assert s3.cat("study/out/notes.txt") == b"mine"
    assert not [name for name in s3.find("study") if ".popscale" in name or "/k/4" in name]


def test_a_wide_bed_is_read_by_ranges(s3, fileset, monkeypatch):
    monkeypatch.setattr(plink, "chunk_shape", lambda samples: (20, 128))
    remote, local = (popscale.read(path).call_genotype[:20] for path in ("s3://study/in/cohort.bed", fileset))
    np.testing.assert_array_equal(remote, local)


def test_checkpoints_on_s3_resume(s3, cohort, monkeypatch, caplog):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    caplog.set_level("INFO", "popscale")
    first, second = (popscale.fit(cohort, k=2, work_dir="s3://study/work", merge=False) for _ in range(2))
    xr.testing.assert_equal(first, second)
    assert "Resuming K2-run1" in caplog.text


def test_a_failed_conversion_leaves_no_store(s3, cohort):
    s3.pipe("study/bad/a.vcf", plain.vcf_text(cohort.call_genotype.values[:9])[:-30].encode())
    with pytest.raises(InputError):
        popscale.convert("s3://study/bad/a.vcf", output="s3://study/bad/a.zarr")
    assert s3.find("study/bad") == ["study/bad/a.vcf"]


@pytest.mark.parametrize("failing_move", [1, 4, 6])
def test_an_unfinished_move_is_undone(s3, monkeypatch, failing_move):
    old = {"a.txt": b"old", "b.txt": b"old", "result.zarr/.zgroup": b"old", "result.zarr/old/0": b"old"}
    s3.pipe({f"study/undo/{name}": content for name, content in old.items()})
    moves, move = iter(range(100)), staging._move

    def failing_after(source, target):
        move(source, target)
        if next(moves) == failing_move:
            raise OSError("cut off")

    monkeypatch.setattr(staging, "_move", failing_after)
    folder = UPath("s3://study/undo")
    with pytest.raises(OSError, match="cut off"), staging.staged(folder, lambda _: {"b.txt": "b.outdated"}) as new:
        for name in ("a.txt", "result.zarr/.zgroup", "result.zarr/new/0"):
            (new / name).write_bytes(b"newer")
    assert s3.cat(s3.find("study/undo")) == {f"study/undo/{name}": content for name, content in old.items()}


def test_the_biobank_pipeline(s3, cohort):
    calls, ids = cohort.call_genotype.values, cohort.sample_id.values
    s3.pipe("study/vcf/chr1.vcf", plain.vcf_text(calls[:1000], ids, contig="1").encode())
    s3.pipe("study/vcf/chr2.vcf", plain.vcf_text(calls[1000:, ::-1], ids[::-1], contig="2").encode())
    command = [sys.executable, "-m", "pipelines.biobank", "s3://study/vcf/chr*.vcf", "-k", "3", "-o", "s3://study/run"]
    subprocess.run(command, cwd=plain.REPOSITORY, env=os.environ, check=True)
    expected = popscale.fit(cohort.drop_dims("cnvs"), k=3).sample_ancestry
    np.testing.assert_array_equal(stored_q("s3://study/run/fit"), expected)
