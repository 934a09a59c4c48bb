"""PLINK's and EIGENSOFT's filesets, in the forms in which users have them."""

import gzip
import logging

import numpy as np
import pytest
from upath import UPath

import popscale
from popscale import InputError, variables
from popscale.io import eigenstrat
from popscale.io.tables import zstd

SAMPLES, VARIANTS = 7, 30
#: ALT alleles, or -1.
COUNTS = np.random.default_rng(1).integers(-1, 3, (VARIANTS, SAMPLES))
IDS = [f"s{index}" for index in range(SAMPLES)]


def alt_counts(ds):
    return ds.call_genotype.values.sum(axis=2).clip(-1)


def cohort_of(counts, ids):
    return variables.dataset(
        sample_id=np.array(ids, object),
        contig_id=np.array(["1"], object),
        variant_contig=np.zeros(len(counts), int),
        variant_position=np.arange(len(counts)) + 1,
        variant_id=np.array([f"rs{index}" for index in range(len(counts))], object),
        variant_allele=np.full((len(counts), 2), ["A", "G"], object),
        call_genotype=np.array([[0, 0], [0, 1], [1, 1], [-1, -1]], np.int8)[counts],
    )


def rewrite(path, change):
    path.write_text("".join(change(line.split()) + "\n" for line in path.read_text().splitlines()))


@pytest.fixture
def bed(tmp_path):
    popscale.write(cohort_of(COUNTS, IDS), tmp_path / "a.bed")
    return tmp_path / "a.bed"


@pytest.mark.parametrize(
    ("extension", "change"),
    [
        (".fam", lambda cells: " ".join([*cells, "1.5", "NA"])),
        (".fam", lambda cells: "\t".join([*cells, "a remark" * (cells[1] == "s2")])),
        (".fam", lambda cells: " ".join(cells[:5])),
        (".fam", lambda cells: ", ".join(cells)),
        (".fam", lambda cells: " ".join(f'"{cell}"' for cell in cells)),
        (".fam", lambda cells: "FID IID PAT MAT SEX PHENO\n" * (cells[1] == "s0") + " ".join(cells)),
        (".fam", lambda cells: "# sorted by IID\n" * (cells[1] == "s0") + " ".join(cells)),
        (".bim", lambda cells: "\t".join(cells[:2] + cells[3:])),
        (".bim", lambda cells: " ".join(cells[:2]) + "\t" + "\t".join(cells[2:])),
        (".bim", lambda cells: " ".join([*cells, "0.3"])),
    ],
)
def test_the_lists_of_a_fileset_may_have_more_or_fewer_columns(bed, extension, change):
    expected = popscale.read(bed).compute()
    rewrite(bed.with_suffix(extension), change)
    assert popscale.read(bed).identical(expected)


def test_a_space_within_an_id_shifts_no_column(bed):
    rewrite(bed.with_suffix(".fam"), lambda cells: " ".join(cells).replace("s2 0", "s 2 0"))
    with pytest.raises(InputError, match="line 3: expected six columns"):
        popscale.read(bed)


def test_a_pgen_goes_with_any_form_of_its_lists(bed, plink2):
    for name, form in (("zst", "--make-pgen vzs"), ("bim", "--make-bpgen")):
        plink2("--bfile", bed.with_suffix(""), *form.split(), "--out", bed.with_name(name))
    for name in ("zst", "zst.pgen", "zst.pvar.zst", "bim", "bim.bim", "bim.pgen"):
        assert (
            popscale.read(bed.with_name(name))
            .drop_vars("call_genotype_phased")
            .equals(popscale.read(bed).drop_vars("call_genotype_phased"))
        )
    pvar = bed.with_name("zst.pvar.zst")
    pvar.write_bytes(zstd.compress(zstd.decompress(pvar.read_bytes()))[:-9])
    with pytest.raises(InputError, match=r"zst\.pvar\.zst is cut short"):
        popscale.read(pvar)


def test_a_pvar_s_filters_count(bed, plink2):
    plink2("--bfile", bed.with_suffix(""), "--make-pgen", "--out", bed.with_name("b"))
    filters = {"ID": "FILTER", "rs1": "low", "rs2": "."}
    rewrite(bed.with_name("b.pvar"), lambda cells: "\t".join([*cells, filters.get(cells[2], "PASS")]))
    np.testing.assert_array_equal(alt_counts(popscale.read(bed.with_name("b"))), np.delete(COUNTS, 1, axis=0))
    np.testing.assert_array_equal(alt_counts(popscale.read(bed.with_name("b"), keep_filtered=True)), COUNTS)


def test_a_last_sample_that_starts_homozygous_is_no_padding(tmp_path):
    counts = np.random.default_rng(0).integers(0, 3, (1200, SAMPLES))
    counts[:1100, -1] = 2
    popscale.write(cohort_of(counts, IDS), tmp_path / "a.bed")
    np.testing.assert_array_equal(alt_counts(popscale.read(tmp_path / "a.bed")), counts)


@pytest.mark.parametrize("name", ["a b", "#h", "a\tb", "", "0"])
def test_an_id_that_plink_cannot_read_is_not_written(tmp_path, name):
    with pytest.raises(InputError, match="--ids"):
        popscale.write(cohort_of(COUNTS, [name, *IDS[1:]]), tmp_path / "a.bed")
    assert not list(tmp_path.iterdir())


def test_families_survive_a_conversion(bed):
    fam = "".join(f"f{index // 4}\t{index % 4 + 1}\t0\t0\t1\t-9\n" for index in range(SAMPLES))
    bed.with_suffix(".fam").write_text(fam)
    popscale.convert(bed, output=bed.with_name("b.bed"))
    assert bed.with_name("b.fam").read_text() == fam


def test_a_negative_position_excludes_a_variant(bed):
    rewrite(bed.with_suffix(".bim"), lambda cells: " ".join(cells).replace(" 0 2 ", " 0 -2 "))
    np.testing.assert_array_equal(alt_counts(popscale.read(bed)), np.delete(COUNTS, 1, axis=0))


def test_patterns_are_expanded(bed):
    for number in (10, 11, 2):
        ds = cohort_of(COUNTS, IDS).assign(contig_id=("contigs", [str(number)]))
        popscale.write(ds, bed.with_name(f"r{number}.bed"))
    assert popscale.read(bed.with_name("r??.bed")).attrs["inputs"] == ["r10.bed", "r11.bed"]
    assert popscale.read(bed.with_name("r[2-9].*")).attrs["inputs"] == ["r2.bed"]


@pytest.mark.parametrize(
    ("calls", "alleles", "counts"),
    [
        (["A - C C", "- - C T", "A A T T"], [["A", "-"], ["C", "T"]], [[1, 2, 0], [0, 1, 2]]),
        (["A G C C", "- - - -", "A A C C"], [["A", "G"], ["C", "0"]], [[1, -1, 0], [0, -1, 0]]),
    ],
    ids=["a deletion", "no call"],
)
def test_a_dash_in_a_ped(tmp_path, calls, alleles, counts):
    (tmp_path / "a.map").write_text("1 gone 0 -5\n1 a 0 10\n1 b 0 20\n")
    (tmp_path / "a.ped").write_text("".join(f"f s{at} 0 0 1 -9 A A {line}\n" for at, line in enumerate(calls)))
    ds = popscale.read(tmp_path / "a.ped")
    assert (ds.variant_allele.values.tolist(), alt_counts(ds).tolist()) == (alleles, counts)


@pytest.mark.parametrize(
    "text",
    [
        "ID_1 ID_2 missing sex\n0 0 0 D\n" + "".join(f"f n{index} 0 1\n" for index in range(SAMPLES)),
        "ID\n0\n" + "".join(f"n{index}\n" for index in range(SAMPLES)),
        "".join(f"s{index} s{index} f n{index}\n" for index in reversed(range(SAMPLES))),
        "old,new,remark\n" + "".join(f"s{index},n{index},seen\n" for index in reversed(range(SAMPLES))),
    ],
    ids=["sample", "sample of one column", "update-ids", "pairs"],
)
def test_files_of_new_ids(bed, text):
    bed.with_name("ids").write_text(text)
    assert popscale.read(bed, ids=bed.with_name("ids")).sample_id.values.tolist() == [f"n{i}" for i in range(SAMPLES)]


def packed_rows(counts, least_bytes=0):
    """Two bits for the copies of REF, with the first call highest."""
    codes = np.where(counts < 0, 3, 2 - counts)
    bits = np.stack([codes >> 1, codes & 1], axis=2).reshape(len(codes), -1)
    return b"".join(np.packbits(row).tobytes().ljust(least_bytes, b"\0") for row in bits)


TEXT = "".join("".join("2109"[count] for count in row) + "\n" for row in COUNTS).encode()
GENOS = {
    "a.geno": TEXT,
    "a.eigenstratgeno": b"\xef\xbb\xbf" + TEXT.replace(b"\n", b"\r\n") + b"\r\n",
    "a.geno.txt": TEXT.strip(),
    "a.geno.gz": gzip.compress(TEXT),
    "a.packedancestrymapgeno": b"GENO       7      30 0 0".ljust(48, b"\0") + packed_rows(COUNTS, 48),
    "a.tgeno": b"TGENO       7      30 0 0".ljust(48, b"\0") + packed_rows(COUNTS.T),
}


@pytest.fixture
def prefix(tmp_path):
    (tmp_path / "a.ind").write_text("".join(f"  s{at} {'MFU'[at % 3]}  P{at % 2}\n" for at in range(SAMPLES)))
    sites = (f"  rs{at}\t{1 if at else 90}  0.01  {at + 1} A {'G' if at else 'X'}\n" for at in range(VARIANTS))
    (tmp_path / "a.snp").write_text("".join(sites))
    return tmp_path / "a"


@pytest.mark.parametrize("chunk", [(100, 100), (9, 2)])
@pytest.mark.parametrize("name", GENOS)
def test_each_form_of_eigenstrat(prefix, monkeypatch, name, chunk):
    monkeypatch.setattr(eigenstrat, "chunk_shape", lambda samples: chunk)
    prefix.with_name(name).write_bytes(GENOS[name])
    for given in (prefix, prefix.with_suffix(".snp"), prefix.with_name(name)):
        ds = popscale.read(given)
        np.testing.assert_array_equal(alt_counts(ds), COUNTS)
    assert ds.variant_allele.values[:2].tolist() == [["A", "0"], ["A", "G"]]
    assert ds.contig_id.values.tolist() == ["MT", "1"]
    assert (ds.sample_sex.values[:3].tolist(), ds.sample_label.values[:2].tolist()) == ([1, 2, 0], ["P0", "P1"])


@pytest.mark.parametrize("name", GENOS)
def test_eigenstrat_from_a_url(prefix, monkeypatch, name):
    monkeypatch.setattr(eigenstrat, "chunk_shape", lambda samples: (9, 2))
    folder = UPath(f"memory://{prefix.parent.name}")
    (folder / name).write_bytes(GENOS[name])
    for extension in (".ind", ".snp"):
        (folder / f"a{extension}").write_bytes(prefix.with_suffix(extension).read_bytes())
    np.testing.assert_array_equal(alt_counts(popscale.read(folder / "a")), COUNTS)


def test_a_sorted_ind_is_noticed(prefix, caplog):
    """The hash is the one that convertf writes for these ids."""
    prefix.with_suffix(".geno").write_bytes(GENOS["a.tgeno"].replace(b" 0 0" + bytes(7), b" 919b3244 0", 1))
    popscale.read(prefix)
    assert not caplog.records
    lines = prefix.with_suffix(".ind").read_text().splitlines(keepends=True)
    prefix.with_suffix(".ind").write_text("".join(reversed(lines)))
    popscale.read(prefix)
    assert "wrong if the .ind was sorted" in caplog.text


def test_samples_marked_ignore_are_left_out(prefix):
    prefix.with_suffix(".geno").write_bytes(TEXT)
    rewrite(prefix.with_suffix(".ind"), lambda cells: " ".join(cells).replace("P1", "Ignore"))
    np.testing.assert_array_equal(alt_counts(popscale.read(prefix)), COUNTS[:, ::2])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (TEXT[:-8], "room for 29.0 lines"),
        (TEXT + TEXT[:8], "room for 31.0 lines"),
        (TEXT.replace(b"\n", b"0\n"), "calls for more samples"),
        (TEXT[:17] + b"3" + TEXT[18:], "line 3: expected a 0, 1, 2 or 9"),
        (TEXT[:15] + b"0\n" + TEXT[17:], "line 3: expected a 0, 1, 2 or 9"),
        (b"rs1 s0 2\n", "neither packed nor text"),
        (GENOS["a.tgeno"][:-1], "cut short"),
        (GENOS["a.packedancestrymapgeno"].replace(b" 7 ", b" 8 ", 1), "holds 8 samples"),
    ],
)
def test_a_broken_geno_is_explained(prefix, content, message):
    prefix.with_suffix(".geno").write_bytes(content)
    with pytest.raises(InputError, match=message):
        popscale.read(prefix).compute()


@pytest.mark.parametrize("name", ["HumanOrigins249_tiny.eigenstratgeno", "oase.geno"])
def test_real_eigenstrat_files_give_the_calls_of_their_plink_copies(data, caplog, name):
    path = data / "eigenstrat" / name
    with caplog.at_level(logging.WARNING, "popscale"):
        ours, copy = popscale.read(path), popscale.read(path.with_suffix(".bed"))
    assert not caplog.records
    for same in ("sample_id", "sample_sex", "variant_id", "variant_position"):
        np.testing.assert_array_equal(ours[same], copy[same])
    # convertf writes its reference allele as PLINK's first, which is ALT.
    np.testing.assert_array_equal(ours.variant_allele, copy.variant_allele[:, ::-1])
    np.testing.assert_array_equal(alt_counts(ours), np.where(alt_counts(copy) < 0, -1, 2 - alt_counts(copy)))
