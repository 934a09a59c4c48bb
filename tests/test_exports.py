"""Outputs as their readers take them, and exports only of the haplotypes that were painted."""

import gzip
import os
import subprocess
import sys
from pathlib import Path

import cyvcf2
import numpy as np
import pandas as pd
import plain
import pytest
import xarray as xr

import popscale
from pipelines.local_cases import unphased
from popscale import InputError


def on_contigs(ds, *contigs):
    indices = np.arange(ds.sizes["variants"]) * len(contigs) // ds.sizes["variants"]
    return ds.drop_dims("contigs").assign(
        contig_id=("contigs", np.array(contigs, object)), variant_contig=("variants", indices)
    )


def cells_of(vcf):
    lines = gzip.decompress(vcf.read_bytes()).decode().splitlines()
    return [line.split("\t") for line in lines if line[0] != "#"]


def counts_by_tractors_rule(vcf, msp):
    """Dosages and haplotypes of each ancestry. Tractor splits each call at its bar, and takes the codes as text."""
    records, rows = cells_of(vcf), pd.read_table(msp, skiprows=1, dtype={"#chm": str})
    assert {record[0] for record in records} == set(rows["#chm"])
    alts = np.array([[call.split("|") for call in record[9:]] for record in records]) == "1"
    places = np.searchsorted(rows.epos, [int(record[1]) for record in records], side="right")
    return counts(alts, rows.iloc[places, 6:].to_numpy().reshape(alts.shape))


def counts(alts, ancestry):
    own = ancestry == np.arange(3)[:, None, None, None]
    return np.array([(own & alts).sum(axis=3), own.sum(axis=3)])


@pytest.fixture(scope="module")
def five_contigs(admixed, references, tmp_path_factory):
    """Unphased input with missing calls, males on X, and a sample that lacks a contig."""
    folder, contigs = tmp_path_factory.mktemp("five"), ("1", "2", "3", "4", "X")
    ds = on_contigs(unphased(admixed.isel(samples=slice(10))), *contigs).copy(deep=True)
    calls = ds.call_genotype.values
    calls[np.random.default_rng(0).random(calls.shape[:2]) < 0.03] = -1
    calls[:800, 0], calls[3200:, 1:4, 1] = -1, -2
    calls[3200:, 1:4, 0] = admixed.call_genotype.values[3200:, 1:4, 0]
    popscale.write(ds, folder / "in.vcf.gz")
    result = popscale.local_ancestry(
        popscale.read(folder / "in.vcf.gz"), reference=on_contigs(references, *contigs), k=3
    )
    popscale.save(result, folder)
    for layout in ("vcf", "flare"):
        popscale.export(folder, folder, format=layout)
    return folder, contigs, counts(result.call_genotype.values == 1, result.call_ancestry.values)


def test_each_contig_has_a_vcf_that_gives_our_dosages(five_contigs):
    folder, contigs, ours = five_contigs
    pairs = [(folder / f"in.chr{name}.matching.vcf.gz", folder / f"chr{name}.msp.tsv") for name in contigs]
    np.testing.assert_array_equal(np.concatenate([counts_by_tractors_rule(*pair) for pair in pairs], axis=2), ours)
    assert ours[1].sum(axis=0)[[0, -1], :2].tolist() == [[0, 2], [2, 1]]
    assert not (folder / "in.matching.vcf.gz").exists()


def test_tractors_own_scripts_give_our_dosages(five_contigs, tmp_path):
    if not (scripts := os.environ.get("POPSCALE_TRACTOR_SCRIPTS")):
        pytest.skip("needs POPSCALE_TRACTOR_SCRIPTS, the scripts folder of Tractor")
    folder, contigs, ours = five_contigs

    def extracted(script, stem, *options):
        options = "--vcf", folder / f"{stem}.vcf.gz", "--num-ancs", "3", "--output-dir", tmp_path, *options
        subprocess.run([sys.executable, Path(scripts) / script, *options], check=True)
        return [
            [pd.read_table(tmp_path / f"{stem}.anc{k}.{kind}.txt").iloc[:, 5:] for k in range(3)]
            for kind in ("dosage", "hapcount")
        ]

    parts = [
        extracted("extract_tracts.py", f"in.chr{c}.matching", "--msp", folder / f"chr{c}.msp.tsv") for c in contigs
    ]
    np.testing.assert_array_equal(np.concatenate(parts, axis=2), ours)
    np.testing.assert_array_equal(extracted("extract_tracts_flare.py", "in.anc"), ours)


def test_the_unphased_input_of_a_run_that_phased_it_is_refused(five_contigs, tmp_path):
    folder = five_contigs[0]
    with pytest.raises(InputError, match=r"give the \.phased\.vcf\.gz"):
        popscale.export(folder, tmp_path, format="vcf", genotypes=popscale.read(folder / "in.vcf.gz"))


def test_a_run_that_phases_does_not_replace_references_of_that_name(admixed, references, tmp_path):
    popscale.write(references.isel(variants=slice(400)), tmp_path / "in.phased.vcf.gz")
    popscale.write(unphased(admixed.isel(variants=slice(400), samples=slice(3))), tmp_path / "in.vcf.gz")
    before = (tmp_path / "in.phased.vcf.gz").read_bytes()
    known = "--reference", tmp_path / "*.phased.vcf.gz", "--panel", tmp_path / "in.phased.labels.tsv"
    done = plain.run("local", tmp_path / "in.vcf.gz", *known, "-k", 3, "-o", tmp_path)
    assert "in.phased.vcf.gz is an input of this run" in done.output
    assert (tmp_path / "in.phased.vcf.gz").read_bytes() == before


def test_a_few_unphased_calls_are_exported_with_their_likelier_phase(admixed, references, tmp_path):
    calls = admixed.call_genotype.values
    slashes = np.random.default_rng(0).random(calls.shape[:2]) < 0.008
    written = np.where(slashes[..., None], np.sort(calls), calls)
    ds = admixed.assign(
        call_genotype=(admixed.call_genotype.dims, written), call_genotype_phased=(("variants", "samples"), ~slashes)
    )
    result = popscale.local_ancestry(ds, reference=references, k=3)
    assert not result.attrs["rephased"]
    for layout, name in (("vcf", "matching"), ("flare", "anc"), ("corrected", "corrected")):
        popscale.export(result, tmp_path, format=layout, prefix="a")
        assert all(call[1] == "|" for record in cells_of(tmp_path / f"a.{name}.vcf.gz") for call in record[9:])
    exported = popscale.read(tmp_path / "a.matching.vcf.gz").call_genotype.values
    np.testing.assert_array_equal(exported[~slashes], calls[~slashes])
    np.testing.assert_array_equal(np.sort(exported), np.sort(calls))
    matters = slashes & (np.ptp(calls, axis=2) > 0) & (np.ptp(result.call_ancestry.values, axis=2) > 0)
    assert (exported == calls)[matters].mean() > 0.6


@pytest.mark.parametrize("has_checksums", [True, False])
def test_other_genotypes_than_those_painted_are_refused(painted, admixed, tmp_path, has_checksums):
    result = painted if has_checksums else painted.drop_vars("sample_haplotype_checksum")
    calls = admixed.call_genotype
    switched = xr.where(calls.variants // 100 % 2 == 0, calls, calls[..., ::-1].variable).transpose(*calls.dims)
    wrong = [calls.roll(samples=1), switched, calls[..., ::-1]]
    if has_checksums:
        wrong.append(calls.copy())
        wrong[-1][7, 3, 0] ^= 1
    for other in wrong:
        with pytest.raises(InputError, match="not the haplotypes that were painted"):
            popscale.export(result, tmp_path, format="flare", genotypes=admixed.assign(call_genotype=other))
    assert not list(tmp_path.iterdir())
    reordered = admixed.isel(samples=slice(None, None, -1)).chunk(variants=700, samples=5)
    popscale.export(result, tmp_path, format="vcf", genotypes=reordered, prefix="a")
    np.testing.assert_array_equal(popscale.read(tmp_path / "a.matching.vcf.gz").call_genotype, calls)


def test_htslib_keeps_the_ancestry_line_whatever_the_labels(painted, tmp_path):
    labels = np.array(["West-African", "West African", "1000G/Han"], object)
    popscale.export(painted.assign(ancestry_id=("ancestries", labels)), tmp_path, format="flare", prefix="a")
    header = cyvcf2.VCF(tmp_path / "a.anc.vcf.gz").raw_header
    assert "##ANCESTRY=<West_African_0=0,West_African_1=1,_1000G_Han=2>\n" in header


@pytest.mark.parametrize("ids", ["-a{}", "{}"], ids=["distinct", "repeated between families"])
def test_plink_takes_the_lists_of_qc(cohort, plink2, tmp_path, ids):
    ds = cohort.isel(samples=slice(40), variants=slice(500)).drop_dims("cnvs").copy(deep=True)
    ds.call_genotype[:250, 3] = -1
    popscale.write(ds, tmp_path / "in.bed")
    people = [(f"fam{n // 20}", ids.format(1 + (n % 20 if ids == "{}" else n))) for n in range(40)]
    (tmp_path / "in.fam").write_text("".join(f"{family} {name} 0 0 0 -9\n" for family, name in people))
    result = popscale.qc(popscale.read(tmp_path / "in.bed"))
    popscale.save(result, tmp_path)
    lists = {name: tmp_path / f"in.{name}.txt" for name in ("keep", "extract")}
    options = "--keep", lists["keep"], "--extract", lists["extract"]
    plink2("--bfile", tmp_path / "in", *options, "--make-bed", "--out", tmp_path / "out")
    theirs, ours = popscale.read(tmp_path / "out.bed"), popscale.read(tmp_path / "in.bed", **lists)
    assert theirs.sizes["samples"] == (result.sample_qc_step == 0).sum() < 40
    np.testing.assert_array_equal(theirs.call_genotype, ours.call_genotype)
