"""Nothing in a folder is lost or mixed: not inputs, users' files or earlier results, whenever a run dies."""

import os
import shutil
import subprocess
import sys
from datetime import timedelta

import numpy as np
import plain
import pytest
import zarr
from upath import UPath

import popscale
from popscale import InputError, ResourceError
from popscale.io import lock, staging
from popscale.results.ledger import LEDGER


@pytest.fixture(scope="module", autouse=True)
def _no_figures():
    """Drawing takes most of the time of a save."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("popscale.results.files.render", lambda *_: '<meta name="generator" content="popscale">')
        yield


@pytest.fixture(scope="module")
def small(cohort):
    return cohort.isel(samples=slice(40), variants=slice(300), cnvs=slice(20))


@pytest.fixture(scope="module")
def fits(small):
    return {k: popscale.fit(small, k=k, runs=1) for k in (2, 3)}


def names(folder):
    return {path.name for path in folder.iterdir()} - {LEDGER}


def outdated(folder):
    return {path.stem for path in folder.glob("*.outdated")}


@pytest.mark.parametrize(
    "name",
    ["variants.tsv", "cnv_loci.tsv", "summary.json", "report.html", "run.log", "a.2.Q", "a.2.P", "ancestry.2.tsv"],
)
def test_a_users_file_with_one_of_our_names_is_not_replaced(fits, tmp_path, name):
    (tmp_path / name).write_text("0.250000 0.750000\n")
    with pytest.raises(ResourceError, match=f"{name} is not a popscale result"):
        popscale.save(fits[2], tmp_path, prefix="a")
    assert list(plain.contents(tmp_path).values()) == [b"0.250000 0.750000\n"]


def test_a_file_that_the_user_has_edited_or_linked_is_theirs(fits, tmp_path):
    popscale.save(fits[2], tmp_path)
    table = tmp_path / "ancestry.2.tsv"
    table.write_text(table.read_text().replace("pop1", "popA"))
    with pytest.raises(ResourceError, match="has changed since popscale wrote it"):
        popscale.save(fits[2], tmp_path)
    (tmp_path / "simulated.3.Q").symlink_to("elsewhere")
    with pytest.raises(ResourceError, match=r"simulated\.3\.Q is not"):
        popscale.save(fits[3], tmp_path)


def test_no_command_replaces_its_input(small, fileset, tmp_path, monkeypatch):
    popscale.save(popscale.qc(small), tmp_path, prefix="cohort")
    popscale.save(popscale.fit(small, k=2), tmp_path, prefix="cohort")
    (tmp_path / "link").symlink_to(tmp_path)
    before = plain.contents(tmp_path)
    monkeypatch.chdir(tmp_path)
    for command in (
        ("qc", "--labels", "cohort.samples.tsv"),
        ("qc", "--keep", "link/cohort.keep.txt"),
        ("qc", "--kinship", "cohort.relatives.tsv"),
        ("fit", "-k", 2, "--labels", "ancestry.2.tsv"),
        ("project", "--model", "."),
    ):
        done = plain.run(command[0], fileset, *command[1:], "-o", tmp_path)
        assert done.exit_code == 4 and "is an input of this run" in done.output, command
    assert plain.contents(tmp_path) == before


def test_an_input_is_not_outdated_and_the_api_does_not_replace_it(small, fileset, tmp_path):
    popscale.save(popscale.fit(small, k=2, qc=True), tmp_path, prefix="a")
    ds = popscale.read(fileset, keep=tmp_path / "a.keep.txt", extract=tmp_path / "a.extract.txt")
    for result in (popscale.qc(ds, merge=False), popscale.fit(ds, k=[1, 2], qc=True)):
        with pytest.raises(ResourceError, match="is an input of this run"):
            popscale.save(result, tmp_path, prefix="a")
    popscale.save(popscale.fit(ds, k=2), tmp_path, prefix="a")
    assert outdated(tmp_path) >= {"a.samples.tsv"} and {"a.keep.txt", "a.extract.txt"} < names(tmp_path)


def test_an_export_replaces_neither_a_users_file_nor_another_result(painted, fits, tmp_path):
    (tmp_path / "chr1.msp.tsv").write_text("#Subpopulation order/codes: A=0\n#chm\n1\t5\t9\t0.00\t0.12\t3\t0\t0\n")
    with pytest.raises(ResourceError, match="not a popscale result"):
        popscale.export(painted, tmp_path, format="msp")
    (tmp_path / "chr1.msp.tsv").unlink()
    popscale.save(painted, tmp_path)
    popscale.export(tmp_path, tmp_path, format="fb")
    with pytest.raises(ResourceError, match="part of another result"):
        popscale.export(painted.assign(tract_ancestry=2 - painted.tract_ancestry), tmp_path, format="msp")


def test_an_export_outdates_those_of_the_result_that_it_replaces(painted, tmp_path):
    popscale.export(painted, tmp_path, format="fb")
    popscale.export(painted, tmp_path, format="msp")
    assert not outdated(tmp_path)
    popscale.export(painted.assign(tract_ancestry=2 - painted.tract_ancestry), tmp_path, format="msp")
    assert outdated(tmp_path) == {"chr1.fb.tsv"}


@pytest.mark.parametrize("has_ledger", [True, False])
def test_a_new_run_outdates_the_last_ones_files(painted, fits, tmp_path, has_ledger):
    popscale.save(painted, tmp_path, prefix="a")
    for layout in ("fb", "flare", "pong"):
        popscale.export(tmp_path, tmp_path, format=layout, genotypes=painted, prefix="a")
    exports = {"chr1.fb.tsv", "a.anc.vcf.gz", "a.global.anc.gz", "a.K3.run1.Q", "pong_filemap.txt"}
    (tmp_path / "chr2.fb.tsv").write_text("#reference_panel_population:\tA\nchromosome\n2\t5\t0.1\t0\t1.00000\n")
    if not has_ledger:
        (tmp_path / LEDGER).unlink()
    popscale.save(painted, tmp_path, prefix="a")
    assert outdated(tmp_path) - {"pong_ind2pop.txt"} == exports
    popscale.save(fits[2], tmp_path, prefix="a")
    current = {name for name in names(tmp_path) if not name.endswith(".outdated")}
    popscale.save(fits[2], tmp_path / "alone", prefix="a")
    assert current == names(tmp_path / "alone") | {"chr2.fb.tsv"}


@pytest.mark.parametrize("has_ledger", [True, False])
def test_other_k_and_the_lists_of_qc_outlast_a_run(small, fits, tmp_path, has_ledger):
    checked = popscale.qc(small)
    for result in (checked, fits[2], fits[3], checked):
        popscale.save(result, tmp_path, prefix="a")
        if not has_ledger:
            (tmp_path / LEDGER).unlink()
    assert not outdated(tmp_path)
    popscale.save(popscale.fit(small, k=2, estimate="ml"), tmp_path, prefix="a")
    assert outdated(tmp_path) == {"a.2.Q_se"}
    assert {"a.3.Q", "a.3.P", "ancestry.3.tsv", "a.keep.txt"} < names(tmp_path)


def test_admixtures_files_in_a_folder_with_no_ledger_are_not_ours(fits, tmp_path):
    popscale.save(fits[2], tmp_path, prefix="a")
    (tmp_path / LEDGER).unlink()
    np.savetxt(tmp_path / "a.2.Q", fits[2].sample_ancestry[:, ::-1], fmt="%.6f")
    with pytest.raises(ResourceError, match=r"a\.2\.C is not"):
        popscale.save(fits[2], tmp_path, prefix="a")


@pytest.fixture
def dead_process():
    with subprocess.Popen([sys.executable, "-S", "-c", ""]) as process:
        return process.pid


def test_a_kill_at_any_moment_leaves_the_old_result_or_the_new(fits, tmp_path, monkeypatch, dead_process):
    folder, kills, move = tmp_path / "out", [], staging._move
    popscale.save(fits[2], folder)
    popscale.export(folder, folder, format="pong")
    old = plain.contents(folder)

    def copying(source, target):
        """A copy of the folder is what a kill would leave."""
        move(source, target)
        if source.is_relative_to(watched):
            kills.append(shutil.copytree(watched, tmp_path / f"kill{len(kills)}", copy_function=os.link))

    def dying(watch, action):
        nonlocal watched
        watched = watch
        with monkeypatch.context() as patch:
            patch.setattr(staging, "_move", copying)
            patch.setattr(lock, "_has_rival", lambda claim: False)
            patch.setattr(staging, "is_orphan", lambda name: False)
            patch.setattr(lock, "os", type("Dead", (), {"getpid": lambda: dead_process}))
            action()

    watched = None
    dying(folder, lambda: popscale.save(fits[2].assign(sample_ancestry=1 - fits[2].sample_ancestry), folder))
    new, last = plain.contents(folder), kills[-1]
    dying(last, lambda: staging.settle(UPath(last)))
    assert len(kills) > 40
    for killed in kills:
        visible = {path: data for path, data in plain.contents(killed).items() if not path.parts[0].startswith(".")}
        assert visible.items() <= old.items() or visible.items() <= new.items()
        with staging.settled(UPath(killed)):
            pass
        assert plain.contents(killed) == old


def test_a_reader_and_a_rerun_go_on_after_a_kill(fits, tmp_path, monkeypatch):
    popscale.save(fits[2], tmp_path)
    script = """
import os, sys, upath
from popscale.io import staging
move = staging._move
staging._move = lambda source, target: (move(source, target), target.name == "result.zarr" and os.kill(os.getpid(), 9))
with staging.staged(upath.UPath(sys.argv[1]), lambda new: {}) as new:
    (new / "result.zarr").mkdir()
"""
    assert subprocess.run([sys.executable, "-c", script, tmp_path], cwd=plain.REPOSITORY).returncode == -9
    assert not (tmp_path / "result.zarr").exists()
    monkeypatch.setattr(lock.time, "sleep", lambda seconds: pytest.fail("waited for a dead run"))
    np.testing.assert_array_equal(popscale.open_result(tmp_path).sample_ancestry, fits[2].sample_ancestry)
    popscale.save(fits[3], tmp_path)
    assert not list(tmp_path.glob(".popscale*"))


def test_a_run_on_another_machine_holds_the_lock_until_its_lease_ends(tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "popscale")
    monkeypatch.setattr(lock, "_LEASE", timedelta(seconds=0.5))
    (tmp_path / f".popscale-lock-{'0' * 12}-1-{'0' * 32}").write_text("")
    with lock.locked(UPath(tmp_path)):
        assert len(names(tmp_path)) == 1
    assert "Waiting for another run" in caplog.text and not names(tmp_path)


@pytest.mark.parametrize(
    "lost", ["sample_ancestry/0.0", "k/2/variant_ancestry_frequency/0.0", "k/2", "variant_id", "log_likelihood/0"]
)
def test_a_result_that_has_lost_a_part_is_refused_and_can_be_run_again(small, fits, tmp_path, lost):
    popscale.save(fits[2], tmp_path)
    staging.remove(UPath(tmp_path) / "result.zarr" / lost)
    for use in (
        lambda: popscale.export(tmp_path, tmp_path / "pong", format="pong"),
        lambda: popscale.project(small, model=tmp_path),
        lambda: popscale.write_report(tmp_path),
    ):
        with pytest.raises(InputError, match="Copy the store again"):
            use()
    popscale.save(fits[2], tmp_path)
    assert "sample_ancestry" in popscale.open_result(tmp_path)


@pytest.mark.parametrize("zarr_format", [2, 3])
@pytest.mark.parametrize("writes_every_chunk", [True, False])
def test_another_programs_store_is_refused_where_it_shows_a_loss(small, tmp_path, zarr_format, writes_every_chunk):
    ds = small[["call_genotype", "sample_id", "contig_id", "variant_contig", "variant_position"]].copy(deep=True)
    ds.call_genotype[:100] = 0
    with zarr.config.set({"array.write_empty_chunks": writes_every_chunk}):
        ds.assign_attrs(source="popscale-0.1.0").to_zarr(
            tmp_path,
            mode="w",
            zarr_format=zarr_format,
            consolidated=False,
            encoding={"call_genotype": {"chunks": (100, 40, 2)}, "sample_id": {"chunks": (20,)}},
        )
    np.testing.assert_array_equal(popscale.read(tmp_path).call_genotype, ds.call_genotype)
    chunks = {2: ("call_genotype/1.0.0", "sample_id/1"), 3: ("call_genotype/c/1/0/0", "sample_id/c/1")}[zarr_format]
    (tmp_path / chunks[not writes_every_chunk]).unlink()
    with pytest.raises(InputError, match="chunks, and lacks"):
        popscale.read(tmp_path)
