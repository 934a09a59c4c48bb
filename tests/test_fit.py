import logging

import numpy as np
import plain
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import popscale
from popscale import InputError, OptionError, ResourceError
from popscale.engine import checkpoint
from popscale.variables import FEMALE, MALE


def presence(ds):
    copies = ds.cnv_copy_number.values
    return np.where(copies < 0, -1, copies != 2)[..., None]


def em_step(calls, q, f):
    """One step of the classic EM algorithm, which gains nothing only at an optimum."""
    ref, alt = plain.allele_counts(calls)
    h = f @ q.T
    from_alt, from_ref = alt / h, ref / (1 - h)
    new_q = q * (from_alt.T @ f + from_ref.T @ (1 - f))
    alts = f * (from_alt @ q)
    new_f = alts / (alts + (1 - f) * (from_ref @ q))
    new_q = (new_q / new_q.sum(axis=1, keepdims=True)).clip(1e-5)
    return new_q / new_q.sum(axis=1, keepdims=True), new_f.clip(1e-5, 1 - 1e-5)


@pytest.mark.parametrize("dropped", [[], ["cnvs"], ["variants"]])
def test_the_fit_is_an_optimum_of_the_joint_likelihood(cohort, dropped):
    ds = cohort.drop_dims(dropped)
    result = plain.fit_ml(ds, k=3)
    parts = [(ds.call_genotype.values, result.variant_ancestry_frequency)] if "variants" in ds.dims else []
    if "cnvs" in ds.dims:
        parts.append(
            (np.pad(presence(ds), ((0, 0), (0, 0), (0, 1)), constant_values=-2), result.cnv_ancestry_frequency)
        )
    calls, f = (np.concatenate(arrays) for arrays in zip(*parts, strict=True))
    q, reported = result.sample_ancestry.values, float(result.log_likelihood)
    assert plain.log_likelihood(calls, q, f) == pytest.approx(reported, abs=0.05)
    for _ in range(20):
        q, f = em_step(calls, q, f)
    assert plain.log_likelihood(calls, q, f) < reported + 0.2


def test_the_truth_is_recovered(big_fileset):
    q = popscale.fit(popscale.read(big_fileset), k=4).sample_ancestry.values
    truth = np.loadtxt(big_fileset.with_suffix(".truth.Q"))
    assert np.sqrt(np.mean((plain.aligned(q, truth) - truth) ** 2)) < 0.03


@given(st.integers(0, 2**32), st.integers(1, 40), st.integers(1, 12), st.integers(1, 12), st.sampled_from([1, 2]))
def test_any_small_cohort_gives_a_valid_fit(seed, loci, samples, k, ploidy):
    rng = np.random.default_rng(seed)
    calls = rng.choice(np.int8([-1, 0, 1, 2]), (loci, samples, ploidy), p=rng.dirichlet(np.full(4, 0.5)))
    calls[0, :, 0] = 0
    result = plain.fit_ml(plain.dataset(calls), k=min(k, samples), runs=1, max_iterations=60)
    q, f = result.sample_ancestry.values, result.variant_ancestry_frequency.values
    np.testing.assert_allclose(q.sum(axis=1), 1)
    assert q.min() > 0
    np.testing.assert_array_equal(np.isnan(f[:, 0]), (calls < 0).all(axis=(1, 2)))
    assert plain.log_likelihood(calls, q, f) == pytest.approx(float(result.log_likelihood), abs=0.01)
    assert float(result.log_likelihood) >= float(plain.fit_ml(plain.dataset(calls), k=1).log_likelihood) - 0.05


def test_k_of_1_gives_the_allele_frequencies(cohort):
    ref, alt = (count.sum(axis=1) for count in plain.allele_counts(cohort.call_genotype.values))
    found = plain.fit_ml(cohort, k=1).variant_ancestry_frequency[:, 0]
    np.testing.assert_allclose(found, alt / (ref + alt), atol=2e-5)


def test_k_of_64_fits_better_than_the_truth(cohort):
    ds = cohort.drop_dims("cnvs").isel(variants=slice(500))
    result = plain.fit_ml(ds, k=64, runs=1, max_iterations=8)
    calls = ds.call_genotype.values
    found = plain.log_likelihood(calls, result.sample_ancestry.values, result.variant_ancestry_frequency.values)
    assert found > plain.log_likelihood(
        calls, ds.true_sample_ancestry.values, ds.true_variant_ancestry_frequency.values.clip(1e-5, 1 - 1e-5)
    )
    assert not result.run_converged[0]


def test_empty_samples_and_uninformative_snps_change_nothing_else(cohort):
    calls = cohort.call_genotype.values
    padded = np.pad(calls, ((0, 3), (0, 1), (0, 0)), constant_values=-1)
    padded[-1, :-1], padded[-2, :-1] = 0, 1
    result, expected = (plain.fit_ml(plain.dataset(each), k=3) for each in (padded, calls))
    assert np.isnan(result.sample_ancestry[-1]).all()
    assert np.isnan(result.variant_ancestry_frequency[-3]).all()
    np.testing.assert_allclose(result.variant_ancestry_frequency[-2:], [[1] * 3, [0] * 3], atol=2e-5)
    np.testing.assert_allclose(result.sample_ancestry[:-1], expected.sample_ancestry, atol=3e-3)


def test_threads_chunks_and_memory_change_no_bit(big_fileset, caplog, tmp_path):
    caplog.set_level(logging.INFO)
    ds = popscale.read(big_fileset)
    first = popscale.fit(ds, k=4, threads=1, merge=False)
    xr.testing.assert_equal(popscale.fit(ds, k=4, threads=2, merge=False), first)
    xr.testing.assert_equal(popscale.fit(ds.chunk(variants=777, samples=333), k=4, threads=5, merge=False), first)
    assert "stream from disk" not in caplog.text
    xr.testing.assert_equal(popscale.fit(ds, k=4, threads=1, memory="460MB", work_dir=tmp_path, merge=False), first)
    assert "stream from disk" in caplog.text


def test_too_little_memory_is_refused(cohort):
    with pytest.raises(ResourceError, match="memory limit is 100 MB"):
        popscale.fit(cohort, k=2, memory="100MB")


def test_changed_calls_or_options_never_resume(cohort, tmp_path, caplog, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    caplog.set_level(logging.INFO)
    first = popscale.fit(cohort, k=3, work_dir=tmp_path, merge=False)
    changed = cohort.copy(deep=True)
    changed.call_genotype[5, 5] = -1
    for ds, options in ((changed, {}), (cohort, {"seed": 1}), (cohort, {"runs": 2}), (cohort, {"max_iterations": 3})):
        popscale.fit(ds, k=3, work_dir=tmp_path, **options)
    assert "Resuming" not in caplog.text
    xr.testing.assert_equal(popscale.fit(cohort, k=3, work_dir=tmp_path, merge=False), first)
    assert "Resuming" in caplog.text


def test_runs_are_kept_and_counted(cohort):
    result = plain.fit_ml(cohort, k=3, runs=4)
    assert result.run_reached_best.values.tolist() == [True] * 4
    assert len(set(result.run_trace[:, 0].values)) > 1
    assert np.abs(result.run_sample_ancestry - result.sample_ancestry).max() < 0.01


def test_ancestries_keep_their_places_across_k(big_fileset):
    tree = popscale.fit(popscale.read(big_fileset), k="2-4")
    assert list(tree["k"]) == ["2", "3", "4"]
    for k in (2, 3):
        smaller, larger = (tree[f"k/{each}"].sample_ancestry.values for each in (k, k + 1))
        assert (smaller.T @ larger).argmax(axis=1).tolist() == list(range(k))


def test_merging_keeps_the_input_and_replaces_an_earlier_fit(cohort):
    result = popscale.fit(popscale.fit(cohort, k=2), k=3)
    assert result.sample_ancestry.shape == (203, 3)
    assert "call_genotype" in result
    assert "call_genotype" not in popscale.fit(cohort, k=2, merge=False)


@pytest.mark.parametrize("k", [0, 65, -1, 2.5, "x", "5-2", "", "2-999999999999", [], [2, 0], "2-"])
def test_an_impossible_k_is_refused(cohort, k):
    with pytest.raises(OptionError, match="from 1 to 64"):
        popscale.fit(cohort, k=k)


def test_more_ancestries_than_samples_are_refused(cohort):
    with pytest.raises(OptionError, match="K of 4 or less"):
        popscale.fit(cohort.isel(samples=slice(4)), k=5)


def test_polyploid_calls_are_refused_but_padding_is_not(cohort):
    calls = np.pad(cohort.call_genotype.values, ((0, 0), (0, 0), (0, 1)), constant_values=-2)
    expected = popscale.fit(plain.dataset(calls[..., :2]), k=2).log_likelihood
    assert popscale.fit(plain.dataset(calls), k=2).log_likelihood == expected
    calls[6, 4, 2] = 1
    with pytest.raises(InputError, match="number 5 has a polyploid call at variant number 7"):
        popscale.fit(plain.dataset(calls), k=2)


def with_contig(cohort, name, males_homozygous):
    """The cohort's last 300 SNPs on another contig. Every other sample is male."""
    calls, sexes = cohort.call_genotype.values.copy(), np.resize([MALE, FEMALE], 203)
    if males_homozygous:
        calls[-300:, ::2, 1] = calls[-300:, ::2, 0]
    return plain.dataset(calls, ["1"] * 2700 + [name] * 300, sample_sex=sexes)


@pytest.mark.parametrize(
    ("name", "males_homozygous", "options", "used"),
    [
        *((name, False, {}, False) for name in ("X", "chrX", "x", "Y", "MT", "chrM", "Z", "W", "XY", "NC_000023.11")),
        *((name, False, {}, True) for name in ("23", "chr23", "0", "scaffold_7", "2L")),
        ("23", True, {}, False),
        ("chr39", True, {}, False),
        ("23", True, {"autosomes": "23"}, True),
        ("chrX", False, {"autosomes": "all"}, True),
        ("chrX", True, {"include": "X"}, True),
        ("LG12", False, {"sex_linked": ["LG12"]}, False),
    ],
)
def test_which_contigs_are_fitted(cohort, name, males_homozygous, options, used):
    result = plain.fit_ml(with_contig(cohort, name, males_homozygous), k=1, **options)
    assert result.variant_used.values.tolist() == [True] * 2700 + [used] * 300
    assert result.attrs["left_out_contigs"] == ({} if used else {name: 300})


def test_males_are_inferred_where_no_sex_is_recorded(cohort):
    ds = with_contig(cohort, "23", males_homozygous=True).drop_vars("sample_sex")
    assert popscale.fit(ds, k=1).attrs["left_out_contigs"] == {"23": 300}


def test_a_cross_keeps_its_numbered_contigs(cohort):
    calls = cohort.call_genotype.values.copy()
    for contig, people in enumerate(np.random.default_rng(0).random((10, 203)) < 0.25):
        rows = calls[300 * contig : 300 * (contig + 1)]
        rows[:, people, 1] = rows[:, people, 0]
    assert popscale.fit(plain.dataset(calls, np.repeat(np.arange(1, 11), 300).astype(str)), k=1).variant_used.all()


@pytest.mark.parametrize("sexes", [[MALE, FEMALE], [0]])
def test_cnvs_show_that_their_contig_is_an_x(cohort, sexes):
    ds = cohort.copy(deep=True).assign(sample_sex=("samples", np.resize(sexes, 203)))
    ds.cnv_contig[-20:], ds.cnv_copy_number[-20:] = "23.0", np.resize([1, 2], 203)
    assert popscale.fit(ds, k=1).attrs["left_out_contigs"] == {"23.0": 20}


def test_inbred_lines_keep_their_numbered_contigs(cohort):
    ds = with_contig(cohort, "23", males_homozygous=True)
    ds.call_genotype[..., 1] = ds.call_genotype[..., 0]
    assert popscale.fit(ds, k=1).variant_used.all()


def test_roman_ten_is_an_autosome(cohort):
    ds = plain.dataset(cohort.call_genotype.values, np.repeat(["chrIX", "chrX", "chrXI"], 1000))
    assert popscale.fit(ds, k=1).variant_used.all()


@pytest.mark.parametrize("name", ["X", "23"])
def test_a_male_x_call_is_one_trial_however_it_is_written(cohort, name):
    homozygous = with_contig(cohort, name, males_homozygous=True)
    expected = plain.fit_ml(homozygous, k=3, include=name)
    for second in (-2, -1):
        ds = homozygous.drop_vars("sample_sex").copy(deep=True)
        ds.call_genotype[-300:, ::2, 1] = second
        np.testing.assert_array_equal(plain.fit_ml(ds, k=3, include=name).sample_ancestry, expected.sample_ancestry)
        assert plain.fit_ml(ds, k=1).attrs["left_out_contigs"] == {name: 300}
    q, f = expected.sample_ancestry.values, expected.variant_ancestry_frequency.values
    assert plain.log_likelihood(ds.call_genotype.values, q, f) == pytest.approx(
        float(expected.log_likelihood), abs=0.05
    )


def test_one_copy_is_normal_on_a_male_x(cohort):
    sexes = np.resize([MALE, FEMALE, 0], 203)
    ds = cohort.drop_dims("variants").isel(cnvs=[0, 1]).assign(sample_sex=("samples", sexes))
    ds["cnv_contig"] = "cnvs", np.array(["2L", "X"], object)
    ds["cnv_copy_number"] = ("cnvs", "samples"), np.tile(np.where(sexes == FEMALE, 2, 1), (2, 1))
    assert plain.fit_ml(ds, k=1).cnv_used.values.tolist() == [True, False]
    found = plain.fit_ml(ds, k=1, include="X").cnv_ancestry_frequency[:, 0]
    np.testing.assert_allclose(found, [(sexes != FEMALE).mean(), 0], atol=1e-4)


def test_an_unknown_contig_and_no_autosome_are_refused(cohort):
    with pytest.raises(OptionError, match="--include names x, but the contigs are 1, 2"):
        popscale.fit(cohort, k=2, include="X")
    with pytest.raises(InputError, match="--include"):
        popscale.fit(plain.dataset(cohort.call_genotype.values, ["X"] * 3000), k=2)
