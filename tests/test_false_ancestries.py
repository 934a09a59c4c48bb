"""Relatives, clones and single regions take no ancestry."""

import numpy as np
import plain
import pytest

import popscale
from popscale.cohort import kinship


@pytest.fixture(scope="module")
def base():
    """Three close populations of 50."""
    return plain.drawn_from(np.eye(3).repeat(50, axis=0), 11_000, 5, fst=0.02)


@pytest.fixture(scope="module")
def clean(base):
    return popscale.fit(base, k=3).sample_ancestry.values


def children(calls, count):
    """Of the first two people."""
    picks = np.random.default_rng(0).integers(2, size=(len(calls), 2, count))
    return np.take_along_axis(calls[:, :2], picks, axis=2).swapaxes(1, 2)


def doubled(calls):
    return calls[..., :1].repeat(2, axis=2)


def assert_unmoved(result, expected):
    q = result.sample_ancestry.values
    np.testing.assert_allclose(plain.aligned(q[: len(expected)], expected), expected, atol=0.02)
    assert (q[len(expected) :].argmax(axis=1) == q[0].argmax()).all()


def test_siblings_are_projected_and_move_nobody_at_any_k(base, clean, monkeypatch):
    monkeypatch.setattr(kinship, "_PEOPLE_PER_TASK", 70)
    calls = base.call_genotype.values
    ds = plain.with_calls(base, np.hstack([calls, children(calls, 10)]))
    tree = popscale.fit(ds, k="1-3", runs=1)
    assert tree.sample_projected.values.nonzero()[0].tolist() == list(range(150, 160))
    assert "Left out of the fit at every K, and then projected: 10 (s150" in tree.attrs["warnings"][0]
    assert_unmoved(tree["k/3"], clean)
    assert float(tree["k/1"].log_likelihood) == pytest.approx(float(plain.fit_ml(base, k=1).log_likelihood), abs=0.1)
    maximum = plain.fit_ml(ds, k=3, runs=1)
    assert maximum.ancestry_is_family.any() and not maximum.sample_projected.any()


def test_clones_do_not_take_a_named_ancestry():
    ds = plain.drawn_from(np.vstack([np.eye(2).repeat(20, axis=0), [[0.5, 0.5]]]), 6000, 7, fst=0.05)
    ds = plain.with_calls(ds, ds.call_genotype.values[:, [*range(41), *[40] * 5]])
    result = popscale.fit(ds, supervised={f"s{at}": "ab"[at // 20] for at in range(40)})
    assert result.sample_projected.sum() == 5
    np.testing.assert_allclose(result.sample_ancestry[40:], 0.5, atol=0.1)


@pytest.mark.parametrize("kind", ["clones", "pseudo-haploid siblings"])
def test_homozygous_relatives_are_found(base, kind):
    calls = base.call_genotype.values
    more = calls[:, [0] * 8] if kind == "clones" else children(calls, 14)
    result = popscale.fit(plain.with_calls(base, doubled(np.hstack([calls, more]))), k=3, runs=1)
    assert result.sample_projected.sum() >= more.shape[1] - 2 and not result.sample_projected[2:150].any()
    q = result.sample_ancestry.values
    assert plain.aligned(q[:150], base.true_sample_ancestry.values)[base.true_sample_ancestry == 1].mean() > 0.95


def test_quality_control_finds_copies_of_an_inbred_line(base):
    calls = doubled(base.call_genotype.values)
    result = popscale.qc(plain.with_calls(base, np.hstack([calls, calls[:, [0] * 3]])), pca=False)
    assert set(result.pair_sample.values.ravel()) == {0, 150, 151, 152} and (result.pair_kinship == 0.5).all()


@pytest.mark.parametrize("homozygous", [False, True])
def test_a_small_real_population_is_no_family(homozygous):
    ds = plain.drawn_from(np.eye(2).repeat([80, 5], axis=0), 8000, 6, fst=0.15)
    calls = ds.call_genotype.values
    result = popscale.fit(plain.with_calls(ds, doubled(calls) if homozygous else calls), k=2)
    assert not result.sample_projected.any() and not result.attrs["warnings"]
    assert result.sample_ancestry[80:, 1].min() > 0.95


def test_an_inversion_takes_no_ancestry(base, clean):
    rng, calls = np.random.default_rng(0), base.call_genotype.values.copy()
    calls[1100:1400] = (rng.random((150, 2)) < 0.4) ^ (rng.random((300, 150, 2)) < 0.05)
    ds = plain.with_calls(base, calls)
    result = popscale.fit(ds, k=3, runs=1)
    assert result.attrs["left_out_regions"] == ["3:505000-2000000"]
    assert np.flatnonzero(~result.variant_used).tolist() == list(range(1100, 1400))
    assert "One region, 3:505000-2000000" in result.attrs["warnings"][0]
    assert_unmoved(result, clean)
    maximum = plain.fit_ml(ds, k=3, runs=1)
    assert maximum.variant_used.all() and "one region, 3:505000" in maximum.attrs["warnings"][0]
