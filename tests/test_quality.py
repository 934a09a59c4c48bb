import numpy as np
import pandas as pd
import plain
import pytest
import sgkit
import xarray as xr
from plain import succeeds

import popscale
from popscale import InputError, variables

NO_FILTERS = {
    "max_sample_missing": 1,
    "max_missing": 1,
    "min_maf": 0,
    "hwe": 0,
    "max_r2": 1,
    "relatives": False,
    "pca": False,
}


def outcomes(result, kind="variant"):
    return result.qc_step_id.values[result[f"{kind}_qc_step"].values]


@pytest.fixture(scope="module")
def linked(founders, tmp_path_factory):
    """A fileset with LD and uneven missingness."""
    rng = np.random.default_rng(0)
    lost = rng.random((4000, 102)) < rng.beta(1, 25, (4000, 1)) + rng.beta(1, 40, 102)
    ds = founders.assign(
        call_genotype=founders.call_genotype.where(~lost[..., None], -1),
        variant_id=("variants", np.arange(4000).astype(str).astype(object)),
    )
    popscale.write(ds, path := tmp_path_factory.mktemp("linked") / "in.bed")
    return path


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({"max_sample_missing": 0.08, "max_missing": 0.05}, "--mind 0.08 --geno 0.05"),
        ({"min_maf": 0.1}, "--maf 0.1"),
        ({"hwe": 0.01, "hwe_test": "pooled"}, "--hwe 0.01"),
        ({"min_spacing": 20_000}, "--bp-space 20000"),
    ],
)
def test_filters_agree_with_plink(linked, plink2, tmp_path, ours, theirs):
    plink2(
        "--bfile",
        linked.with_suffix(""),
        *theirs.split(),
        "--make-just-bim",
        "--make-just-fam",
        "--out",
        tmp_path / "out",
    )
    result = popscale.qc(popscale.read(linked), **NO_FILTERS | ours)
    for extension, kind in (("bim", "variant"), ("fam", "sample")):
        kept = pd.read_csv(tmp_path / f"out.{extension}", sep="\t", header=None, dtype=str)[1].tolist()
        assert result[f"{kind}_id"].values[result[f"{kind}_qc_step"] == 0].tolist() == kept
    assert result.variant_qc_step.any()


def test_pruning_leaves_no_linked_pair_and_about_what_plink_does(linked, plink2, tmp_path):
    plink2("--bfile", linked.with_suffix(""), "--maf", 0.05, "--indep-pairwise", 50, 1, 0.2, "--out", tmp_path / "out")
    theirs = set((tmp_path / "out.prune.in").read_text().split())
    result = popscale.qc(popscale.read(linked), **NO_FILTERS | {"min_maf": 0.05, "max_r2": 0.2, "ld_window": "50"})
    ours = set(result.variant_id.values[result.variant_qc_step == 0])
    assert len(ours & theirs) > 0.97 * len(ours | theirs)
    common = result.isel(variants=outcomes(result) != "frequency")
    kept = np.flatnonzero(common.variant_qc_step == 0)
    r2 = (
        pd.DataFrame(
            common.call_genotype.where(common.call_genotype >= 0).sum("ploidy", skipna=False).values[kept].T
        ).corr()
        ** 2
    )
    assert r2.to_numpy()[(kept[:, None] > kept) & (kept[:, None] - kept < 50)].max() <= 0.2 + 1e-6


def test_frequencies_and_call_rates_agree_with_sgkit(linked):
    ds = popscale.read(linked)
    stats = sgkit.variant_stats(ds)
    result = popscale.qc(ds, **NO_FILTERS | {"min_maf": 0.11, "max_missing": 0.06})
    np.testing.assert_array_equal(
        result.variant_qc_step == 0,
        (stats.variant_allele_frequency.min("alleles") >= 0.11 - 1e-9) & (stats.variant_call_rate >= 0.94),
    )


def test_the_default_test_spares_informative_snps_and_drops_paralogues():
    rng, home = np.random.default_rng(0), np.arange(200) % 2
    calls = (rng.random((50, 200, 2)) < np.where(home, 0.95, 0.05)[:, None]).astype(np.int8)
    calls[0] = (0, 1)
    assert outcomes(popscale.qc(plain.dataset(calls))).tolist() == ["Hardy-Weinberg"] + ["kept"] * 49
    calls[-1] = rng.integers(2, size=(200, 2))
    assert outcomes(popscale.qc(plain.dataset(calls), hwe_test="pooled")).tolist() == ["Hardy-Weinberg"] * 49 + ["kept"]


def test_cnvs_take_out_their_snps_and_are_pruned_against_the_rest():
    rng = np.random.default_rng(0)
    calls = rng.integers(2, size=(4, 300, 2), dtype=np.int8)
    present = rng.random((6, 300)) < 0.3
    present[1], present[2], present[3], present[5] = False, calls[1].any(axis=1), calls[1].any(axis=1), present[4]
    starts = np.array([900, 1900, 5000, 9_000_000, 20_000_000, 20_100_000])
    cnvs = variables.dataset(
        cnv_copy_number=(2 - present).astype(np.int8),
        cnv_contig=np.array(["chr1"] * 6, object),
        cnv_start=starts,
        cnv_end=starts + 200,
    )
    result = popscale.qc(plain.dataset(calls, variant_position=np.array([1000, 2000, 3000, 4000])).assign(cnvs))
    assert outcomes(result).tolist() == ["inside a CNV", "kept", "kept", "kept"]
    assert outcomes(result, "cnv").tolist() == ["kept", "invariant", "LD", "kept", "kept", "LD"]
    assert {"sample_snp_component", "sample_cnv_component", "sample_component"} <= set(result)


@pytest.fixture(scope="module")
def family():
    """Forty strangers of two close populations, and then five siblings."""
    ds = popscale.simulate_cohort(samples=42, variants=20_000, k=2, fst=0.01, admixed=0, missing=0, seed=3).compute()
    rng = np.random.default_rng(0)
    parents = ds.call_genotype.values[:, 40:]
    people = ds.isel(samples=[*range(40), *[40] * 5]).drop_vars("sample_label")
    people.call_genotype.values[:, 40:] = np.take_along_axis(
        parents, rng.integers(2, size=(200, 2, 5)).repeat(100, axis=0), axis=2
    ).swapaxes(1, 2)
    return people.assign(sample_id=("samples", np.array([f"s{number}" for number in range(45)], object)))


def test_the_maximum_likelihood_says_when_an_ancestry_is_a_family(family, caplog):
    result = plain.fit_ml(family, k=2)
    assert result.ancestry_is_family.sum() == 1 and not result.sample_projected.any()
    assert "close relatives (s41, s42" in caplog.text
    assert not plain.fit_ml(family.isel(samples=slice(40)), k=2).ancestry_is_family.any()


def test_relatives_are_projected_and_move_nobody(family, tmp_path):
    result = popscale.fit(family, k=2, qc=True)
    alone = popscale.fit(family.isel(samples=slice(41)), k=2, qc=True)
    assert (outcomes(result, "sample") == "relative").sum() == 4 and result.sizes["pairs"] == 10
    assert np.isfinite(result.sample_ancestry).all()
    strangers = alone.sample_ancestry.values[:40]
    np.testing.assert_allclose(plain.aligned(result.sample_ancestry.values[:40], strangers), strangers, atol=0.02)
    sampled = popscale.posterior(family.isel(variants=slice(6000)), k=2, qc=True, chains=1, burn_in=4, draws=8, thin=1)
    assert np.isfinite(sampled.sample_ancestry_upper).all()


def test_kinship_agrees_with_plink_and_its_table_can_stand_in(family, plink2, tmp_path):
    popscale.write(family, tmp_path / "in.bed")
    plink2("--bfile", tmp_path / "in", "--make-king-table", "--out", tmp_path / "in")
    ours, theirs = (popscale.qc(family, pca=False, kinship=table) for table in (None, tmp_path / "in.kin0"))
    np.testing.assert_allclose(np.sort(ours.pair_kinship), np.sort(theirs.pair_kinship), atol=0.01)
    xr.testing.assert_equal(ours.sample_qc_step, theirs.sample_qc_step)


def test_most_of_a_group_is_never_removed_silently(cohort):
    calls = cohort.call_genotype.values.copy()
    calls[
        ::2,
        cohort.sample_label
        == cohort.sample_label[cohort.sample_label != "admixed"].to_series().value_counts().idxmin(),
    ] = -1
    with pytest.raises(InputError, match=r"would remove most of pop\d.*--max-sample-missing 0.5"):
        popscale.qc(cohort.assign(call_genotype=(cohort.call_genotype.dims, calls)), max_sample_missing=0.1)


def test_the_lists_of_a_run_select_what_it_kept(linked, tmp_path):
    succeeds("qc", linked, "--max-sample-missing", 0.08, "-o", tmp_path)
    kept = popscale.read(linked, keep=tmp_path / "in.keep.txt", extract=tmp_path / "in.extract.txt")
    result = popscale.open_result(tmp_path)
    assert (kept.sizes["samples"], kept.sizes["variants"]) == tuple(result.qc_count.values[:2, 0])
    assert kept.sizes["samples"] < 102 and "Quality control" in (tmp_path / "report.html").read_text()


def test_rad_data_keep_all_four_groups(data):
    folder = data / "nonhuman/admixpipe"
    result = popscale.qc(popscale.read(folder / "dx2003.filt2.bed", labels=folder / "popmap.txt"))
    assert (result.sample_qc_step == 0).groupby(result.sample_label).sum().min() >= 7
    assert (result.variant_qc_step == 0).sum() > 5000
