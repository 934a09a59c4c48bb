import base64
import json
import os
import shutil

import numpy as np
import pytest
from plain import run, succeeds
from playwright.sync_api import sync_playwright

import popscale

MARKUP = "<img src=x onerror=\"document.title='run'\"></script>$x^$"


@pytest.fixture(scope="module")
def page(needs):
    needs(chromium := shutil.which("chromium"), "Chromium")
    flags = ["--disable-background-networking", "--disable-component-update", *["--no-sandbox"] * (os.geteuid() == 0)]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=flags).new_context(offline=True).new_page()


def found(page, path, wanted):
    page.goto(path.as_uri())
    page.fill("#search", wanted)
    page.wait_for_selector("#found td")
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert page.title() != "run"
    return page.locator("#found tr").first.locator("td").all_text_contents()


def test_markup_in_ids_and_labels_stays_text(cohort, page, tmp_path):
    ds = cohort.copy(deep=True)
    ds.sample_id.values[5], ds.sample_label.values[ds.sample_label == "pop1"] = MARKUP, MARKUP
    known = {
        name: label
        for name, label in zip(ds.sample_id.values, ds.sample_label.values, strict=True)
        if label != "admixed"
    }
    popscale.save(result := popscale.fit(ds, supervised=known, qc=True), tmp_path)
    name, label, shares = found(page, tmp_path / "report.html", "<img")
    assert (name, label) == (MARKUP, ds.sample_label.values[5])
    assert f"{100 * result.sample_ancestry.values[5].max():.0f}%" in shares


def test_the_local_report_shows_in_a_browser(painted, page, tmp_path):
    ids = np.array([MARKUP, *painted.sample_id.values[1:]], object)
    popscale.save(painted.assign(sample_id=("samples", ids)), tmp_path)
    assert found(page, tmp_path / "report.html", "admixed2")[0] == "admixed2"
    assert page.locator("img").count() == 3


def test_half_a_million_people_fit_in_ten_megabytes(cohort, page, tmp_path):
    rng, count = np.random.default_rng(0), 500_000
    result = (
        popscale.fit(cohort, k=8, runs=1, max_iterations=3, merge=False)
        .drop_vars("run_sample_ancestry")
        .isel(samples=np.arange(count) % 203)
    )
    ids = (1_000_000 + rng.permutation(5_000_000)[:count]).astype(str).astype(object)
    popscale.save(
        result.assign(
            sample_id=("samples", ids),
            sample_ancestry=(result.sample_ancestry.dims, rng.dirichlet(np.full(8, 0.3), count)),
        ),
        tmp_path,
    )
    assert (tmp_path / "report.html").stat().st_size < 10e6
    assert found(page, tmp_path / "report.html", ids[-1])[0] == ids[-1]


@pytest.mark.parametrize("samples", [203, 20_000], ids=["most are checked", "few are checked"])
def test_the_check_of_fit_shows_a_missing_ancestry(samples, tmp_path):
    cohort = popscale.simulate_cohort(samples=samples, variants=3000, cnvs=150, k=3, seed=1)
    popscale.save(popscale.fit(cohort, k="2-3"), tmp_path)
    too_few, enough = (
        fit["worst_residual"]["correlation"] for fit in json.loads((tmp_path / "summary.json").read_text())["fits"]
    )
    assert too_few > 0.02 and abs(enough) < 0.005


def test_separate_jobs_gather_into_one_aligned_report(fileset, tmp_path):
    for name, k, seed in (("a", 2, 0), ("b", 3, 1), ("c", 3, 2), ("d", 4, 0)):
        succeeds("fit", fileset, "-k", k, "--cv", 2, "--runs", 1, "--seed", seed, "-o", tmp_path / name)
    labels = fileset.with_suffix(".labels.tsv")
    succeeds(
        "report", *(tmp_path / name for name in "abcd"), "--labels", labels, "--figures", "svg", "-o", tmp_path / "all"
    )
    text = (tmp_path / "all/report.html").read_text()
    assert "recommends K = 3" in text and "2 of 2 runs reached it" in text
    assert b"admixed" in (tmp_path / "all/cohort.bars.4.svg").read_bytes()
    assert b"admixed" in base64.b64decode(text.split("base64,")[1].split('"')[0])
    assert "-o for the report" in run("report", tmp_path / "a", tmp_path / "b").output


def test_a_report_is_built_again_the_same_and_pong_gets_every_run(fileset, tmp_path):
    succeeds(
        "fit", fileset, "-k", "2-3", "--runs", 2, "--qc", "--labels", fileset.with_suffix(".labels.tsv"), "-o", tmp_path
    )
    first = (tmp_path / "report.html").read_text()
    succeeds("report", tmp_path)
    assert (tmp_path / "report.html").read_text().partition("<h2>Methods")[0] == first.partition("<h2>Methods")[0]
    succeeds("export", tmp_path, "-f", "pong", "-o", tmp_path / "pong")
    listed = [line.split("\t") for line in (tmp_path / "pong/pong_filemap.txt").read_text().splitlines()]
    assert [np.loadtxt(tmp_path / "pong" / name).shape for _, _, name in listed] == [
        (203, int(k)) for _, k, _ in listed
    ]
    assert len(listed) == 4 and len((tmp_path / "pong/pong_ind2pop.txt").read_text().splitlines()) == 203


@pytest.mark.parametrize(("extension", "start"), [("pdf", b"%PDF"), ("png", b"\x89PNG")])
def test_figures_save_for_a_paper(painted, tmp_path, extension, start):
    popscale.figures(painted)["painting"].savefig(path := tmp_path / f"figure.{extension}")
    assert path.read_bytes().startswith(start)
