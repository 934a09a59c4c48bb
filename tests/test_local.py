import numpy as np
import pytest
import xarray as xr

import popscale
from pipelines.coalescent import populations
from pipelines.dbm_admix import adjusted_rand, with_relatives
from pipelines.local_cases import PEERS, Case, calibration, error, together, unphased
from popscale import InputError, OptionError
from popscale.engine import checkpoint
from popscale.local.haplotypes import Haplotypes


def renamed(ds, *contigs):
    """On these contigs, in equal parts."""
    indices = np.arange(ds.sizes["variants"]) * len(contigs) // ds.sizes["variants"]
    return ds.drop_dims("contigs").assign(
        contig_id=("contigs", np.array(contigs, object)), variant_contig=("variants", indices)
    )


def test_four_references_each_are_enough(painted):
    assert painted.ancestry_id.values.tolist() == ["pop1", "pop2", "pop3"]
    assert error(painted) < 6
    assert 10 < painted.generations < 35
    np.testing.assert_allclose(painted.sample_ancestry, painted.true_sample_ancestry, atol=0.1)
    np.testing.assert_allclose(painted.window_ancestry_probability.sum("ancestries"), 1, atol=1e-5)


def test_threads_change_no_bit_and_chunks_next_to_nothing(admixed, references, painted):
    xr.testing.assert_equal(popscale.local_ancestry(admixed, reference=references, threads=1), painted)
    assert abs(error(popscale.local_ancestry(admixed, reference=references, chunk_cm=3)) - error(painted)) < 0.1


def test_a_stopped_run_resumes(admixed, references, painted, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SECONDS_BETWEEN_SAVES", 0)
    popscale.local_ancestry(admixed, reference=references, k=3, work_dir=tmp_path)
    run, kinds = Haplotypes.run, []
    monkeypatch.setattr(
        Haplotypes, "run", lambda self, jobs: kinds.extend(str(job.work) for job in jobs) or run(self, jobs)
    )
    xr.testing.assert_equal(popscale.local_ancestry(admixed, reference=references, k=3, work_dir=tmp_path), painted)
    assert not any("Batch" in kind for kind in kinds)


def test_calls_follow_the_phase_of_the_input(founders, references):
    ds = popscale.simulate_admixture(
        founders.isel(samples=np.arange(102) % 34 >= 4), samples=24, switch_errors=0.5
    ).compute()
    result = popscale.local_ancestry(ds, reference=references)
    assert (result.call_ancestry != ds.true_call_ancestry).mean() < 0.08
    assert 0.25 < result.switch_error_rate < 0.8


def test_references_are_matched_by_place_and_alleles(admixed, references, painted, caplog):
    swapped = xr.DataArray(np.arange(references.sizes["variants"]) % 3 == 0, dims="variants")
    other = renamed(references, "chr1").assign(
        call_genotype=references.call_genotype ^ swapped.astype(np.int8),
        variant_allele=references.variant_allele.where(~swapped, references.variant_allele[:, ::-1]),
    )
    xr.testing.assert_equal(popscale.local_ancestry(admixed, reference=other).call_ancestry, painted.call_ancestry)
    fewer = popscale.local_ancestry(admixed, reference=other.isel(variants=slice(100, None, 2)))
    assert fewer.call_ancestry.min() == 0 and error(fewer) < 12
    with pytest.raises(InputError, match=r"Only \d+ of the input's 4,000 variants"):
        popscale.local_ancestry(admixed, reference=other.assign(variant_position=other.variant_position + 1))


def test_a_panel_may_name_samples_of_the_input_and_lack_an_ancestry(admixed, references):
    ds, truth = together(admixed, references), admixed.true_call_ancestry.values
    panel = dict(zip(references.sample_id.values, references.sample_label.values, strict=True))
    result = popscale.local_ancestry(ds, panel=panel)
    assert result.sample_is_reference.values.tolist() == [False] * 24 + [True] * 12
    assert error(result, truth) < 6
    partial = popscale.local_ancestry(ds, panel={name: label for name, label in panel.items() if label != "pop3"}, k=3)
    assert partial.ancestry_id.values.tolist() == ["pop1", "pop2", "A3"]
    assert error(partial, truth) < 12


def test_partly_admixed_references_do_little_harm(admixed, references):
    calls = references.call_genotype.values.copy()
    calls[:1500, 0, 0], calls[2500:, 4, 1] = calls[:1500, 11, 0], calls[2500:, 10, 1]
    assert (
        error(
            popscale.local_ancestry(
                admixed, reference=references.assign(call_genotype=(references.call_genotype.dims, calls))
            )
        )
        < 7
    )


def test_relatives_neither_echo_each_other_nor_make_ancestries(admixed, references):
    result = popscale.local_ancestry(with_relatives(admixed), reference=references)
    assert result.sizes["ancestries"] == 3 and error(result) < 8


def test_with_nothing_given_it_finds_the_ancestries(founders):
    result = popscale.local_ancestry(popscale.simulate_admixture(founders, samples=100).compute())
    assert result.sizes["ancestries"] == 3 and error(result, relabel=True) < 3


def test_contigs_are_linked_only_where_people_differ(founders, caplog):
    ds = renamed(founders, "1", "2")
    linked = popscale.local_ancestry(ds, k=3)
    assert linked.attrs["labels_linked"]
    assert adjusted_rand(linked.sample_ancestry.values.argmax(axis=1), np.arange(3).repeat(34)) == 1
    assert linked.sample_ancestry.max("ancestries").mean() > 0.9
    alike = popscale.local_ancestry(popscale.simulate_admixture(ds, samples=40).compute(), k=3)
    assert not alike.attrs["labels_linked"] and "sample_ancestry" not in alike
    assert "no genome-wide totals" in caplog.text


def test_a_model_carries_its_names_to_another_batch(admixed, painted, founders, tmp_path):
    popscale.save(painted, tmp_path)
    batch = popscale.simulate_admixture(founders, samples=6, generations=20, seed=5).compute()
    result = popscale.local_ancestry(batch, model=tmp_path)
    assert result.generations == painted.generations
    assert error(result) < 15
    with pytest.raises(InputError, match="neither variants nor samples"):
        popscale.local_ancestry(renamed(founders, "2"), model=tmp_path)


def test_a_model_carries_its_names_to_another_chromosome(founders):
    ds = renamed(founders, "1", "2")
    first = popscale.local_ancestry(ds.isel(variants=slice(2000)), k=3)
    second = popscale.local_ancestry(ds.isel(variants=slice(2000, None)), model=first)
    assert (second.sample_ancestry.argmax("ancestries") == first.sample_ancestry.argmax("ancestries")).mean() > 0.95


@pytest.mark.parametrize("second", [-2, -1, None])
def test_a_male_x_is_haploid_however_it_is_written(admixed, references, second):
    calls = admixed.call_genotype.values.copy()
    calls[:, :8, 1] = calls[:, :8, 0] if second is None else second
    calls[:, 9] = -1
    ds = renamed(admixed.assign(call_genotype=(admixed.call_genotype.dims, calls)), "chrX")
    found = popscale.local_ancestry(ds, reference=renamed(references, "X"), k=3).call_ancestry.values
    assert (found[:, :8, 1] == -2).all() and (found[:, 9] == -1).all() and (found[:, 10:] >= 0).all()
    assert (found[:, :8, 0] != admixed.true_call_ancestry.values[:, :8, 0]).mean() < 0.12


def test_a_sample_with_no_calls_changes_nobody_else(admixed, references, painted):
    calls = admixed.call_genotype.values.copy()
    calls[:, 9] = -1
    result = popscale.local_ancestry(
        admixed.assign(call_genotype=(admixed.call_genotype.dims, calls)), reference=references
    )
    others = {"samples": np.arange(24) != 9}
    assert error(result.isel(others)) < error(painted.isel(others)) + 0.5


def test_short_scaffolds_are_skipped_and_counted(admixed, references, caplog):
    parts = [renamed(each, *["1"] + [f"scaffold{n}" for n in range(99)]) for each in (admixed, references)]
    ds, others = (each.assign(variant_contig=(each.variant_contig - 97).clip(0)) for each in parts)
    found = popscale.local_ancestry(ds, reference=others).call_ancestry
    assert "Skipped 2 contigs" in caplog.text
    assert (found[3920:] == -1).all() and (found[:3920] >= 0).all()


def test_unphased_calls_and_reads_are_phased_first(admixed, references, painted):
    for ds in (unphased(admixed), popscale.simulate_reads(admixed, depth=8)):
        result = popscale.local_ancestry(ds, reference=references)
        assert result.attrs["rephased"] and result.call_genotype_phased.all()
        assert error(result) < 2 * error(painted) + 2


def test_unusable_input_is_refused(admixed, references):
    for ds, message in (
        (admixed.isel(variants=slice(None, None, 50)), "too sparse.*popscale fit"),
        (renamed(admixed, "0"), "no chromosome.*popscale fit"),
        (admixed.isel(variants=slice(None, None, -1)), "out of order"),
    ):
        with pytest.raises(InputError, match=message):
            popscale.local_ancestry(ds, reference=references)
    with pytest.raises(OptionError, match="K cannot be 2"):
        popscale.local_ancestry(admixed, reference=references, k=2)


@pytest.mark.parametrize("k", [1, 3])
def test_stratify_counts_close_populations(k):
    result = popscale.stratify(populations(k, 20, 8, 10_000, 0.03, seed=7))
    assert result.sizes["ancestries"] == k
    assert adjusted_rand(result.sample_population.values, np.arange(k).repeat(20)) >= 0.95


def test_stratify_takes_reads(founders):
    result = popscale.stratify(
        popscale.simulate_reads(founders, depth=np.linspace(1, 8, 102)[np.arange(102) * 7 % 102])
    )
    assert adjusted_rand(result.sample_population.values, np.arange(3).repeat(34)) == 1


def test_real_haplotypes_are_painted_better_than_by_the_peers(data):
    case, right = Case(data / "local-cases/chr22-3way"), []
    for size, share in ((2, 0.35), (16, 0.9)):
        for cohort, peer in (("g24", PEERS["chr22-3way"][size][1]), ("g8-switched", PEERS["chr22-3way"][size][3])):
            result = case.paint(case.read(cohort), size)
            assert error(result) < share * peer
            right.append(calibration(result))
    assert 0.85 < np.concatenate(right).mean() < 0.95


def test_markers_that_only_suit_fit_are_sent_there(data):
    for path in (data / "nonhuman/admixpipe/dx2003.filt2.bed", data / "admixture-hapmap3/hapmap3.bed"):
        with pytest.raises(InputError, match="popscale fit"):
            popscale.local_ancestry(popscale.read(path), k=2)


@pytest.mark.parametrize("prepare", [lambda ds: ds, unphased], ids=["phased", "unphased"])
def test_a_sample_gets_no_calls_on_a_contig_that_it_lacks(admixed, references, prepare):
    calls = admixed.call_genotype.values.copy()
    calls[2000:, 0] = -1
    ds = renamed(prepare(admixed.assign(call_genotype=(admixed.call_genotype.dims, calls))), "1", "2")
    result = popscale.local_ancestry(ds, reference=renamed(references, "1", "2"), k=3)
    np.testing.assert_array_equal(result.call_ancestry < 0, calls < 0)
    np.testing.assert_allclose(result.sample_ancestry[0], result.contig_ancestry[0, 0], atol=1e-6)


def test_no_calls_are_made_far_from_the_references_sites(admixed, references, tmp_path, caplog):
    result = popscale.local_ancestry(admixed, reference=references.isel(variants=slice(1500)), k=3)
    far = (result.variant_cm > result.variant_cm[1499] + 4).values
    np.testing.assert_array_equal((result.call_ancestry < 0).any(("samples", "ploidy")), far)
    assert f"get no calls: {far.sum():,} on" in caplog.text
    popscale.save(result, tmp_path)
    last = next(tmp_path.glob("*.msp.tsv")).read_text().splitlines()[-1].split("\t")
    assert last[5:] == [str(far.sum())] + ["-1"] * 48


def test_an_ancestry_with_no_references_is_found_in_real_people(data):
    ds = popscale.read(data / "kg1-chr22/chr22.snps.vcf.gz", labels=data / "kg1-chr22/labels.tsv").compute()
    mexicans, others = (ds.isel(samples=np.isin(ds.sample_label, each)) for each in ("MXL", ("CEU", "YRI")))
    result = popscale.local_ancestry(mexicans, reference=others, map=data / "kg1-chr22/chr22.map")
    assert 0.35 < result.sample_ancestry[:, 2].mean() < 0.65
