"""Varied valid files, read by us and by htslib; and the same files with their bytes corrupted."""

import re

import cyvcf2
import numpy as np
import pytest
from test_genotype_files import save_vcf
from upath import UPath

import popscale
from popscale import InputError
from popscale.io import vcf
from popscale.io.vcf import read_vcf

HEADER = """##fileformat=VCFv{version}
##FILTER=<ID=low,Description="A filter, with Number=9 in its text">
##contig=<ID=chr2,length=900000000>
##contig=<ID=X>
##INFO=<ID=END,Number=1,Type=Integer,Description="">
##INFO=<ID=DP,Number=1,Type=Integer,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=DP,Number=1,Type=Integer,Description="">
##FORMAT=<ID=PL,Number=G,Type=Integer,Description="">
##FORMAT=<ID=GL,Number=G,Type=Float,Description="">
##FORMAT=<ID=AD,Number=R,Type=Integer,Description="">
##FORMAT=<ID=FT,Number=1,Type=String,Description="">
##FORMAT=<ID=NOTE,Number=1,Type=String,Description="">
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT"""
VERSIONS = ["4.1", "4.2", "4.3", "4.4", "4.5"]


def random_cell(rng, names, alleles, version, largest):
    ploidy = 1 if rng.random() < 0.25 else 2
    called = ["." if rng.random() < 0.1 else str(rng.integers(alleles)) for _ in range(ploidy)]
    opening = rng.choice(["", "/", "|"]) if version >= "4.4" else ""
    genotypes = alleles if ploidy == 1 else alleles * (alleles + 1) // 2
    values = {
        "GT": opening + rng.choice(["/", "|"]).join(called),
        "DP": str(rng.integers(largest)),
        "PL": ",".join(map(str, rng.integers(largest, size=genotypes))),
        "GL": ",".join(format(-value, rng.choice(["g", ".2f", ".1e"])) for value in 3 * rng.random(genotypes)),
        "AD": ",".join(map(str, rng.integers(4, size=alleles))),
        "FT": rng.choice(["PASS", "low", "PASSED;low"]),
        "NOTE": "n" * rng.integers(1, 150),
    }
    cell = ["." if name != "GT" and rng.random() < 0.1 else values[name] for name in names]
    return ":".join(cell[: rng.integers(1, len(cell) + 1)] if rng.random() < 0.3 else cell)


def random_vcf(seed, version):
    rng = np.random.default_rng(seed)
    samples = rng.integers(1, 12)
    lines = ["\t".join([HEADER.format(version=version), *(f"s{number}" for number in range(samples))])]
    for row in range(20):
        # The counts and values span BCF's three sizes of integer.
        alleles, largest = (
            rng.choice([1, 2, 2, 2, 3, 5, 11, 70], p=[0.1, *[0.2] * 4, 0.04, 0.04, 0.02]),
            10 ** (row % 6),
        )
        names = ["GT", *rng.permutation(["DP", "PL", "GL", "AD", "FT", "NOTE"])[: rng.integers(7)]]
        alts = ",".join("C" + "G" * length for length in range(alleles - 1)) or "."
        position, filters = 1 + row * 30_000_000, rng.choice([".", "PASS", "low"])
        info = rng.choice([".", "DP=5", f"DP=5;END={position + 9}"])
        site = ["chr2" if row < 12 else "X", position, rng.choice([".", "rs1;rs2"]), "A", alts, "1e2", filters, info]
        cells = (random_cell(rng, names, alleles, version, largest) for _ in range(samples))
        lines.append("\t".join([*map(str, site), ":".join(names), *cells]))
    return "\n".join(lines) + "\n"


def lists_of(record, name):
    """Each sample's values as htslib has them, without padding, and empty if they are missing."""
    values = record.format(name) if name in record.FORMAT else None
    if values is None:
        return [np.empty(0)] * len(record.genotypes)
    return [row[row > (-(2**31) + 1 if row.dtype.kind == "i" else -np.inf)].astype(float) for row in values]


def plain_likelihoods(logs, alleles, call):
    """The specification's order of genotypes, with the likeliest one standing for each number of ALT alleles."""
    if len(logs) < 2:
        return None
    pairs = (
        [(a, a) for a in range(alleles)] if call[1] == -2 else [(a, b) for b in range(alleles) for a in range(b + 1)]
    )
    best = np.full(3, -np.inf)
    np.maximum.at(best, np.count_nonzero(pairs, axis=1), logs)
    likelihoods = 10 ** (best - best.max())
    return None if np.ptp(best[np.isfinite(best)]) == 0 else likelihoods / likelihoods.sum()


@pytest.mark.parametrize("version", VERSIONS)
@pytest.mark.parametrize("form", ["vcf", "bcf"])
@pytest.mark.parametrize("seed", range(3))
def test_every_call_and_field_is_as_htslib_reads_it(tmp_path, monkeypatch, seed, form, version):
    monkeypatch.setattr(vcf, "_BYTES_PER_RUN", 500)
    text = random_vcf([seed, VERSIONS.index(version)], version)
    # This htslib cannot read the phase of a first allele, which changes no call.
    path = save_vcf(tmp_path, re.sub("\t[/|]", "\t", text), form)
    records = list(cyvcf2.VCF(path))
    (tmp_path / "plain.vcf").write_text(text)
    ds = read_vcf(UPath(path), info=["DP"]).compute()
    fields = ds.attrs["format"].openers.to_delayed()[0, 0].compute()(1)
    weighed = {name: popscale.read(path, evidence=name, keep_filtered=True).compute() for name in ("PL", "GL")}
    assert ds.sizes["variants"] == len(records)
    for row, record in enumerate(records):
        site = ds.isel(variants=row)
        assert (ds.contig_id.values[site.variant_contig], site.variant_position) == (record.CHROM, record.POS)
        assert site.variant_length == record.end - record.start
        assert site.variant_DP == str(record.INFO.get("DP", ""))
        assert list(filter(None, site.variant_allele.values)) == [record.REF, *record.ALT]
        assert list(ds.filter_id.values[site.variant_filter]) == record.FILTERS

        calls = [[*call[:-1], -2][:2] for call in record.genotypes]
        assert site.call_genotype.values.tolist() == calls
        assert site.call_genotype_phased.values.tolist() == [len(call) == 3 and call[2] for call in record.genotypes]
        depths = [each[0] if len(each) else np.nan for each in lists_of(record, "DP")]
        np.testing.assert_array_equal(fields.values("DP")[row], depths)
        reads = fields.fold("AD", "sum", (np.full(len(calls), row), np.arange(len(calls))))
        assert np.nansum(reads[:3], axis=0).tolist() == [each.sum() for each in lists_of(record, "AD")]
        names = record.format("FT") if "FT" in record.FORMAT else ["."] * len(calls)
        assert fields.failed()[row].tolist() == [name not in ("PASS", ".", "") for name in names]
        for name, scale in (("PL", -0.1), ("GL", 1)):
            for sample, values in enumerate(lists_of(record, name)):
                expected = plain_likelihoods(scale * values, 1 + len(record.ALT), calls[sample])
                is_void = calls[sample][0] >= 0 > weighed[name].call_genotype.values[row, sample, 0]
                if expected is not None and not is_void:
                    np.testing.assert_allclose(weighed[name].call_likelihood.values[row, sample], expected, atol=2e-3)


def corrupted(content, rng):
    content = bytearray(content)
    at, kind = rng.integers(len(content)), rng.integers(5)
    others = rng.bytes(1), bytes([rng.choice(list(b"\t\n:,./|-0\x7f\x80\xf1\xff"))]), b"\xff\xff\xff\x7f", b"", b"x"
    content[at : at + (1, 1, 4, rng.integers(1, 30), len(content))[kind]] = others[kind]
    return content


@pytest.mark.parametrize("form", ["vcf", "raw-bcf"])
def test_corrupted_bytes_give_a_result_or_an_input_error(tmp_path, form):
    path = save_vcf(tmp_path, random_vcf(1, "4.3"), form)
    content, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(25):
        path.write_bytes(corrupted(content, rng))
        try:
            assert popscale.read(path, keep_filtered=True).compute().call_genotype.min() >= -2
        except InputError:
            refused += 1
    assert 0 < refused < 25
