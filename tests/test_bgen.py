"""BGEN, and PLINK's own formats, on varied files and against what PLINK 2 reads from them."""

import struct
import zlib
from typing import NamedTuple

import numpy as np
import pytest

import popscale
from popscale import InputError
from popscale.io import bgen
from popscale.io.bgen import read_bgen
from popscale.io.pgen import read_pgen
from popscale.io.tables import zstd
from popscale.paths import locate


class Record(NamedTuple):
    position: int
    #: For each sample: rows of whole numbers that each sum to 2**bits - 1, or their ploidy if they are missing.
    samples: list
    ploidy: list
    alleles: int = 2
    is_phased: bool = False
    bits: int = 8
    contig: str = "1"
    name: str = "rs"


def counted(text, size=2):
    return len(text).to_bytes(size, "little") + text.encode()


def layout_2(record):
    flags = [ploidy + 128 * (not rows.any()) for rows, ploidy in zip(record.samples, record.ploidy, strict=True)]
    values = [int(value) for rows in record.samples for value in rows[:, :-1].ravel()]
    packed = sum(value << place * record.bits for place, value in enumerate(values))
    head = struct.pack("<IHBB", len(flags), record.alleles, min(record.ploidy), max(record.ploidy))
    tail = packed.to_bytes(-(-len(values) * record.bits // 8), "little")
    return head + bytes([*flags, record.is_phased, record.bits]) + tail


def bgen_bytes(records, layout=2, compression=1, ids=None):
    """As the specification of BGEN 1.3 lays it out."""
    samples = len(records[0].samples)
    names = b"".join(map(counted, ids or ()))
    head = struct.pack("<III4sI", 20, len(records), samples, b"bgen", compression | layout << 2 | bool(ids) << 31)
    head += struct.pack("<II", len(names) + 8, samples) + names if ids else b""
    parts = [struct.pack("<I", len(head)), head]
    for record in records:
        content = layout_2(record) if layout == 2 else np.array(record.samples, "<u2").tobytes()
        block = (bytes, zlib.compress, zstd.compress)[compression](content)
        block = struct.pack("<I", len(content)) + block if compression and layout == 2 else block
        parts += [struct.pack("<I", samples)] * (layout == 1)
        parts += [counted(""), counted(f"{record.name}{record.position}"), counted(record.contig)]
        parts += [struct.pack("<I", record.position), struct.pack("<H", record.alleles) * (layout == 2)]
        parts += [counted("A" + "C" * allele, 4) for allele in range(record.alleles)]
        parts += [struct.pack("<I", len(block)) * (layout == 2 or compression > 0), block]
    return b"".join(parts)


def random_record(rng, position, samples, *, bits, total, alleles=2, is_phased=False, haploid=0.0):
    ploidy = np.where(rng.random(samples) < haploid, 1, 2).tolist()

    def rows(copies):
        by_copy = is_phased or copies == 1
        shape = (copies, alleles) if by_copy else (1, alleles * (alleles + 1) // 2)
        chances = rng.dirichlet(np.full(shape[1], rng.choice([0.01, 0.3])), shape[0])
        edges = np.rint(chances.cumsum(axis=1) * total).astype(np.int64)
        return np.diff(edges, prepend=0) * (rng.random() > 0.1)

    return Record(position, list(map(rows, ploidy)), ploidy, alleles, is_phased, bits)


def plain_reading(record, rows, copies):
    """A sample's call and dosage."""
    padding = [-2] * (2 - copies)
    if not rows.any():
        return [-1] * copies + padding, np.nan
    chances = rows / rows.sum(axis=1, keepdims=True)
    if len(rows) == copies:
        call = [row.argmax() if row.max() >= 0.9 else -1 for row in chances]
        return call + padding, chances[:, 1:].sum()
    genotypes = np.array([(a, b) for b in range(record.alleles) for a in range(b + 1)])
    call = genotypes[chances.argmax()] if chances.max() >= 0.9 else [-1, -1]
    return call, chances[0] @ (genotypes > 0).sum(axis=1)


@pytest.mark.parametrize("seed", range(6))
def test_any_mix_of_alleles_ploidy_phase_and_precision(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(bgen, "CHUNK_CALLS", 50)
    rng, records = np.random.default_rng(seed), []
    for bits in range(1, 33):
        kind = {"alleles": rng.integers(1, 7), "is_phased": bits % 2 == seed % 2, "haploid": rng.choice([0, 0.4, 1])}
        records.append(random_record(rng, bits, 9, bits=bits, total=2**bits - 1, **kind))
    (tmp_path / "a.bgen").write_bytes(bgen_bytes(records, compression=seed % 3))
    ds = read_bgen(locate(tmp_path / "a.bgen")).compute()
    for row, record in enumerate(records):
        expected = [plain_reading(record, *each) for each in zip(record.samples, record.ploidy, strict=True)]
        np.testing.assert_array_equal(ds.call_genotype[row], [call for call, _ in expected])
        np.testing.assert_allclose(ds.call_dosage[row], [dosage for _, dosage in expected], atol=1e-5)
        assert (ds.call_genotype_phased[row] == record.is_phased).all()


@pytest.mark.parametrize("seed", range(8))
def test_dosages_are_those_that_plink_reads(tmp_path, plink2, seed):
    """PLINK takes two alleles and up to 28 bits, and rounds a dosage to 14 bits."""
    rng, layout = np.random.default_rng(seed), 1 if seed < 2 else 2
    samples, records = int(rng.integers(1, 70)), []
    for position in range(1, 29):
        total, is_phased = (2**position - 1, rng.random() < 0.5) if layout == 2 else (2**15, False)
        records.append(random_record(rng, position, samples, bits=position, total=total, is_phased=is_phased))
    (path := tmp_path / "a.bgen").write_bytes(bgen_bytes(records, layout, seed % 3))
    people = "".join(f"f s{index} 0 {index % 3}\n" for index in range(samples))
    (sample := tmp_path / "a.sample").write_text("ID_1 ID_2 missing sex\n0 0 0 D\n" + people)
    exports = "--make-pgen", "--export", "A-transpose", "--out", tmp_path / "b"
    plink2("--bgen", path, "ref-first", "--sample", sample, *exports)
    refs = np.genfromtxt(tmp_path / "b.traw", skip_header=1, ndmin=2)[:, 6:]
    ours, theirs = read_bgen(locate(path)), read_pgen(locate(tmp_path / "b.pgen"))
    for ds in (ours, theirs):
        np.testing.assert_allclose(ds.call_dosage, 2 - refs, atol=1e-3)
    for name in ("sample_id", "sample_sex", "variant_id", "variant_position", "variant_allele"):
        np.testing.assert_array_equal(ours[name], theirs[name])
    # PLINK calls by the dosage, and we by the probabilities, so each leaves some out.
    calls = np.array([ours.call_genotype, theirs.call_genotype])
    both = (calls >= 0).all(axis=(0, 3))
    assert both.mean() > 0.3
    np.testing.assert_array_equal(*np.sort(calls)[:, both])
    phased = both & theirs.call_genotype_phased.values & ours.call_genotype_phased.values
    # PLINK 2.00a3.5 swaps the two haplotypes throughout, even of the BGEN files that it wrote.
    assert any(np.array_equal(calls[0, phased], calls[1, phased][:, ::step]) for step in (1, -1))


@pytest.mark.parametrize("seed", range(4))
def test_text_and_binary_filesets_read_as_in_plink(tmp_path, plink2, seed):
    rng = np.random.default_rng(seed)
    samples, variants = int(rng.integers(2, 40)), 60
    alleles = rng.permuted(np.tile(["A", "C", "T", "-", "N", "1", "2", "GA"], (variants, 1)), axis=1)
    calls = alleles[np.arange(variants)[:, None], (rng.random((samples, variants, 2)) < rng.random((variants, 1))) * 1]
    calls[rng.random((samples, variants)) < 0.1] = "0"
    positions = np.arange(1, variants + 1) * rng.choice([1, -1], variants, p=[0.9, 0.1])
    (tmp_path / "a.map").write_text("".join(f"1 v{abs(at)} {'0 ' * (seed % 2)}{at}\n" for at in positions))
    lines = (" \t"[seed // 2].join(["f", f"s{at}", "0 0 1 -9", *row.ravel()]) + "\n" for at, row in enumerate(calls))
    (tmp_path / "a.ped").write_text("".join(lines))
    for form in ("--make-bed", "--make-pgen", "--export vcf"):
        plink2("--pedmap", tmp_path / "a", *form.split(), "--out", tmp_path / "b")
    expected = popscale.read(tmp_path / "b.vcf")
    for name in ("a.ped", "b.bed", "b.pgen"):
        ds = popscale.read(tmp_path / name)
        np.testing.assert_array_equal(ds.variant_position, expected.variant_position)
        np.testing.assert_array_equal(ds.variant_allele[:, 0], expected.variant_allele[:, 0])
        np.testing.assert_array_equal(np.sort(ds.call_genotype), expected.call_genotype)


@pytest.mark.parametrize("last", [0, 0.25])
def test_a_pgen_has_dosages_if_any_record_does(plink2, tmp_path, last):
    """More variants than a block of the header has, of which the last may be imputed."""
    records = ["1 1 . A G . . . GT 1|0 0|1", *(f"1 {at} . A G . . . GT 0|1 0|0" for at in range(2, 66_000))]
    head = ['##FORMAT=<ID=DS,Number=A,Type=Float,Description="">', "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b"]
    lines = [*head, *records, f"1 66000 . A G . . . GT:DS 0|1:1 0|0:{last}", ""]
    (tmp_path / "a.vcf").write_text("\n".join(lines).replace(" ", "\t"))
    plink2("--vcf", tmp_path / "a.vcf", "dosage=DS", "--make-pgen", "--out", tmp_path / "a")
    ds = read_pgen(locate(tmp_path / "a.pgen"))
    assert ds.call_genotype[0].values.tolist() == [[1, 0], [0, 1]]
    assert ds.call_dosage[[0, -1]].values.tolist() == [[1, 1], [1, last]] if last else "call_dosage" not in ds


def haplotypes(**site):
    return [Record(at, [np.array([[255, 0], [0, 255]])] * 2, [2, 2], is_phased=True, **site) for at in (5, 9)]


@pytest.mark.parametrize(
    ("name", "site", "contig"),
    [
        ("ukb_hap_chr21_v2", {"contig": ""}, "21"),
        ("ukb22438_c7_b0_v2", {"contig": ""}, "7"),
        ("a", {"contig": "NA", "name": "12:"}, "12"),
        ("a.chr3", {"contig": "04"}, "4"),
        ("a", {"contig": ""}, "unnamed_a"),
    ],
)
def test_a_blank_chromosome_comes_from_the_ids_or_the_name(tmp_path, name, site, contig):
    (path := tmp_path / f"{name}.bgen").write_bytes(bgen_bytes(haplotypes(**site)))
    assert popscale.read(path).contig_id.values.tolist() == [contig]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ID_1 ID_2 missing\n0 0 0\nb b 0\na a 0\n", "in another order"),
        ("ID_1 ID_2 missing\n0 0 0\na a 0\n", "lists 1 samples"),
        ("ID_1 ID_2 missing\nc c 0\na a 0\nb b 0\n", "a line of types"),
    ],
)
def test_a_sample_file_must_be_the_bgen_s_own(tmp_path, text, message):
    (tmp_path / "a.bgen").write_bytes(bgen_bytes(haplotypes(), ids=["a", "b"]))
    (tmp_path / "a.sample").write_text(text)
    with pytest.raises(InputError, match=message):
        popscale.read(tmp_path / "a.bgen")


def test_a_polyploid_call_is_refused(tmp_path):
    (tmp_path / "a.bgen").write_bytes(bgen_bytes([Record(5, [np.array([[255, 0, 0, 0]])], [3])]))
    with pytest.raises(InputError, match="sample 1 has a polyploid call at rs5"):
        popscale.read(tmp_path / "a.bgen")
