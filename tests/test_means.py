"""The default estimate, and projection under it."""

import json

import numpy as np
import plain
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import popscale
from popscale import OptionError
from popscale.admixture.ancestries import hudson_fst
from popscale.admixture.bayes import means


@pytest.fixture(scope="module")
def people():
    return popscale.simulate_cohort(samples=900, variants=5000, k=3, seed=4).compute()


@pytest.fixture(scope="module")
def model(people):
    return popscale.fit(people.isel(samples=slice(450)), k=3)


def pseudo_haploid(ds, samples):
    calls = ds.call_genotype.values.copy()
    calls[:, samples, 1] = calls[:, samples, 0]
    return ds.assign(call_genotype=(ds.call_genotype.dims, calls))


def test_it_is_nearer_the_truth_with_the_same_criteria(people, model):
    maximum = plain.fit_ml(people.isel(samples=slice(450)), k=3)
    assert plain.error(model) < 0.7 * plain.error(maximum)
    assert 0.9 < plain.coverage(model) < 0.98
    assert model.sample_ancestry.max("ancestries")[model.sample_label != "admixed"].mean() > 0.99
    assert (model.log_likelihood, model.bic) == (maximum.log_likelihood, maximum.bic)
    assert (model.attrs["settings"]["estimate"], maximum.attrs["settings"]["estimate"]) == ("mean", "ml")
    assert "sample_ancestry_sd" not in maximum and not model.attrs["warnings"]
    gaps = plain.against_truth(model, "variant_ancestry_frequency") - model.true_variant_ancestry_frequency.values
    assert 0.92 < (np.abs(gaps) < 1.96 * plain.against_truth(model, "variant_ancestry_frequency_sd")).mean() < 0.98


def test_a_large_cohorts_one_round_on_some_people_does_as_well(people, monkeypatch):
    expected = plain.error(popscale.fit(people, k=3))
    monkeypatch.setattr(means, "_MANY_GENOTYPES", 0)
    monkeypatch.setattr(means, "_LEARNED_FROM", 300)
    assert expected != plain.error(popscale.fit(people, k=3)) < 1.05 * expected


@pytest.mark.parametrize("shape", ["unsampled source", "nobody unadmixed", "cline"])
def test_real_admixture_survives(shape):
    rng = np.random.default_rng(0)
    second = {"unsampled source": np.append(np.zeros(300), rng.beta(12, 3, 300)), "cline": rng.random(600)}.get(shape)
    q = rng.dirichlet([2, 2, 2], 600) if second is None else np.column_stack([1 - second, second])
    ds = plain.drawn_from(q, 8000, 0)
    assert plain.error(popscale.fit(ds, k=q.shape[1])) < 1.1 * plain.error(plain.fit_ml(ds, k=q.shape[1]))


def test_a_group_with_five_percent_keeps_it():
    mixed = np.random.default_rng(0).dirichlet([1, 1, 1], 100)
    q = np.vstack([np.eye(3).repeat(100, axis=0), mixed, np.tile([0.95, 0.05, 0], (100, 1))])
    found = plain.against_truth(popscale.fit(plain.drawn_from(q, 20_000, 0, fst=0.04), k=3))
    assert 0.04 < found[-100:, 1].mean() < 0.06
    assert found[:100, 0].mean() > 0.99


def test_errors_allow_for_linkage(people):
    ds = people.isel(samples=slice(450), variants=np.arange(2000).repeat(3))
    ds = ds.assign(variant_position=("variants", ds.variant_position.values + np.arange(6000) % 3))
    result = popscale.fit(ds, k=3)
    assert result.linkage_inflation == pytest.approx(3, rel=0.15)
    assert 0.9 < plain.coverage(result) < 0.98


def test_fst_loses_most_of_its_small_sample_bias():
    ds = plain.drawn_from(np.eye(2).repeat(15, axis=0), 20_000, 1, fst=0.03)
    truth = hudson_fst(ds.true_variant_ancestry_frequency.values)[0, 1]
    left, of_maximum = (popscale.fit(ds, k=2, estimate=each).ancestry_fst[0, 1] - truth for each in ("mean", "ml"))
    assert abs(left) < 0.15 * of_maximum and of_maximum > truth / 2


def test_a_few_references_do_as_well_as_under_the_maximum():
    q = np.vstack([np.eye(3).repeat(3, axis=0), np.random.default_rng(0).dirichlet([1, 1, 1], 5)])
    ds, known = plain.drawn_from(q, 20_000, 0), {f"sample{at + 1}": "abc"[at // 3] for at in range(9)}
    result = popscale.fit(ds, supervised=known)
    assert plain.error(result) < plain.error(plain.fit_ml(ds, supervised=known))
    assert result.sample_ancestry_sd[:9].max() < 1e-4


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_samples_with_a_few_calls_get_wide_errors_and_spoil_nothing(cohort):
    ds = cohort.drop_dims("cnvs").copy(deep=True)
    ds.call_genotype[3:, :3] = -1
    result = popscale.fit(ds, k=3)
    assert result.sample_ancestry_sd[:3].min() > 0.2 > result.sample_ancestry_sd[3:].max()
    assert not result.attrs["warnings"]


def test_pseudo_haploid_calls_count_as_haploid_ones(people, caplog):
    caplog.set_level("INFO")
    doubled = pseudo_haploid(people.isel(samples=slice(300)), slice(None, None, 3))
    single = doubled.copy(deep=True)
    single.call_genotype[:, ::3, 1] = -2
    result = popscale.fit(doubled, k=3)
    assert result.sample_homozygous.values.tolist() == [True, False, False] * 100
    assert "100 (sample1, sample4," in caplog.text
    np.testing.assert_allclose(result.sample_ancestry, popscale.fit(single, k=3).sample_ancestry, atol=1e-3)
    assert not plain.fit_ml(doubled, k=3).sample_homozygous.any()


def test_a_species_of_little_diversity_is_not_inbred():
    rng = np.random.default_rng(0)
    poor = np.where(rng.random(4000) < 0.04, 0.5, rng.integers(2, size=4000))
    f = np.column_stack([poor, rng.random(4000)]).repeat(15, axis=1)
    ds = plain.dataset((rng.random((4000, 30, 2)) < f[..., None]).astype(np.int8))
    assert not popscale.fit(ds, k=2).sample_homozygous.any()
    assert popscale.fit(pseudo_haploid(ds, [20]), k=2).sample_homozygous.values.nonzero()[0].tolist() == [20]


@pytest.mark.filterwarnings("error::RuntimeWarning")
@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 12), st.integers(1, 6), st.sampled_from([1, 2]))
def test_any_small_cohort_gives_valid_means(seed, loci, samples, k, ploidy):
    rng = np.random.default_rng(seed)
    calls = rng.choice(np.int8([-1, 0, 1]), (loci, samples, ploidy), p=rng.dirichlet(np.full(3, 0.5)))
    calls[0, :, 0] = 0
    result = popscale.fit(plain.dataset(calls), k=min(k, samples), runs=1, max_iterations=30)
    np.testing.assert_allclose(result.sample_ancestry.sum("ancestries"), 1)
    assert result.sample_ancestry.min() > 0 and (result.sample_ancestry_sd <= 0.5).all()
    f = result.variant_ancestry_frequency.values[(calls >= 0).any(axis=(1, 2))]
    assert ((f > 0) & (f < 1)).all()


def test_the_unadmixed_are_projected_into_their_corners_alone_or_together(people, model):
    new = people.isel(samples=slice(450, None))
    result = popscale.project(new, model=model)
    assert result.sample_ancestry.max("ancestries")[result.sample_label != "admixed"].mean() > 0.98
    assert 0.9 < plain.coverage(result) < 0.98 and not result.attrs["warnings"]
    for one in (0, 7):
        alone = popscale.project(new.isel(samples=[one]), model=model)
        np.testing.assert_allclose(alone.sample_ancestry, result.sample_ancestry[[one]], atol=1e-4)


def test_pseudo_haploid_people_are_projected_with_honest_errors(people, model):
    result = popscale.project(pseudo_haploid(people.isel(samples=slice(450, None)), slice(None)), model=model)
    assert result.sample_homozygous.all() and not result.attrs["warnings"]
    assert 0.9 < plain.coverage(result) < 0.98


def test_people_from_elsewhere_are_not_forced_into_a_corner_and_are_named():
    mixed = np.tile([0.85, 0.15, 0], (30, 1))
    ds = plain.drawn_from(np.vstack([np.eye(3).repeat(30, axis=0), mixed]), 10_000, 2, fst=0.05)
    ds = ds.assign(sample_label=("samples", np.array(["a", "b", "elsewhere", "mixed"], object).repeat(30)))
    result = popscale.project(ds.isel(samples=slice(60, None)), model=popscale.fit(ds.isel(samples=slice(60)), k=2))
    assert result.sample_ancestry[30:].min("ancestries").mean() == pytest.approx(0.15, abs=0.02)
    (warning,) = result.attrs["warnings"]
    assert "does not suit 30 of the samples (30 elsewhere)" in warning


def test_a_stored_model_projects_as_it_did_in_memory(people, model, tmp_path):
    popscale.save(model, tmp_path)
    new = people.isel(samples=slice(450, 470))
    stored, expected = (popscale.project(new, model=each).sample_ancestry for each in (tmp_path, model))
    xr.testing.assert_allclose(stored, expected)


def test_doubts_reach_the_terminal_the_summary_and_the_report(cohort, tmp_path, caplog):
    popscale.save(popscale.fit(cohort.drop_vars("sample_label"), k=[1, 3, 4], runs=1), tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    poor, vague = summary["warnings"]
    assert poor.startswith("K=1 fits poorly") and vague.startswith("K=4: the calls say little")
    assert [fit["residual_structure"] > 0.02 for fit in summary["fits"]] == [True, False, False]
    assert summary["estimate"] == "mean"
    assert poor in caplog.text and poor in (tmp_path / "report.html").read_text()


def test_a_recommended_k_that_leaves_a_small_group_is_called_out():
    ds = plain.drawn_from(np.eye(2).repeat([100, 3], axis=0), 6000, 3, fst=0.05)
    tree = popscale.fit(ds, k="1-2", cv=2, runs=1)
    assert tree.attrs["recommended_k"] == 1
    assert "K=1 is recommended, but leaves structure: the residuals of 3 checked" in tree.attrs["warnings"][0]


def test_a_near_tie_is_called_out(cohort, monkeypatch):
    errors = {2: 0.6, 3: 0.5, 4: 0.5002}
    monkeypatch.setattr("popscale.admixture.fit.cross_validation_error", lambda _, best, __: errors[best.q.shape[1]])
    ties = [each for each in plain.fit_ml(cohort, k="2-4", cv=True, runs=1).attrs["warnings"] if "tied" in each]
    assert len(ties) == 1 and ties[0].startswith("K=3 and K=4 are nearly tied")


def test_runs_are_grouped_into_modes():
    """Two ancestries can split three equal populations in several ways."""
    rng, home = np.random.default_rng(0), np.arange(90) % 3
    f = 0.5 + rng.uniform(-0.45, 0.45, (2000, 3))
    result = popscale.fit(plain.dataset((rng.random((2000, 90, 2)) < f[:, home, None]).astype(np.int8)), k=2, runs=8)
    assert result.sizes["modes"] > 1 and (np.diff(result.mode_log_likelihood) <= 0).all()
    assert result.mode_run_count.values.tolist() == np.bincount(result.run_mode).tolist()
    np.testing.assert_allclose(result.mode_sample_ancestry[0], result.sample_ancestry, atol=1e-6)
    assert np.abs(result.mode_sample_ancestry[1] - result.sample_ancestry).mean() > 0.05
    assert any(f"ended in {result.sizes['modes']} modes" in each for each in result.attrs["warnings"])


def test_an_unknown_estimate_is_refused(cohort):
    with pytest.raises(OptionError, match="--estimate cannot be best"):
        popscale.fit(cohort, k=2, estimate="best")


def test_a_merged_result_keeps_sgkits_variables_and_stores_none_of_them(cohort, tmp_path):
    ds = cohort.assign(
        window_start=("windows", [0, 9]),
        call_genotype_probability=(("variants", "samples", "genotypes"), np.zeros((3000, 203, 3), np.float32)),
        sample_pca_projection=(("samples", "components"), np.zeros((203, 10))),
    ).assign_attrs(source="mine")
    result = popscale.fit(ds, k=2)
    assert {"window_start", "call_genotype_probability", "sample_pca_projection"} <= set(result)
    assert result.attrs["source"] == "mine" and result.sample_component.shape == (203, 4)
    popscale.save(result, tmp_path)
    assert not {"window_start", "call_genotype_probability"} & set(popscale.open_result(tmp_path))
