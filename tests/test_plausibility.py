"""Files that cannot be a cohort's genotypes as they stand, and the ploidy that the calls show."""

import numpy as np
import plain
import pytest
import xarray as xr

import popscale
from popscale import InputError, OptionError, variables
from popscale.cohort.load import load_cohort
from popscale.cohort.survey import survey
from popscale.engine.executor import Resources, open_executor
from popscale.io.gvcf import with_reference_calls

SITES = 1200


@pytest.fixture(scope="module")
def calls():
    """Three populations of 20."""
    rng = np.random.default_rng(0)
    p = rng.uniform(0.1, 0.9, (SITES, 1))
    frequencies = rng.beta(8 * p, 8 * (1 - p), (SITES, 3)).repeat(20, axis=1)
    return np.sort(np.int8(rng.random((SITES, 60, 2)) < frequencies[..., None]))


def cohort_of(calls, contigs=("1",), alleles="AG"):
    """With the contigs in equal runs, sites 100 bases apart, and the pairs of alleles in turn."""
    pairs = np.array(list(alleles), object).reshape(-1, 2)
    return variables.dataset(
        sample_id=np.array([f"s{number}" for number in range(calls.shape[1])], object),
        contig_id=np.array(contigs, object),
        variant_contig=np.arange(len(calls)) * len(contigs) // len(calls),
        variant_position=100 + 100 * np.arange(len(calls)),
        variant_allele=np.resize(pairs, (len(calls), 2)),
        call_genotype=calls,
    )


def loaded(function, ds, **options):
    with open_executor(Resources(None, None, None), 0) as executor:
        return function(ds, executor, **options)


def without_refs(calls):
    return np.where((calls == 0).all(axis=2, keepdims=True), np.int8(-1), calls)


def test_variants_alone_are_refused_until_absent_calls_are_read_as_ref(calls, tmp_path):
    (path := tmp_path / "merged.vcf").write_text(plain.vcf_text(without_refs(calls)))
    for command in (popscale.qc, popscale.stratify, lambda ds: popscale.fit(ds, k=3), lambda ds: loaded(survey, ds)):
        with pytest.raises(InputError, match=r"no call is 0/0.*--absent-as-ref"):
            command(popscale.read(path))
    np.testing.assert_array_equal(popscale.read(path, absent_as_ref=True).call_genotype, calls)
    with pytest.raises(InputError, match=r"no call is 0/0 in 2 of its samples \(s58, s59\)"):
        loaded(load_cohort, cohort_of(np.hstack([calls[:, :58], without_refs(calls[:, 58:])])))


def test_missing_or_monomorphic_calls_are_refused_for_what_they_are(calls):
    for value, cause in ((-1, "every call is missing"), (0, "monomorphic"), (1, "monomorphic")):
        for function in (load_cohort, survey):
            with pytest.raises(InputError, match=cause):
                loaded(function, cohort_of(np.full_like(calls, value)))


def test_inbred_lines_crosses_and_copies_are_ordinary(calls, caplog):
    odd = calls.copy()
    odd[:, :10, 1], odd[:, 10], odd[:, 11], odd[:, 13] = odd[:, :10, 0], 1, (0, 1), odd[:, 12]
    found = loaded(survey, cohort_of(odd))
    assert np.flatnonzero(found.homozygous).tolist() == list(range(10))
    assert np.flatnonzero(found.copy_of != np.arange(60)).tolist() == [13] and found.copy_of[13] == 12
    assert loaded(survey, cohort_of(odd[:, :1]), varied=False).homozygous.all()
    assert not caplog.text


def test_repeated_records_count_once(calls):
    ds = cohort_of(calls)
    twice = ds.isel(variants=np.sort(np.append(np.arange(SITES), np.arange(300))))
    found = loaded(load_cohort, twice)
    np.testing.assert_array_equal(found.frequency, loaded(load_cohort, ds).frequency)
    assert found.implausible["repeated"].sum() == 300
    assert loaded(load_cohort, ds.assign(variant_position=0 * ds.variant_position + 1)).calls.loci == SITES


def test_overlapping_files_are_joined_only_if_their_people_are_the_same(calls, tmp_path):
    def saved(name, people, sites):
        reads = popscale.simulate_reads(cohort_of(calls[:, people]), depth=6).call_likelihood.values.reshape(SITES, -1)
        lines = [
            f"1_{100 + 100 * row} 0 2 " + " ".join(map("{:.4f}".format, reads[row])) for row in range(SITES)[sites]
        ]
        header = "marker allele1 allele2 " + " ".join(f"Ind{column // 3}" for column in range(30))
        (tmp_path / name).write_text("\n".join([header, *lines]))
        return tmp_path / name

    first = saved("a.beagle", slice(10), slice(500))
    joined = popscale.read(first, saved("b.beagle", slice(10), slice(400, 900)))
    np.testing.assert_array_equal(joined.variant_position, 100 + 100 * np.arange(900))
    with pytest.raises(InputError, match=r"100 variants of .* stand for other people"):
        popscale.read(first, saved("c.beagle", slice(10, 20), slice(400, 900)))


@pytest.mark.parametrize(("batch", "share"), [(slice(None, None, 2), 1), (slice(None, None, 12), 0.5), (slice(0), 1)])
def test_palindromes_are_left_out_if_a_batch_has_them_flipped(calls, caplog, batch, share):
    palindromes = np.flatnonzero(np.arange(SITES) % 5 == 4)
    flipped = calls.copy()
    flipped[palindromes[np.random.default_rng(0).random(len(palindromes)) < share], batch] ^= 1
    found = popscale.qc(cohort_of(flipped, alleles="AGCTACGTAT"), max_r2=1, relatives=False, pca=False)
    left_out = np.flatnonzero(found.qc_step_id.values[found.variant_qc_step] == "strand")
    size = len(range(60)[batch])
    np.testing.assert_array_equal(left_out, palindromes if size else [])
    assert (f"A/T and C/G SNPs alone part {size} samples" in caplog.text) == bool(size)


def test_one_persons_flipped_palindromes_are_told_by_a_models_frequencies(calls):
    palindromic, expected = np.arange(SITES) % 5 == 4, calls[:, 1:].mean(axis=(1, 2))
    for flipped in (palindromic, palindromic & False):
        ds = cohort_of(calls[:, :1] ^ flipped[:, None, None], alleles="AGCTACGTAT")
        found = loaded(lambda *given: load_cohort(*given, {"variant": np.ones(SITES, bool)}, expected), ds)
        np.testing.assert_array_equal(found.used["variant"], ~flipped)
    ds.variant_allele.values[~calls[:, 0].any(axis=1), 1] = "<NON_REF>"
    found = loaded(lambda *given: load_cohort(*given, {"variant": np.ones(SITES, bool)}, expected), ds)
    assert found.used["variant"].all()


def one_person(path, calls, blocks):
    """A file of the variants alone, or a gVCF with a block for each run of 0/0."""
    lines = ["##fileformat=VCFv4.2", "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT me".replace(" ", "\t")]
    last = 0
    for position, (a, b) in zip(range(100, 10**9, 100), calls.tolist(), strict=False):
        if a or b:
            lines += [f"1\t{last + 1}\t.\tC\t<NON_REF>\t.\t.\tEND={position - 1}\tGT:DP\t0/0:{last % 700}"] * blocks
            lines.append(f"1\t{position}\t.\tA\tG{',<NON_REF>' * blocks}\t.\t.\t.\tGT\t{a}/{b}")
            last = position
    path.write_text("\n".join(lines) + "\n")
    return path


def test_one_persons_unsaid_calls_are_read_at_a_models_sites(calls, tmp_path):
    model, own = cohort_of(calls), calls[:, 0]
    path = one_person(tmp_path / "variants.vcf", own, blocks=False)
    found = with_reference_calls(popscale.read(path, absent_as_ref=True), model, "the model")
    xr.testing.assert_equal(found.variant_position, model.variant_position)
    np.testing.assert_array_equal(found.call_genotype[:, 0], own)
    with pytest.raises(OptionError, match="a selection leaves out"):
        with_reference_calls(popscale.read(path, absent_as_ref=True, region="1:1-9000"), model, "the model")

    gvcf = popscale.read(one_person(tmp_path / "g.vcf", own, blocks=True))
    found = with_reference_calls(gvcf, model, "the model")
    is_variant = own.any(axis=1)[: found.sizes["variants"]]
    has_no_reads = np.maximum.accumulate(is_variant * found.variant_position.values) % 700 == 0
    expected = np.where((has_no_reads & ~is_variant)[:, None], -1, own[: len(is_variant)])
    assert len(is_variant) == np.flatnonzero(own.any(axis=1))[-1] + 1 and (expected < 0).any()
    np.testing.assert_array_equal(found.call_genotype[:, 0], expected)
    with pytest.raises(InputError, match="is not the genome's"):
        with_reference_calls(gvcf, cohort_of(calls, alleles="AGGA"), "the model")


def test_one_person_is_projected_alike_from_a_full_file_a_gvcf_and_variants_alone(calls, tmp_path):
    model = popscale.fit(cohort_of(calls[:, 1:]), k=3)
    expected = popscale.project(cohort_of(calls[:, :1]), model=model).sample_ancestry
    alone = one_person(tmp_path / "variants.vcf", calls[:, 0], blocks=False)
    with pytest.raises(InputError, match="no call is 0/0"):
        popscale.project(popscale.read(alone), model=model)
    for ds in (
        popscale.read(alone, absent_as_ref=True),
        popscale.read(one_person(tmp_path / "g.vcf", calls[:, 0], True)),
    ):
        np.testing.assert_allclose(popscale.project(ds, model=model).sample_ancestry, expected, atol=0.04)


@pytest.mark.parametrize("written", ["haploid", "doubled", "doubled, with sexes", "as PLINK 2 does", "likelihoods"])
def test_males_have_two_copies_of_the_ends_of_x_and_one_of_the_rest(calls, written):
    is_male, rows = np.arange(60) % 2 == 0, np.arange(SITES)
    one_copy = ((rows >= 700) & (rows < SITES - 40))[:, None] & is_male
    x = calls.copy()
    x[one_copy] = np.random.default_rng(0).permuted(x[one_copy], axis=1)[:, :1]
    if written == "haploid":
        x[one_copy, 1] = -2
    if written == "as PLINK 2 does":
        x[(rows >= 600)[:, None] & is_male & (x[..., 0] == x[..., 1]), 1] = -2
    x[[5, 610, 900]] = -1, -2
    ds = cohort_of(x, ("1", "X"))
    if written in ("doubled, with sexes", "likelihoods"):
        ds = ds.assign(variables.dataset(sample_sex=np.where(is_male, 1, 2)))
    if written == "likelihoods":
        ds = ds.assign(call_likelihood=popscale.simulate_reads(ds, depth=8).call_likelihood)

    found = loaded(survey, ds).ploidy.written_into(ds).call_genotype.values[..., 1] == -2
    # Where calls are not written haploid, the last heterozygote marks an end.
    assert (found != one_copy).any(axis=1).sum() <= (0 if written == "haploid" else 6)
    trials = loaded(load_cohort, ds, include="X").trials
    assert np.median(trials[600:700]) == np.median(trials[-40:]) == 120 and np.median(trials[700:-40]) == 90
