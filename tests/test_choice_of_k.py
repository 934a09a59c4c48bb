import json

import numpy as np
import plain
import pytest
import xarray as xr
from typer.testing import CliRunner

import popscale
from popscale.admixture.choice import fold_masks
from popscale.cli import application
from popscale.kernels.folds import keep_calls


def folds_of(shape, folds, seed=0):
    """For each fold, which calls are in it."""
    everything = plain.pack(np.ones(shape), np.ones(shape))
    return np.array([plain.unpack(keep_calls(everything, masks, 0, 0), shape) for masks in fold_masks(folds, seed)])


def test_folds_share_out_the_calls_evenly_whatever_the_blocks():
    member = folds_of((640, 640), 5)
    assert (member.sum(axis=0) == 1).all()
    for axis in (1, 2):
        assert np.abs(member.mean(axis=axis) - 0.2).max() < 0.08
    assert (member[0, 1:] & member[0, :-1]).mean() == pytest.approx(0.04, abs=0.003)
    corner = keep_calls(plain.pack(*np.ones((2, 128, 192))), fold_masks(5, 0)[0], 512, 7)
    np.testing.assert_array_equal(plain.unpack(corner, (128, 192)), member[0, 512:, 448:])


def test_the_error_is_the_deviance_from_fits_without_each_fold(cohort):
    calls = cohort.call_genotype.values[:1500].copy()
    calls[:200, :, 1] = -2
    ref, alt = plain.allele_counts(calls)
    trials, total = ref + alt, 0
    for hidden in folds_of(ref.shape, 3):
        seen = plain.fit_ml(plain.dataset(np.where(hidden[..., None], -1, calls), ["a"] * 1500), k=2)
        h = seen.variant_ancestry_frequency.values @ seen.sample_ancestry.values.T
        for count, chance in ((alt, h), (ref, 1 - h)):
            scored = hidden & (count > 0)
            total += (count[scored] * np.log(count[scored] / (trials * chance)[scored])).sum()
    result = plain.fit_ml(plain.dataset(calls, ["a"] * 1500), k=2, cv=3)
    assert float(result.cv_error) == pytest.approx(total / (trials > 0).sum(), abs=2e-4)
    assert float(result.bic) == pytest.approx(-2 * float(result.log_likelihood) + (203 + 2 * 1500) * np.log(203))


def test_the_true_k_is_recommended_and_becomes_the_root(fileset, tmp_path):
    done = CliRunner().invoke(
        application(), ["fit", "--cv", str(fileset), "-k", "2-4", "--runs", "1", "-o", str(tmp_path)]
    )
    assert "recommends K=3" in done.stderr
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["recommended_k"], summary["settings"]["cv"]) == (3, 5)
    assert xr.open_zarr(tmp_path / "result.zarr").sizes["ancestries"] == 3
    assert f"\nCV error (K=4): {summary['fits'][2]['cv_error']:.5f}\n" in (tmp_path / "run.log").read_text()
    assert "recommends K = 3" in (tmp_path / "report.html").read_text()


def test_cross_validation_changes_no_estimate_and_ignores_threads(big_fileset):
    ds = popscale.read(big_fileset)
    one, two = (popscale.fit(ds, k=4, cv=2, threads=threads) for threads in (1, 2))
    assert one.cv_error == two.cv_error
    xr.testing.assert_equal(one.sample_ancestry, popscale.fit(ds, k=4).sample_ancestry)
    with pytest.raises(popscale.OptionError, match="--cv cannot be 1"):
        popscale.fit(ds, k=4, cv=1)
