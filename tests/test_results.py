import base64
import json
import re
from concurrent.futures import ThreadPoolExecutor
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import plain
import pytest
import xarray as xr

import popscale
from popscale import OptionError, ResourceError
from popscale.io import staging
from popscale.report.bars import MOST_BARS, bar_plot
from popscale.report.colours import ancestry_colours


@pytest.fixture(scope="module")
def result(cohort):
    """With an empty sample, an empty SNP, and a contig that is left out."""
    ds = cohort.copy(deep=True)
    ds.call_genotype[:, 0] = ds.cnv_copy_number[:, 0] = ds.call_genotype[0] = -1
    ds.contig_id[-1] = "X"
    return popscale.fit(ds, k=[2, 3])


def test_the_files_agree_with_the_result(result, cohort, tmp_path):
    import sgkit

    popscale.save(result, tmp_path, prefix="run")
    used, fit = result["k/3"].variant_used.values, result["k/3"]
    q, p, c = (np.loadtxt(tmp_path / f"run.3.{extension}") for extension in "QPC")
    np.testing.assert_allclose(q, fit.sample_ancestry.fillna(1 / 3), atol=1e-6)
    np.testing.assert_allclose(p, 1 - fit.variant_ancestry_frequency[used].fillna(0.5), atol=1e-6)
    np.testing.assert_allclose(c, fit.cnv_ancestry_frequency, atol=1e-6)

    variants = pd.read_table(tmp_path / "variants.tsv")
    assert variants.id.tolist() == cohort.variant_id.values[used].tolist()
    assert set(zip(variants.ref, variants.alt, strict=True)) == {("A", "G")}
    table = pd.read_table(tmp_path / "ancestry.3.tsv", index_col="sample_id")
    np.testing.assert_allclose(table[["A1", "A2", "A3"]], fit.sample_ancestry, atol=1e-6)

    root = sgkit.load_dataset(tmp_path / "result.zarr")
    assert root.attrs["popscale_result_format"] == 1
    assert "call_genotype" not in root
    np.testing.assert_array_equal(root.sample_ancestry, fit.sample_ancestry)
    smaller = xr.open_zarr(tmp_path / "result.zarr", group="k/2")
    np.testing.assert_array_equal(smaller.sample_ancestry, result["k/2"].sample_ancestry)
    np.testing.assert_array_equal(smaller.sample_id, cohort.sample_id)

    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["samples_without_estimate"] == ["sample1"]
    assert summary["left_out_contigs"] == {"X": (~used).sum()}
    assert [each["log_likelihood"] for each in summary["fits"]] == [result[f"k/{k}"].log_likelihood for k in (2, 3)]


@pytest.mark.parametrize("dropped", ["cnvs", "variants"])
def test_an_unmerged_result_of_one_kind_of_locus_is_saved(cohort, tmp_path, dropped):
    popscale.save(popscale.fit(cohort.drop_dims(dropped), k=1, merge=False), tmp_path, prefix="a")
    assert {path.suffix for path in tmp_path.glob("a.1.*")} == {".Q", ".Q_se", ".P" if dropped == "cnvs" else ".C"}


@pytest.fixture
def earlier(result, tmp_path):
    popscale.save(result, tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    return plain.contents(tmp_path)


def test_a_new_result_replaces_only_its_own_files(cohort, tmp_path, earlier):
    popscale.save(popscale.fit(cohort, k=4), tmp_path)
    assert {path.parts[0] for path in earlier} < {path.name for path in tmp_path.iterdir()}
    assert [path.name for path in (tmp_path / "result.zarr" / "k").glob("[0-9]")] == ["4"]
    assert not list(tmp_path.glob(".popscale*"))


@pytest.mark.parametrize("failing_move", [0, 1, 4, 9])
def test_a_failure_while_moving_files_in_restores_the_earlier_result(
    cohort, tmp_path, earlier, monkeypatch, failing_move
):
    moves, move = iter(range(100)), staging._move

    def unreliable(source, target):
        if next(moves) == failing_move:
            raise OSError("disk full")
        move(source, target)

    monkeypatch.setattr(staging, "_move", unreliable)
    with pytest.raises(OSError, match="disk full"):
        popscale.save(popscale.fit(cohort, k=3), tmp_path)
    assert plain.contents(tmp_path) == earlier


def test_two_writers_leave_one_whole_result(cohort, tmp_path):
    results = [popscale.fit(cohort, k=k) for k in (2, 3)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda result: popscale.save(result, tmp_path), results * 2))
    (fit,) = json.loads((tmp_path / "summary.json").read_text())["fits"]
    np.testing.assert_array_equal(
        xr.open_zarr(tmp_path / "result.zarr").sample_ancestry, results[fit["k"] - 2].sample_ancestry
    )


def test_a_store_that_is_not_ours_and_a_path_as_prefix_are_refused(result, cohort, tmp_path):
    with pytest.raises(OptionError, match="not a file name"):
        popscale.save(result, tmp_path, prefix="../a")
    popscale.write(cohort, tmp_path / "result.zarr")
    with pytest.raises(ResourceError, match="not a popscale result"):
        popscale.save(result, tmp_path)


def test_one_k_of_a_range_and_a_stored_result_can_be_saved(cohort, tmp_path, caplog):
    popscale.save(popscale.fit(cohort, k=[2, 3], seed=np.int64(1), autosomes=22)["k/2"], tmp_path / "a")
    popscale.save(xr.open_zarr(tmp_path / "a/result.zarr"), tmp_path / "b")
    assert (tmp_path / "b/simulated.2.P").read_text() == (tmp_path / "a/simulated.2.P").read_text()
    popscale.save(popscale.fit(cohort.isel(variants=slice(99)), k=1), tmp_path / "b")
    assert "no longer lists the rows of simulated.2.P" in caplog.text


def test_markup_in_ids_and_labels_stays_text(cohort, tmp_path):
    ds, markup = cohort.copy(deep=True), "<script>$\\x$</script>"
    ds.sample_label[:100] = ds.sample_id[0] = markup
    ds.call_genotype[:, 0] = ds.cnv_copy_number[:, 0] = -1
    popscale.save(popscale.fit(ds, k=2), tmp_path, prefix="<b>")
    page = (tmp_path / "report.html").read_text()
    assert "&lt;script&gt;" in page
    assert markup not in page
    assert not re.search("<b>|https?:", page)
    bars = ElementTree.fromstring(base64.b64decode(re.search('base64,([^"]*)', page)[1]))
    assert markup in list(bars.itertext())


def test_a_large_cohort_shares_bars(cohort):
    result = popscale.fit(cohort, k=3)[["sample_ancestry", "sample_label", "ancestry_id"]]
    axes = bar_plot(result.isel(samples=np.arange(100_000) % 203)).axes[0]
    assert len(axes.collections[0].get_paths()[0].vertices) < 5 * MOST_BARS
    assert [label.get_text() for label in axes.get_xticklabels()] == ["admixed", "pop1", "pop2", "pop3"]


def test_colours_are_distinct_and_the_same_at_every_k():
    assert len(set(ancestry_colours(64))) == 64
    assert ancestry_colours(64)[:5] == ancestry_colours(5)
