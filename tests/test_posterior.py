import json

import numpy as np
import plain
import pytest
import xarray as xr
from arviz_stats.base import array_stats
from hypothesis import given
from hypothesis import strategies as st
from scipy.signal import lfilter

import popscale
from popscale import OptionError
from popscale.admixture.model import ProportionPrior
from popscale.admixture.sampling import schedule
from popscale.admixture.sampling.chain import Origin, advance
from popscale.admixture.sampling.diagnostics import diagnose
from popscale.admixture.sampling.moves import Mode
from popscale.cli import main
from popscale.engine.executor import Threads

SHORT = {"k": 3, "chains": 2, "burn_in": 8, "draws": 8, "thin": 1}


@pytest.fixture(scope="module")
def small(cohort):
    return cohort.isel(variants=slice(1500), samples=slice(120))


@pytest.fixture(scope="module")
def result(small):
    return popscale.posterior(small, k=3)


def test_intervals_cover_the_truth(result):
    assert result.converged
    truth = result.true_sample_ancestry.values
    aligned = result.isel(ancestries=(truth.T @ result.sample_ancestry.values).argmax(axis=1))
    for name in ("sample_ancestry", "variant_ancestry_frequency", "cnv_ancestry_frequency"):
        truth, lower, upper = (aligned[each].values for each in (f"true_{name}", f"{name}_lower", f"{name}_upper"))
        assert 0.88 < ((lower - 0.001 <= truth) & (truth <= upper + 0.001)).mean() < 0.995
    np.testing.assert_allclose(result.sample_ancestry.sum("ancestries"), 1, atol=1e-6)
    assert result.linkage_inflation == 1
    assert result.variant_used.all()


@pytest.mark.parametrize("arrange", [np.repeat, np.tile])
def test_repeated_snps_do_not_narrow_the_intervals(small, arrange):
    snps = small.drop_dims("cnvs")
    options = {"k": 3, "chains": 2, "burn_in": 60, "draws": 150, "thin": 1}
    once, repeated = (popscale.posterior(snps.isel(variants=arrange(np.arange(1500), n)), **options) for n in (1, 4))
    assert 0.93 < repeated.sample_ancestry_sd.mean() / once.sample_ancestry_sd.mean() < 1.15


def test_informative_snps_that_lie_far_apart_are_all_kept():
    rng, home = np.random.default_rng(0), np.arange(200) % 2
    f = np.where(home == rng.integers(2, size=(150, 1)), 0.1, 0.9)
    calls = (rng.random((150, 200, 2)) < f[..., None]).astype(np.int8)
    for spacing in (8_000_000, 1000):
        ds = plain.dataset(
            calls, (np.arange(150) // 7).astype(str), variant_position=(np.arange(150) % 7 + 1) * spacing
        )
        assert popscale.posterior(ds, **SHORT | {"k": 2}).variant_used.all()


def test_neither_threads_nor_stretches_nor_a_stop_change_a_bit(small, monkeypatch, tmp_path):
    expected = popscale.posterior(small, threads=2, **SHORT)
    monkeypatch.setattr(schedule, "_LONGEST_STRETCH", 3)
    monkeypatch.setattr(Threads, "suits_whole_tasks", lambda *_: False)
    begun = []

    def stopping(model, within, sweeps, *rest):
        begun.append(sweeps.start)
        if begun.count(11) == 1:
            raise KeyboardInterrupt
        return advance(model, within, sweeps, *rest)

    monkeypatch.setattr(schedule, "advance", stopping)
    with pytest.raises(KeyboardInterrupt):
        popscale.posterior(small, threads=1, work_dir=tmp_path, **SHORT)
    xr.testing.assert_identical(popscale.posterior(small, threads=1, work_dir=tmp_path, **SHORT), expected)
    assert begun.count(0) == 2


def test_a_short_run_is_reported_as_not_converged(small, caplog):
    assert not popscale.posterior(small, **SHORT).converged
    assert "did not converge" in caplog.text


def test_chains_in_different_modes_are_not_averaged(monkeypatch, caplog):
    """Two ancestries can split four equal populations in several ways."""
    rng, home = np.random.default_rng(0), np.arange(80) % 4
    left, up = rng.uniform(-0.22, 0.22, (2, 2000, 1))
    ds = plain.dataset(
        (rng.random((2000, 80, 2)) < (0.5 + left * (-1) ** home + up * (-1) ** (home // 2))[..., None]).astype(np.int8)
    )
    prior = ProportionPrior(np.array([0.45, 0.45, 0.1]), np.ones((1, 2)))
    origins = [
        Origin(Mode(prior, np.eye(2)[split] * 0.98 + 0.01, np.zeros((2, 2, 1))), 0.5 + axis * (1, -1))
        for split, axis in ((home % 2, left), (home // 2, up))
    ]
    run = schedule.Schedule.run
    monkeypatch.setattr(schedule.Schedule, "run", lambda self, checkpoints, _: run(self, checkpoints, origins))
    result = popscale.posterior(ds, k=2, chains=2, burn_in=30, draws=30, thin=1)
    assert not result.converged
    assert result.chain_used.sum() == 1
    assert result.sample_ancestry.max("ancestries").min() > 0.9
    assert "different modes" in caplog.text


def test_cnvs_alone_one_ancestry_and_empty_rows_work(small):
    calls = small.call_genotype.copy()
    calls[:, 0], calls[0], calls[1, 1:] = -1, -1, 0
    tree = popscale.posterior(small.drop_dims("cnvs").assign(call_genotype=calls), **SHORT | {"k": "1-2"})
    for node in tree.leaves:
        assert np.isnan(node.sample_ancestry_sd).any("ancestries").values.nonzero()[0].tolist() == [0]
        assert np.isnan(node.variant_ancestry_frequency_upper).any("ancestries").values.nonzero()[0].tolist() == [0]
    assert np.isfinite(popscale.posterior(small.drop_dims("variants"), **SHORT).cnv_ancestry_frequency_sd).all()


@pytest.mark.parametrize("options", [{"chains": 0}, {"draws": 9}, {"thin": 0}, {"max_sweeps": 100}, {"burn_in": 0}])
def test_impossible_options_are_refused(small, options):
    with pytest.raises(OptionError, match=next(iter(options)).replace("_", "-")):
        popscale.posterior(small, k=2, **options)


@given(st.floats(-0.3, 0.9), st.floats(0, 1), st.integers(0, 100))
def test_diagnostics_agree_with_arviz(correlation, shift, seed):
    draws = lfilter([1], [1, -correlation], np.random.default_rng(seed).normal(size=(4, 400))).clip(-1)
    draws = (draws + shift * np.array([1, 0, 0, 0])[:, None]).astype(np.float32)
    (rhat,), (ess,) = diagnose(draws[..., None])
    assert rhat == pytest.approx(array_stats.rhat(draws), abs=1e-3)
    assert ess == pytest.approx(array_stats.ess(draws), rel=0.06)


def test_the_command_writes_errors_and_draws_in_arviz_layout(fileset, tmp_path):
    options = [
        "-k",
        "3",
        "--cnv",
        str(fileset.with_suffix(".cnv.tsv")),
        "--burn-in",
        "10",
        "--draws",
        "10",
        "--thin",
        "2",
    ]
    with pytest.raises(SystemExit, match="0"):
        main(["posterior", str(fileset), *options, "-o", str(tmp_path)])
    stored = xr.open_zarr(tmp_path / "result.zarr")
    draws = xr.open_datatree(tmp_path / "draws.3.zarr", engine="zarr")
    np.testing.assert_allclose(np.loadtxt(tmp_path / "cohort.3.Q_se"), stored.sample_ancestry_sd, atol=1e-6)
    assert draws.posterior.sample_ancestry.shape == (4, 10, 203, 3)
    rhat = draws.posterior.to_dataset().ancestry_concentration.load().azstats.rhat()
    np.testing.assert_allclose(rhat, stored.ancestry_concentration_rhat, atol=1e-3)
    assert json.loads((tmp_path / "summary.json").read_text())["fits"][0]["posterior"]["thin"] == 2
    assert "Do not rely" in (tmp_path / "report.html").read_text()


def test_one_ancestry_converges_at_once(small):
    result = popscale.posterior(small, k=1)
    assert result.converged and result.thinning == 1
