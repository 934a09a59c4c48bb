"""Ploidy, phase sets, and references who are in the input too, as `local`, `phase` and `stratify` take them."""

import numpy as np
import pytest
import xarray as xr

import popscale
from pipelines.local_cases import together, unphased
from popscale import InputError
from popscale.local.phase_sets import turns_within_sets


def with_calls(ds, calls):
    return ds.assign(call_genotype=(ds.call_genotype.dims, calls))


def on_x(ds):
    return ds.drop_dims("contigs").assign(contig_id=("contigs", np.array(["X"], object)))


@pytest.fixture(scope="module")
def few(admixed):
    return admixed.isel(variants=slice(600), samples=slice(12))


@pytest.mark.parametrize("call", [-1, 0], ids=["missing", "monomorphic"])
def test_input_that_says_nothing_is_refused(few, references, call):
    ds = with_calls(few, np.full_like(few.call_genotype, call))
    for analyse in (
        lambda: popscale.phase(ds),
        lambda: popscale.stratify(ds, k=2),
        lambda: popscale.local_ancestry(ds, k=2),
        lambda: popscale.local_ancestry(ds, reference=references),
        lambda: popscale.local_ancestry(ds.isel(samples=[0]), reference=references),
        lambda: popscale.local_ancestry(
            few, reference=with_calls(references, 0 * references.call_genotype.values + call)
        ),
    ):
        with pytest.raises(InputError, match="every call is missing" if call else "every site is monomorphic"):
            analyse()


def test_one_inbred_person_is_painted(few, references):
    inbred = with_calls(few, few.call_genotype.values[..., [0, 0]]).isel(samples=[0])
    assert (popscale.local_ancestry(inbred, reference=references, k=3).call_ancestry >= 0).all()


def test_a_lone_dot_has_the_ploidy_of_the_samples_other_calls(few):
    dots = np.random.default_rng(0).random(few.call_genotype.shape[:2]) < 0.05
    results = []
    for missing in ((-1, -1), (-1, -2)):
        calls = few.call_genotype.values.copy()
        calls[:, 0, 1] = -2
        calls[dots] = missing
        results.append(popscale.phase(unphased(few).assign(call_genotype=(few.call_genotype.dims, calls))))
    xr.testing.assert_equal(results[0].call_genotype, results[1].call_genotype)
    calls = results[1].call_genotype.values
    assert (calls[:, 1:] >= 0).all() and (calls[:, 0, 0] >= 0).all() and (calls[:, 0, 1] == -2).all()


@pytest.mark.parametrize("doubled", [False, True], ids=["0", "0|0"])
def test_a_male_has_two_copies_of_the_pseudoautosomal_ends(admixed, references, doubled):
    calls, between = admixed.call_genotype.values.copy(), slice(400, 3800)
    calls[between, :12, 1] = calls[between, :12, 0] if doubled else -2
    result = popscale.local_ancestry(on_x(with_calls(admixed, calls)), reference=on_x(references), k=3)
    found, truth = result.call_ancestry.values, admixed.true_call_ancestry.values
    # Where males are written as diploid, only their heterozygotes show the boundary.
    doubt = 50 * doubled
    assert (found[400 + doubt : 3800 - doubt, :12, 1] == -2).all()
    ends = np.r_[: 400 - doubt, 3800 + doubt : 4000]
    assert (found[ends] >= 0).all() and (found[:, 12:] >= 0).all()
    assert (found[ends, :12] != truth[ends, :12]).mean() < 0.2


def test_the_model_joins_phase_sets_and_the_input_orders_them():
    disagrees, sets = np.array([1, 1, 0, 1, 1, 0, 0], bool), np.array([5, 5, 9, 9, 5, 7, 7])
    assert turns_within_sets(disagrees, sets).tolist() == [True, True, True, False, True, True, True]


def test_a_person_given_twice_is_phased_as_if_given_once(few):
    once, twice = (popscale.phase(unphased(few).isel(samples=rows)) for rows in ([*range(12)], [*range(12), 0, 1]))
    xr.testing.assert_equal(twice.call_genotype, once.call_genotype[:, [*range(12), 0, 1]])


def test_phase_holds_only_within_a_set(founders, references):
    few = founders.isel(variants=slice(600), samples=slice(4, 28)).compute()
    truth, sets = few.call_genotype.values, np.arange(600) // 40
    turned = np.random.default_rng(0).random((15, 24))[sets] < 0.5
    ds = with_calls(few, np.where(turned[..., None], truth[..., ::-1], truth)).assign(
        call_PS=(("variants", "samples"), np.tile(sets[:, None], 24).astype(np.int32))
    )
    for result in (popscale.phase(ds), popscale.local_ancestry(ds, reference=references, k=3)):
        found, within, between = result.call_genotype.values, [], []
        for sample in range(24):
            sites = np.flatnonzero(np.ptp(truth[:, sample], axis=1))
            switches = np.diff(found[sites, sample, 0] != truth[sites, sample, 0])
            within += list(switches[np.diff(sets[sites]) == 0])
            between += list(switches[np.diff(sets[sites]) > 0])
        assert not any(within) and np.mean(between) < 0.3 and "call_PS" not in result
    one_set = few.assign(call_PS=0 * ds.call_PS)
    assert not popscale.local_ancestry(one_set, reference=references, k=3).attrs["rephased"]


def test_references_who_are_in_the_input_too_count_once(admixed, references):
    both = together(admixed.isel(samples=slice(8)), references)
    panel = dict(zip(references.sample_id.values, references.sample_label.values, strict=True))
    alone = popscale.local_ancestry(both, panel=panel, k=3)
    renamed = references.assign(sample_id=references.sample_id + "b")
    xr.testing.assert_equal(popscale.local_ancestry(both, reference=renamed, k=3), alone)
    namesakes = references.assign(sample_id=both.sample_id[:12])
    partly = popscale.local_ancestry(both.isel(samples=slice(10)), reference=namesakes, k=3)
    assert partly.sample_is_reference.values.tolist() == [False] * 8 + [True] * 2
    assert partly.attrs["settings"]["references"] == 12
