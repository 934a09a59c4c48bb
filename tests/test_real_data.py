import re
from itertools import combinations

import numpy as np
import pandas as pd
import plain
import pytest

import popscale


@pytest.fixture(scope="module")
def hapmap(data):
    return popscale.read(data / "admixture-hapmap3/hapmap3.bed", labels=data / "admixture-hapmap3/labels.tsv")


@pytest.fixture(scope="module")
def written(hapmap, tmp_path_factory):
    folder = tmp_path_factory.mktemp("hapmap")
    popscale.save(plain.fit_ml(hapmap, k="2-5", autosomes="all"), folder)
    return folder


@pytest.mark.parametrize("k", [2, 3, 4, 5])
def test_the_likelihood_is_admixtures_or_better(data, hapmap, written, k):
    log = (data / f"admixture-hapmap3/admixture-1.3.0/log{k}.out").read_text()
    q, p = (np.loadtxt(written / f"hapmap3.{k}.{extension}") for extension in "QP")
    theirs = float(re.search(r"^Loglikelihood: (\S+)", log, re.MULTILINE)[1])
    assert plain.log_likelihood(hapmap.call_genotype.values, q, 1 - p) > theirs - 1


def test_q_and_p_are_admixtures_at_k_3(data, hapmap, written):
    theirs = data / "admixture-hapmap3/admixture-1.3.0"
    for extension, tolerance in (("Q", 0.005), ("P", 0.01)):
        q, expected = (np.loadtxt(folder / f"hapmap3.3.{extension}") for folder in (written, theirs))
        assert np.abs(plain.aligned(q, expected) - expected).max() < tolerance
    pairs = combinations(np.loadtxt(theirs / "hapmap3.3.P").T, 2)
    hudson = [((a - b) ** 2).sum() / (a * (1 - b) + b * (1 - a)).sum() for a, b in pairs]
    fst = plain.fit_ml(hapmap, k=3, autosomes="all").ancestry_fst.values
    np.testing.assert_allclose(np.sort(fst[np.triu_indices(3, 1)]), np.sort(hudson), atol=1e-3)


def admixtures_error(data, k):
    log = (data / f"admixture-hapmap3/admixture-1.3.0/log{k}.out").read_text()
    return pytest.approx(float(re.search(r"CV error.*: (\S+)", log)[1]), abs=0.002)


def test_cross_validation_chooses_3_with_admixtures_errors_where_the_optima_agree(data, hapmap):
    tree = plain.fit_ml(hapmap, k="1-5", cv=True, autosomes="all")
    assert tree.attrs["recommended_k"] == 3
    for k in (1, 2, 3):
        assert float(tree[f"k/{k}"].cv_error) == admixtures_error(data, k)


@pytest.mark.parametrize("k", [4, 5])
def test_from_admixtures_lower_optima_the_errors_are_its_too(data, hapmap, monkeypatch, k):
    q, p = (np.loadtxt(data / f"admixture-hapmap3/admixture-1.3.0/hapmap3.{k}.{end}", np.float32) for end in "QP")
    monkeypatch.setattr("popscale.admixture.start.Starts.point", lambda self, run: (q, 1 - p))
    assert float(plain.fit_ml(hapmap, k=k, cv=True, runs=1, autosomes="all").cv_error) == admixtures_error(data, k)


def test_snps_and_cnvs_together_separate_the_populations(data, hapmap):
    folder = data / "admixture-hapmap3"
    ds = popscale.read(
        folder / "hapmap3", cnv=data / "hapmap3-cnv/hm3_cnv_submission.txt", labels=folder / "labels.tsv"
    )
    result = popscale.fit(ds, k=3)
    assert result.attrs["left_out_contigs"] == {"23": 722, "26": 1}
    assert result.cnv_used.sum() == 856
    means = result.sample_ancestry.groupby(result.sample_label).mean().to_pandas()
    assert means.idxmax(axis=1)[["CEU", "MEX", "YRI"]].nunique() == 3
    assert means.loc["ASW", means.loc["YRI"].idxmax()] == pytest.approx(0.78, abs=0.04)


def test_a_vcf_for_each_chromosome(data):
    panel = data / "labels/integrated_call_samples_v3.20130502.ALL.panel"
    result = popscale.fit(popscale.read(data / "kg3-genomewide-sparse/*.vcf.gz", labels=panel), k=3)
    assert result.sizes["variants"] == 25_709
    assert list(result.attrs["left_out_contigs"]) == ["X"]
    means = result.sample_ancestry.groupby(result.sample_label).mean().to_pandas().loc[["CEU", "CHB", "YRI"]]
    assert means.idxmax(axis=1).nunique() == 3
    assert means.max(axis=1).min() > 0.9


def test_rad_data_with_no_contigs_and_many_missing_calls(data):
    folder = data / "nonhuman/admixpipe"
    result = popscale.fit(popscale.read(folder / "dx2003.filt2.bed", labels=folder / "popmap.txt"), k=3)
    assert result.variant_used.all() and not (result.sample_projected | result.sample_homozygous).any()
    main = pd.Series(result.sample_ancestry.values.argmax(axis=1)).groupby(result.sample_label.values).median()
    assert main[["Cdis", "Clat", "Xtex"]].nunique() == 3


@pytest.mark.parametrize("name", ["igsr_samples.tsv", "integrated_call_samples_v3.20130502.ALL.panel"])
def test_published_label_files(data, name):
    ds = popscale.read(data / "kg3-chr22-seq-1mb/query_asw_chr22.vcf.gz", labels=data / "labels" / name)
    assert set(ds.sample_label.values) == {"ASW"}


@pytest.fixture(scope="module")
def eleven(data):
    return popscale.read(data / "hapmap3-957/data.bed", labels=data / "hapmap3-957/labels.tsv")


def by_label(result):
    return result.sample_ancestry.groupby(result.sample_label).mean().to_pandas()


@pytest.mark.parametrize(("k", "qc"), [(3, False), (5, True), (7, False)])
def test_unadmixed_populations_have_one_ancestry(eleven, k, qc):
    means = by_label(popscale.fit(eleven, k=k, qc=qc))
    east_asian = means.loc[["CHB", "JPT"]].idxmax(axis=1).unique()
    assert means.loc[["CEU", "YRI"]].max(axis=1).min() > 0.97
    assert means.loc[["CHB", "JPT"], east_asian].sum(axis=1).min() > 0.97
    assert 0.15 < means.loc["ASW", means.loc["CEU"].idxmax()] < 0.23


def test_held_out_people_are_projected_onto_their_own_ancestry(eleven):
    populations = ["CEU", "CHB", "YRI"]
    fitted = np.sort(np.concatenate([np.flatnonzero(eleven.sample_label == each)[:25] for each in populations]))
    result = popscale.project(eleven.drop_isel(samples=fitted), model=popscale.fit(eleven.isel(samples=fitted), k=3))
    assert by_label(result).loc[populations].max(axis=1).min() > 0.96
    assert "GIH" in result.attrs["warnings"][0]


def test_rice_keeps_its_subpopulations(data):
    rice = popscale.read(data / "nonhuman/rice/UNL.bed")
    result, maximum = popscale.fit(rice, k=5), plain.fit_ml(rice, k=5).sample_ancestry.values
    assert result.sample_homozygous.mean() > 0.99
    assert np.abs(plain.aligned(result.sample_ancestry.values, maximum) - maximum).mean() < 0.01
