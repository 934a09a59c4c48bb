"""Likelihoods and unphased calls: reading them, phasing them and fitting them."""

import shutil
import subprocess

import numpy as np
import plain
import pytest
import xarray as xr
from plain import succeeds

import popscale
from pipelines.benchmarks.reads import called_alone, real_people, write_beagle
from pipelines.local_cases import phase_errors, unphased
from popscale import InputError, OptionError

HEADER = """##fileformat=VCFv4.2
##contig=<ID=1>
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">
##FORMAT=<ID=PL,Number=G,Type=Integer,Description="">
##FORMAT=<ID=GL,Number=G,Type=Float,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\tc
1\t5\t.\tA\tG\t.\t.\t.\tGT:AD:PL:GL\t0/0:1,0:0,3,20:0,-0.3,-2e0\t./.:.:.:.\t1:0,1:20,0:-2,0
1\t9\t.\tA\tG,T\t.\t.\t.\tGT:GL:PL:AD\t2/2:-2,-2,-2,-.3,-.3,0:20,20,20,3,3,0:0,0,1\t./.\t0/1:-1,0,-1,-9,-9,-9:10,0,10,90,90,90:1,1,0
"""


@pytest.fixture(scope="module")
def people(founders):
    return founders.isel(samples=slice(34), variants=slice(2400))


@pytest.mark.parametrize("field", ["PL", "GL", "AD"])
def test_each_field_gives_likelihoods_from_text_and_bcf(tmp_path, needs, field):
    (path := tmp_path / "in.vcf").write_text(HEADER)
    found = popscale.read(path, evidence=field).call_likelihood.values
    np.testing.assert_allclose(found[[0, 1], 0], [[0.662, 0.332, 0.007], [0.007, 0.332, 0.662]], atol=0.005)
    np.testing.assert_allclose(found[:, 1], 1 / 3)
    assert found[0, 2].argmax() == 2 and found[1, 2].argmax() == 1
    needs(shutil.which("bcftools"), "bcftools")
    subprocess.run(["bcftools", "view", "-Ob", "-o", tmp_path / "in.bcf", path], check=True)
    np.testing.assert_allclose(popscale.read(tmp_path / "in.bcf", evidence=field).call_likelihood, found, atol=1e-6)


def test_likelihoods_are_used_only_where_they_leave_doubt(tmp_path, caplog):
    caplog.set_level("INFO")
    (path := tmp_path / "in.vcf").write_text(HEADER)
    assert "call_likelihood" in popscale.read(path) and "genotype likelihoods" in caplog.text
    assert "call_likelihood" not in popscale.read(path, evidence="calls")
    path.write_text(HEADER.split("1\t5")[0] + "1\t5\t.\tA\tG\t.\t.\t.\tGT:PL" + "\t0/1:90,0,90" * 3 + "\n")
    assert "call_likelihood" not in popscale.read(path)
    path.write_text(HEADER.replace("0,3,20", "0,x,20"))
    with pytest.raises(InputError, match="1:5: sample a has a depth, likelihood"):
        popscale.read(path)


def test_unphased_calls_are_phased_and_filled_in(people):
    ds, truth = unphased(people), people.call_genotype.values
    hidden = np.random.default_rng(0).random(truth.shape[:2]) < 0.02
    ds.call_genotype.values[hidden] = -1
    result = popscale.phase(ds)
    calls = result.call_genotype.values
    assert (calls.sum(axis=2) == truth.sum(axis=2))[~hidden].all()
    assert (calls.sum(axis=2) == truth.sum(axis=2))[hidden].mean() > 0.93
    assert phase_errors(calls, truth)[1] < 14
    np.testing.assert_array_equal(result.call_genotype_probability.argmax("genotypes"), calls.sum(axis=2))
    assert 0 < result.variant_recombination_probability.mean() < 0.2 and result.window_state_count.min() > 1
    xr.testing.assert_equal(popscale.phase(ds, threads=1), result)


def test_a_given_phase_other_alleles_and_haploid_calls_are_kept(people):
    calls = people.call_genotype.values.copy()
    phased = people.call_genotype_phased.values.copy()
    calls[::7] *= 2
    calls[:, 0, 1], phased[::50] = -2, False
    found = popscale.phase(
        people.assign(
            call_genotype=(people.call_genotype.dims, calls), call_genotype_phased=(("variants", "samples"), phased)
        )
    )
    np.testing.assert_array_equal(found.call_genotype.values[phased], calls[phased])
    np.testing.assert_array_equal(np.sort(found.call_genotype), np.sort(calls))


def test_the_command_calls_genotypes_from_reads(people, tmp_path):
    reads = popscale.simulate_reads(people, depth=4).compute()
    truth = people.call_genotype.values
    popscale.write(reads, tmp_path / "reads.vcf.gz")
    succeeds("phase", tmp_path / "reads.vcf.gz", "-o", tmp_path)
    found = popscale.read(tmp_path / "reads.phased.vcf.gz")
    assert found.call_genotype_phased.all()
    assert (
        phase_errors(found.call_genotype.values, truth)[0]
        < 0.7 * phase_errors(called_alone(reads.call_likelihood.values, truth), truth)[0]
    )
    assert xr.open_zarr(tmp_path / "result.zarr").call_genotype_probability.shape == (2400, 34, 3)


@pytest.fixture(scope="module")
def shallow(cohort):
    return popscale.simulate_reads(cohort, depth=np.linspace(1, 8, 203)).compute()


def test_depth_does_not_bias_a_fit_and_cross_validation_finds_k(shallow):
    tree, truth = popscale.fit(shallow, k="2-4", cv=3), shallow.true_sample_ancestry.values
    gaps = plain.aligned(tree["k/3"].sample_ancestry.values, truth) - truth
    assert tree.attrs["recommended_k"] == 3 and np.sqrt((gaps**2).mean()) < 0.06
    assert np.abs(np.polyfit(np.linspace(1, 8, 203), gaps, 1)[0]).max() < 0.004


def test_other_commands_use_likelihoods_or_refuse(shallow, tmp_path):
    result = popscale.posterior(shallow, k=3, chains=2, burn_in=30, draws=30, thin=1)
    assert result.sample_ancestry_sd[:50].mean() > 1.15 * result.sample_ancestry_sd[-50:].mean()
    np.testing.assert_allclose(
        popscale.project(shallow, model=result).sample_ancestry, result.sample_ancestry, atol=0.2
    )
    with pytest.raises(OptionError, match="likelihoods"):
        popscale.write(shallow, tmp_path / "calls.bed")


def test_a_beagle_file_takes_ids_and_labels_in_row_order(shallow, tmp_path):
    write_beagle(shallow, path := tmp_path / "in.beagle.gz")
    (tmp_path / "ids").write_text("\n".join(shallow.sample_id.values))
    (tmp_path / "labels").write_text("pop\n" + "\n".join(shallow.sample_label.values))
    ds = popscale.read(path, labels=tmp_path / "labels")
    np.testing.assert_allclose(ds.call_likelihood, shallow.call_likelihood, atol=2e-6)
    xr.testing.assert_equal(ds.sample_label, shallow.sample_label)
    xr.testing.assert_equal(popscale.read(path, ids=tmp_path / "ids").sample_id, shallow.sample_id)
    popscale.convert(path, output=tmp_path / "in.zarr")
    np.testing.assert_allclose(popscale.read(tmp_path / "in.zarr").call_likelihood, ds.call_likelihood, atol=1e-6)


def test_real_low_coverage_files_run(data):
    ds = popscale.read(data / "lowcov/ngsadmix/Demo1input.gz", labels=data / "lowcov/ngsadmix/Demo1pop.info")
    result = popscale.fit(ds, k=3)
    assert len(set(zip(result.sample_label.values, result.sample_ancestry.values.argmax(axis=1), strict=True))) == 3
    for path in data.glob("lowcov/kg*/*.vcf.gz"):
        ds = popscale.read(path, evidence="GL" if "kg1" in str(path) else "auto").isel(samples=slice(100))
        agree = popscale.phase(ds).call_genotype.sum("ploidy") == ds.call_genotype.sum("ploidy")
        assert agree.values[ds.call_genotype.values[..., 0] >= 0].mean() > 0.93
        assert np.isfinite(popscale.fit(ds, k=2).log_likelihood)


def test_real_haplotypes_are_phased_about_as_well_as_by_beagle(data):
    ds, genetic_map = real_people(data, 50)
    assert (
        phase_errors(popscale.phase(unphased(ds), map=genetic_map).call_genotype.values, ds.call_genotype.values)[1]
        < 2.3
    )
