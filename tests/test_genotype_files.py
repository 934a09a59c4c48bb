import gzip
import shutil
from pathlib import Path

import cyvcf2
import dask
import numpy as np
import plain
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import popscale
from popscale import InputError
from popscale.io import plink, vcf


def random_calls(seed, loci=20, samples=9, alleles=2, haploid=0.0):
    rng = np.random.default_rng(seed)
    calls = rng.integers(-1, alleles, (loci, samples, 2), np.int8)
    calls[..., 1][rng.random((loci, samples)) < haploid] = -2
    return calls


def save_vcf(folder, text, form):
    """htslib writes the compressed forms."""
    source = Path(folder) / "plain.vcf"
    source.write_text(text)
    if form == "gzip":
        (path := source.with_suffix(".vcf.gz")).write_bytes(gzip.compress(text.encode()))
        return path
    if form == "vcf":
        return source
    path, mode = {"bgzf": ("blocks.vcf.gz", "wz"), "bcf": ("calls.bcf", "wb"), "raw-bcf": ("raw.bcf", "wbu")}[form]
    reader = cyvcf2.VCF(source)
    writer = cyvcf2.Writer(source.with_name(path), reader, mode=mode)
    for record in reader:
        writer.write_record(record)
    writer.close()
    # Even with no compression, htslib writes blocks with checksums.
    if form == "raw-bcf" and (content := source.with_name(path).read_bytes()).startswith(b"\x1f\x8b"):
        source.with_name(path).write_bytes(gzip.decompress(content))
    return source.with_name(path)


FORMS = ["vcf", "gzip", "bgzf", "bcf", "raw-bcf"]


@given(
    seed=st.integers(0, 2**32),
    samples=st.integers(1, 40),
    alleles=st.sampled_from([2, 3, 12, 100]),
    haploid=st.sampled_from([0, 0.3, 1]),
    separator=st.sampled_from("/|"),
    extra=st.sampled_from(["", ":17"]),
)
@pytest.mark.parametrize("form", FORMS)
def test_vcf_calls_are_read_as_written(tmp_path_factory, form, seed, samples, alleles, haploid, separator, extra):
    calls = random_calls(seed, 7, samples, alleles, haploid)
    text = plain.vcf_text(calls, separator=separator, extra=extra)
    ds = popscale.read(save_vcf(tmp_path_factory.mktemp("vcf"), text, form))
    np.testing.assert_array_equal(ds.call_genotype, calls)
    np.testing.assert_array_equal(ds.call_genotype_phased, (calls[..., 1] != -2) & (separator == "|"))
    assert ds.variant_id.values.tolist() == [f"v{row}" for row in range(7)]


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("scan_bytes", [997, 20_011])
def test_a_vcf_split_between_tasks_loses_and_repeats_nothing(tmp_path, monkeypatch, form, scan_bytes):
    monkeypatch.setattr(vcf, "_BYTES_PER_SCAN", scan_bytes)
    monkeypatch.setattr(vcf, "_BYTES_PER_CHUNK", 50_000)
    calls = random_calls(0, 400, 300)
    ds = popscale.read(save_vcf(tmp_path, plain.vcf_text(calls), form))
    assert len(ds.call_genotype.chunks[0]) > 5
    np.testing.assert_array_equal(ds.call_genotype, calls)


@pytest.mark.parametrize(
    "change",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: "\ufeff" + text,
        lambda text: text.rstrip("\n"),
        lambda text: text.replace("\n1\t3\t", "\n\n1\t3\t") + "\n\n",
        lambda text: text.replace("\n", "\t\n"),
    ],
)
def test_vcf_text_as_editors_save_it(tmp_path, change):
    calls = random_calls(0)
    (tmp_path / "a.vcf").write_bytes(change(plain.vcf_text(calls)).encode())
    np.testing.assert_array_equal(popscale.read(tmp_path / "a.vcf").call_genotype, calls)


@pytest.mark.parametrize(
    ("last_call", "message"),
    [
        ("\t0/1/1", "1:20: sample s8 has a polyploid call"),
        ("\t0/2", "s8 has an allele that ALT does not list"),
        ("\tA/C", "s8 is no genotype"),
        ("", "ends before sample s8"),
        ("\t0/1\t0/1", "more calls than the header has samples"),
    ],
)
def test_a_bad_call_is_named(tmp_path, last_call, message):
    text = plain.vcf_text(random_calls(0)).rpartition("\t")[0] + last_call + "\n"
    for form in ("vcf", "bcf") if "polyploid" in message else ("vcf",):
        with pytest.raises(InputError, match=message):
            popscale.read(save_vcf(tmp_path, text, form)).compute()


@given(seed=st.integers(0, 2**32), cut=st.booleans())
@pytest.mark.parametrize("form", FORMS)
def test_a_damaged_vcf_gives_calls_or_a_clear_error(tmp_path_factory, form, seed, cut):
    calls, rng = random_calls(1, loci=60), np.random.default_rng(seed)
    path = save_vcf(tmp_path_factory.mktemp("vcf"), plain.vcf_text(calls), form)
    content = bytearray(path.read_bytes())
    at = rng.integers(len(content))
    content[at] = rng.integers(256)
    path.write_bytes(content[:at] if cut else content)
    try:
        found = popscale.read(path).call_genotype.values
    except InputError as error:
        assert path.name in str(error)
    else:
        if form in ("vcf", "raw-bcf"):  # No checksum, so a changed byte may be a valid one.
            assert found.shape[2] == 2 and found.min() >= -2
        else:
            np.testing.assert_array_equal(found, calls)


@pytest.fixture
def copied(fileset, tmp_path):
    for extension in plink.EXTENSIONS:
        shutil.copy(fileset.with_suffix(extension), tmp_path)
    return tmp_path / fileset.name


def test_bed_codes_follow_the_specification(tmp_path):
    # The example of PLINK 1.9's format reference: GG, AA, missing, AA, AA, AA, where the alleles are G and A.
    (tmp_path / "a.bed").write_bytes(bytes([0x6C, 0x1B, 0x01, 0xDC, 0x0F]))
    (tmp_path / "a.bim").write_text("1 snp1 0 1 G A\n")
    (tmp_path / "a.fam").write_text("".join(f"{family} {person} 0 0 1 0\n" for family in "12" for person in "123"))
    ds = popscale.read(tmp_path / "a")
    assert ds.variant_allele.values.tolist() == [["A", "G"]]
    assert ds.call_genotype.values.sum(axis=2).tolist() == [[2, 0, -2, 0, 0, 0]]
    assert ds.sample_id.values.tolist() == ["1_1", "1_2", "1_3", "2_1", "2_2", "2_3"]


def test_a_fileset_round_trips_through_chunks_in_both_directions(cohort, fileset, monkeypatch):
    monkeypatch.setattr(plink, "chunk_shape", lambda samples: (700, 64))
    for ds in (popscale.read(fileset), popscale.read([fileset.with_suffix(".fam"), fileset.with_suffix("")])):
        np.testing.assert_array_equal(ds.call_genotype, np.sort(cohort.call_genotype))


@pytest.mark.parametrize(
    ("extension", "change", "message"),
    [
        (".bed", lambda data: data[:-7], "cut short"),
        (".bed", lambda data: b"", "not a PLINK 1"),
        (".bed", lambda data: data[:2] + b"\0" + data[3:], "sample-major"),
        (".bim", lambda data: data.split(b"\n", 1)[1], "room for 3,000 variants"),
        (".bim", lambda data: data.replace(b"\t10000\t", b"\tten\t", 1), "line 2: 'ten' is no position"),
        (".bim", lambda data: data.replace(b"\tsnp3\t", b"\t", 1), "line 3: expected six columns"),
        (".fam", lambda data: data.split(b"\n", 10)[10], "room for about 204 samples"),
        (".fam", lambda data: data.split(b"\n", 1)[1], "holds calls for more"),
        (".fam", lambda data: data + b"x x 0 0 0 -9\n", "holds calls for fewer"),
        (".fam", lambda data: b"", "is empty"),
    ],
)
def test_a_broken_fileset_is_explained(copied, extension, change, message):
    path = copied.with_suffix(extension)
    path.write_bytes(change(path.read_bytes()))
    with pytest.raises(InputError, match=message):
        popscale.read(copied)


def test_missing_files_are_named(copied):
    with pytest.raises(InputError, match=r"absent\.vcf does not exist"):
        popscale.read(copied.with_name("absent.vcf"))
    copied.with_suffix(".bim").unlink()
    with pytest.raises(InputError, match=r"cohort\.bim does not exist"):
        popscale.read(copied)


def test_reading_computes_no_calls(fileset, tmp_path):
    def refuse(*args, **kwargs):
        raise AssertionError("computed")

    ds = popscale.read(fileset)
    popscale.write(ds.assign(variant_position=ds.variant_position + 1), tmp_path / "a.zarr")
    with dask.config.set(scheduler=refuse):
        ds = popscale.read(fileset, tmp_path / "a.zarr", cnv=fileset.with_suffix(".cnv.tsv"))
    assert ds.call_genotype.chunks and ds.sizes["variants"] == 6000


def test_files_are_joined_by_sample_id(tmp_path):
    first, second = random_calls(0, 5, 3), random_calls(1, 4, 3, alleles=3)
    (tmp_path / "chr2.vcf").write_text(plain.vcf_text(first, ["a", "b", "c"], contig="2"))
    (tmp_path / "chr10.vcf").write_text(plain.vcf_text(second, ["d", "c", "a"], contig="10"))
    ds = popscale.read(tmp_path / "chr*.vcf")
    expected = np.full((9, 4, 2), -1)
    expected[:5, :3], expected[5:, [3, 2, 0]] = first, second
    np.testing.assert_array_equal(ds.call_genotype, expected)
    assert ds.sample_id.values.tolist() == ["a", "b", "c", "d"]
    assert ds.contig_id.values[ds.variant_contig].tolist() == ["2"] * 5 + ["10"] * 4
    assert ds.variant_allele.values[0].tolist() == ["A", "C", ""]

    (tmp_path / "other.vcf").write_text(plain.vcf_text(first, ["x", "y", "z"]))
    with pytest.raises(InputError, match="shares no sample ids"):
        popscale.read(tmp_path / "chr2.vcf", tmp_path / "other.vcf")


def test_a_later_file_supplies_sex_and_labels_but_may_not_repeat_variants(cohort, tmp_path):
    ds = cohort.drop_dims("cnvs").assign(sample_sex=("samples", np.resize([1, 2], 203)))
    popscale.write(ds.isel(variants=slice(100), samples=slice(50)), tmp_path / "a.zarr")
    popscale.write(ds.isel(variants=slice(100, 200)), tmp_path / "b.zarr")
    popscale.write(ds.isel(variants=slice(100)), tmp_path / "c.zarr")
    joined = popscale.read(tmp_path / "a.zarr", tmp_path / "b.zarr")
    xr.testing.assert_equal(joined[["sample_sex", "sample_label"]], ds[["sample_sex", "sample_label"]])
    with pytest.raises(InputError, match="in an earlier input too"):
        popscale.read(tmp_path / "a.zarr", tmp_path / "c.zarr")


def test_a_damaged_or_lost_chunk_is_named(cohort, tmp_path):
    popscale.write(cohort, tmp_path / "a.zarr")
    chunk = tmp_path / "a.zarr/call_genotype/0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:1000])
    with pytest.raises(InputError, match="call_genotype has a damaged chunk"):
        popscale.fit(popscale.read(tmp_path / "a.zarr"), k=2)
    chunk.unlink()
    with pytest.raises(InputError, match="call_genotype has 0 of its 1 chunks"):
        popscale.read(tmp_path / "a.zarr")


def test_every_format_gives_the_same_fit(cohort, fileset, tmp_path):
    import sgkit

    expected = popscale.fit(popscale.read(fileset), k=3).sample_ancestry
    text = plain.vcf_text(cohort.call_genotype.values)
    popscale.convert(fileset, output=tmp_path / "ours.zarr")
    theirs = sgkit.create_genotype_call_dataset(
        variant_contig_names=["1"],
        variant_contig=np.zeros(3000, int),
        variant_position=np.arange(3000),
        variant_allele=cohort.variant_allele.values.astype("S"),
        sample_id=cohort.sample_id.values.astype(str),
        call_genotype=cohort.call_genotype.values,
    )
    for version in (2, 3):
        theirs.chunk(variants=500, samples=50).to_zarr(tmp_path / f"sgkit{version}.zarr", zarr_format=version)
    for path in (save_vcf(tmp_path, text, "bgzf"), save_vcf(tmp_path, text, "bcf"), *tmp_path.glob("*.zarr")):
        xr.testing.assert_equal(popscale.fit(popscale.read(path), k=3).sample_ancestry, expected)
