"""Supervised fits, projection and selection."""

import numpy as np
import pytest
import xarray as xr
from plain import succeeds

import popscale
from popscale import InputError, OptionError


@pytest.fixture(scope="module")
def ds(cohort):
    """A tenth of the SNPs are A/T."""
    alleles = cohort.variant_allele.values.copy()
    alleles[::10] = "A", "T"
    return cohort.assign(variant_allele=(cohort.variant_allele.dims, alleles))


@pytest.fixture(scope="module")
def model(ds):
    return popscale.fit(ds, k=3)


def rewritten(ds, swapped, flipped):
    calls, alleles = ds.call_genotype.values.copy(), ds.variant_allele.values.copy()
    calls[swapped] = np.where(calls[swapped] < 0, -1, 1 - calls[swapped])
    alleles[swapped] = alleles[swapped, ::-1]
    alleles[flipped] = np.vectorize(dict(zip("ACGT", "TGCA", strict=True)).get)(alleles[flipped])
    return ds.assign(call_genotype=(ds.call_genotype.dims, calls), variant_allele=(ds.variant_allele.dims, alleles))


def test_a_maximums_own_samples_come_back_in_any_order_of_variants(ds):
    model = popscale.fit(ds, k=3, estimate="ml")
    for each in (ds, ds.isel(variants=np.random.default_rng(0).permutation(3000))):
        result = popscale.project(each, model=model)
        np.testing.assert_allclose(result.sample_ancestry, model.sample_ancestry, atol=0.001)
        assert result.variant_used.all() and result.cnv_used.all()


def test_swapped_and_flipped_alleles_are_undone_and_ambiguous_ones_dropped(ds, model, caplog):
    caplog.set_level("INFO")
    result = popscale.project(rewritten(ds, slice(None, None, 3), slice(None, None, 4)), model=model)
    assert "300 A/T or C/G" in caplog.text
    expected = popscale.project(ds.isel(variants=np.arange(3000) % 10 > 0), model=model)
    np.testing.assert_allclose(result.sample_ancestry, expected.sample_ancestry, atol=0.001)


def test_standard_errors_match_the_scatter_about_the_truth():
    ds = popscale.simulate_cohort(samples=600, variants=5000, k=3, admixed=1)
    known = ds.assign(
        variant_ancestry_frequency=(("variants", "ancestries"), ds.true_variant_ancestry_frequency.values),
        ancestry_id=("ancestries", np.array(list("abc"), object)),
    )
    result, truth = popscale.project(ds, model=known), ds.true_sample_ancestry.values
    scores = ((result.sample_ancestry.values - truth) / result.sample_ancestry_sd.values)[truth.min(axis=1) > 0.1]
    assert 0.85 < scores.std() < 1.15


def test_another_genome_build_is_refused_by_name(ds, model):
    with pytest.raises(InputError, match="different genome builds: snp1 is at"):
        popscale.project(ds.assign(variant_position=ds.variant_position + 137), model=model)


def test_the_command_takes_a_folder_or_a_p_file(fileset, tmp_path):
    succeeds("fit", fileset, "-k", "2-3", "--estimate", "ml", "-o", tmp_path / "fit")
    succeeds("project", fileset, "--model", tmp_path / "fit", "-k", 2, "-o", tmp_path / "new")
    succeeds(
        "project",
        fileset,
        "--model",
        tmp_path / "fit/cohort.3.P",
        "--bim",
        fileset.with_suffix(".bim"),
        "-o",
        tmp_path / "new",
    )
    for k in (2, 3):
        np.testing.assert_allclose(
            *(np.loadtxt(tmp_path / each / f"cohort.{k}.Q") for each in ("fit", "new")), atol=0.001
        )
    assert np.loadtxt(tmp_path / "new/cohort.3.Q_se").min() > 0


def test_admixtures_own_p_file_gives_its_q(data):
    folder = data / "admixture-hapmap3"
    result = popscale.project(
        popscale.read(folder / "hapmap3.bed"), model=next(folder.rglob("hapmap3.3.P")), bim=folder / "hapmap3.bim"
    )
    np.testing.assert_allclose(result.sample_ancestry, np.loadtxt(next(folder.rglob("hapmap3.3.Q"))), atol=0.002)


def test_a_supervised_fit_names_and_pins_its_ancestries(cohort, tmp_path):
    labels = np.where(cohort.sample_label == "admixed", "-", cohort.sample_label)
    (tmp_path / "known.pop").write_text("\n".join(labels) + "\n")
    result = popscale.fit(cohort, supervised=tmp_path / "known.pop")
    assert result.ancestry_id.values.tolist() == ["pop1", "pop2", "pop3"]
    np.testing.assert_allclose(
        result.sample_ancestry[labels != "-"], cohort.true_sample_ancestry[labels != "-"], atol=1e-4
    )
    assert np.sqrt(((result.sample_ancestry.values - cohort.true_sample_ancestry.values) ** 2).mean()) < 0.03
    two = {
        name: label for name, label in zip(cohort.sample_id.values, labels, strict=True) if label in ("pop2", "pop3")
    }
    more = popscale.fit(cohort, supervised=two, k=3)
    assert more.ancestry_id.values.tolist() == ["pop2", "pop3", "A3"]
    assert (
        np.sqrt(((more.sample_ancestry.values[:, [2, 0, 1]] - cohort.true_sample_ancestry.values) ** 2).mean()) < 0.06
    )
    with pytest.raises(OptionError, match="names 3 ancestries"):
        popscale.fit(cohort, supervised=tmp_path / "known.pop", k=2)


def test_selection_by_list_file_and_region(fileset, tmp_path):
    (tmp_path / "keep").write_text("#FID IID\r\nfam sample3\r\n\r\nfam sample1\r\nfam nobody\r\n")
    (tmp_path / "exclude").write_text("snp2\n1:15000:A:G\n")
    cnv = fileset.with_suffix(".cnv.tsv")
    ds = popscale.read(
        fileset,
        cnv=cnv,
        keep=tmp_path / "keep",
        exclude=tmp_path / "exclude",
        region=["chr1:1-25,000,2:5000", "22:670000-"],
    )
    assert ds.sample_id.values.tolist() == ["sample1", "sample3"]
    assert ds.variant_position.values.tolist() == [5000, 20000, 25000, 5000, 670000, 675000, 680000]
    assert ds.cnv_start.values.tolist() == [6000, 11000, 16000, 21000]
    xr.testing.assert_equal(ds.call_genotype[:2], popscale.read(fileset).call_genotype[[0, 3], [0, 2]])
    with pytest.raises(InputError, match="No name in the list is among the samples"):
        popscale.read(fileset, keep=["nobody"])
    with pytest.raises(OptionError, match=r"leaves no loci.*The contigs are 1, 2"):
        popscale.read(fileset, region="chr99")


def test_sites_that_show_one_allele_are_matched_like_the_rest(ds, model):
    one = rewritten(ds.isel(samples=[0]).drop_dims("cnvs"), slice(0), slice(None, None, 4))
    calls, alleles = one.call_genotype.values[:, 0], one.variant_allele.values.copy()
    for allele in (0, 1):
        alleles[(calls != allele).all(axis=1), allele] = "0"
    seen = popscale.project(one.assign(variant_allele=(one.variant_allele.dims, alleles)), model=model)
    np.testing.assert_allclose(seen.sample_ancestry, popscale.project(one, model=model).sample_ancestry, atol=0.001)


def test_lists_that_match_nothing_or_every_cnv(fileset, cohort, tmp_path, caplog):
    (path := tmp_path / "remove.txt").write_text("nobody\n")
    ds = popscale.read(fileset, cnv=fileset.with_suffix(".cnv.tsv"), remove=path, exclude=list(cohort.cnv_id.values))
    assert "cnvs" not in ds.dims and "not among the samples: 1 (nobody)" in caplog.text
