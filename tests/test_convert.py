import os
import subprocess

import cyvcf2
import numpy as np
import plain
import pytest
import xarray as xr
import zarr

import popscale
from popscale import InputError, OptionError, ResourceError


def assert_same_arrays(ours, theirs, left_out=()):
    ours, theirs = (zarr.open_group(path, mode="r") for path in (ours, theirs))
    for name in set(theirs.array_keys()) - {"region_index", *left_out}:
        np.testing.assert_array_equal(ours[name][...], theirs[name][...], err_msg=name)
        assert ours[name].attrs["_ARRAY_DIMENSIONS"] == theirs[name].attrs["_ARRAY_DIMENSIONS"]


def test_plink_converts_as_bio2zarr_does(fileset, tmp_path):
    from bio2zarr import plink

    plink.convert(fileset.with_suffix(""), tmp_path / "theirs.zarr", worker_processes=0, variants_chunk_size=4096)
    popscale.convert(fileset, output=tmp_path / "ours.zarr")
    assert_same_arrays(tmp_path / "ours.zarr", tmp_path / "theirs.zarr")
    ours, theirs = (popscale.read(tmp_path / name) for name in ("ours.zarr", "theirs.zarr"))
    np.testing.assert_array_equal(ours.region_index, theirs.region_index)
    xr.testing.assert_equal(popscale.fit(ours, k=2).sample_ancestry, popscale.fit(theirs, k=2).sample_ancestry)


@pytest.mark.parametrize(
    "name", ["kg3-genomewide-sparse/1KG_phase3_subset_chrX.vcf.gz", "kg3-chr22-seq-1mb/query_asw_chr22.vcf.gz"]
)
def test_real_vcfs_convert_as_bio2zarr_does(data, name, tmp_path):
    from bio2zarr import vcf

    vcf.convert([data / name], tmp_path / "theirs.zarr", worker_processes=0)
    popscale.convert(data / name, output=tmp_path / "ours.zarr")
    arrays = zarr.open_group(tmp_path / "theirs.zarr", mode="r").array_keys()
    fields = [name for name in arrays if name != name.lower()]
    assert_same_arrays(
        tmp_path / "ours.zarr", tmp_path / "theirs.zarr", [*fields, "filter_description", "contig_length"]
    )


def test_one_store_holds_snps_cnvs_and_labels(cohort, fileset, tmp_path):
    tables = {name: fileset.with_suffix(f".{name}.tsv") for name in ("cnv", "labels")}
    popscale.convert(fileset, output=tmp_path / "all.zarr", **tables)
    ds = popscale.read(tmp_path / "all.zarr")
    for name in ("cnv_copy_number", "cnv_start", "sample_label", "variant_position"):
        np.testing.assert_array_equal(ds[name], cohort[name])
    assert popscale.fit(ds, k=3).log_likelihood == popscale.fit(cohort, k=3).log_likelihood


def test_sgkit_works_on_our_store(cohort, tmp_path):
    import sgkit

    popscale.write(cohort, tmp_path / "a.zarr")
    counts = sgkit.count_variant_alleles(sgkit.load_dataset(tmp_path / "a.zarr")).variant_allele_count
    np.testing.assert_array_equal(counts.T, np.sum(plain.allele_counts(cohort.call_genotype.values), axis=2))


def test_sgkit_0_10_reads_what_we_write(cohort, needs, tmp_path):
    needs(python := os.environ.get("POPSCALE_SGKIT_PYTHON"), "POPSCALE_SGKIT_PYTHON, a Python with sgkit 0.10")
    # An all-zero chunk is what zarr 2 would misread if it were not written.
    ds = cohort.assign(call_genotype_phased=cohort.call_genotype_phased & False).chunk()
    popscale.write(ds, tmp_path / "a.zarr")
    popscale.save(result := popscale.fit(ds, k=3), tmp_path)
    script = """
import numpy, sgkit, zarr
assert sgkit.__version__.startswith("0.10") and zarr.__version__.startswith("2.")
ds = sgkit.load_dataset("a.zarr").assign(q=sgkit.load_dataset("result.zarr").sample_ancestry)
numpy.savez("seen.npz", **{name: v.values.astype(str) if v.dtype == object else v.values for name, v in ds.items()})
"""
    subprocess.run([python, "-c", script], cwd=tmp_path, check=True)
    seen = np.load(tmp_path / "seen.npz")
    for name, expected in ds.assign(q=result.sample_ancestry).items():
        np.testing.assert_array_equal(seen[name], expected, err_msg=name)


def test_a_failed_conversion_leaves_nothing(cohort, tmp_path):
    (tmp_path / "bad.vcf").write_text(
        plain.vcf_text(cohort.call_genotype.values[:50]) + "1\t99\t.\tA\tC\t.\t.\t.\tGT\t0/0\n"
    )
    with pytest.raises(InputError, match="1:99"):
        popscale.convert(tmp_path / "bad.vcf", output=tmp_path / "a.zarr")
    assert [path.name for path in tmp_path.iterdir()] == ["bad.vcf"]


@pytest.mark.parametrize(("existing", "output"), [("a.zarr", "a.zarr"), ("a.fam", "a.bed")])
def test_nothing_is_replaced(cohort, tmp_path, existing, output):
    (tmp_path / existing).write_text("mine")
    with pytest.raises(ResourceError, match="exists already"):
        popscale.write(cohort, tmp_path / output)
    assert list(plain.contents(tmp_path).values()) == [b"mine"]


def test_a_simulation_depends_on_its_seed_and_not_its_chunks(monkeypatch):
    def calls(seed):
        return popscale.simulate_cohort(samples=50, variants=200, k=2, seed=seed).call_genotype.values

    first = calls(0)
    monkeypatch.setattr("popscale.simulate.cohort.CHUNK_CALLS", 1000)
    np.testing.assert_array_equal(calls(0), first)
    assert (calls(1) != first).any()


def test_a_simulation_has_the_drift_and_shares_asked_for():
    ds = popscale.simulate_cohort(samples=2000, variants=5000, k=2, fst=0.05, admixed=0.25, missing=0.2)
    a, b = ds.true_variant_ancestry_frequency.values.T
    assert ((a - b) ** 2).sum() / (a * (1 - b) + b * (1 - a)).sum() == pytest.approx(0.05, rel=0.1)
    assert (ds.sample_label == "admixed").mean() == pytest.approx(0.25, abs=0.03)
    assert ds.call_genotype_mask.values.mean() == pytest.approx(0.2, abs=0.002)
    with pytest.raises(OptionError, match="--missing cannot be 2"):
        popscale.simulate_cohort(samples=5, variants=5, k=2, missing=2)


SITES = """##fileformat=VCFv4.2
##contig=<ID=1,length=5000000>
##FILTER=<ID=q10,Description="">
##FILTER=<ID=s50,Description="">
##INFO=<ID=END,Number=1,Type=Integer,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=PS,Number=1,Type=Integer,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b
1 100 . A G 29.5 PASS . GT:PS 0|1:100 0/0:.
1 200 . AT A 3 q10;s50 . GT:PS 1|0:100 0/1:.
1 4000300 . C <DEL> . . END=4000900 GT:PS 0|1:4000300 1/1:.
""".replace(" ", "\t")


@pytest.mark.parametrize("through", [None, "ours", "bio2zarr"])
def test_a_vcf_keeps_its_filters_qualities_ends_and_phase_sets(tmp_path, through):
    (source := tmp_path / "in.vcf").write_text(SITES)
    if through == "bio2zarr":
        from bio2zarr import vcf

        vcf.convert([source], source := tmp_path / "theirs.zarr", worker_processes=0)
    if through:
        popscale.convert(source, output=(source := tmp_path / "ours.zarr"))
    popscale.convert(source, output=tmp_path / "out.vcf.gz")
    written = cyvcf2.VCF(tmp_path / "out.vcf.gz")
    assert "".join(map(str, written)) == SITES[SITES.index("1\t100") :]
    assert through != "bio2zarr" or written.seqlens == [5_000_000]


def test_a_vcf_keeps_dosages(cohort, tmp_path):
    ds = cohort.isel(variants=slice(200), samples=slice(20)).drop_dims("cnvs")
    dosages = np.random.default_rng(0).uniform(1.1, 1.9, (200, 20)).astype(np.float32)
    dosages[0, :3] = 0, 2, np.nan
    popscale.write(ds.assign(call_dosage=(("variants", "samples"), dosages)), tmp_path / "a.vcf.gz")
    by_htslib = [record.format("DS")[:, 0] for record in cyvcf2.VCF(tmp_path / "a.vcf.gz")]
    np.testing.assert_allclose(by_htslib, dosages, atol=6e-4)
    np.testing.assert_allclose(popscale.read(tmp_path / "a.vcf.gz").call_dosage[1:], dosages[1:], atol=6e-4)
