"""PLINK 2, BGEN, PLINK text and the formats of CNV callers."""

import shutil
import subprocess

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

import popscale
from popscale import InputError, PopscaleError
from popscale.io.kinship import read_kinship
from popscale.io.maps import read_maps
from popscale.io.vcf import read_vcf

EXPORTS = {
    "pgen": "--make-pgen",
    "ped": "--export ped",
    "1.1.bgen": "--export bgen-1.1 ref-first",
    "1.2.bgen": "--export bgen-1.2 ref-first bits=8",
    "1.3.bgen": "--export bgen-1.3 ref-first bits=11",
    "bcf": "--export bcf",
}
CALLS = [("a", 100, 199, 1), ("b", 110, 205, 0), ("c", 1, 900, 3), ("b", 5000, 6000, 4)]
CNV_FILES = {
    "penncnv": "".join(
        f"chr1:{start}-{end} numsnp=3 length=1,000 state2,cn={cn} /data/{name}.txt startsnp=x endsnp=y\n"
        for name, start, end, cn in CALLS
    ),
    "plink": " FID IID CHR BP1 BP2 TYPE SCORE SITES\n"
    + "".join(" F {} 1 {} {} {} 0 3\n".format(*call) for call in CALLS),
    "csv": "Calls, March\n\nSample_ID,posStart,posEnd,CN,chr\n"
    + "".join("{},{},{},{},1\n".format(*call) for call in CALLS),
}
CNV_VCF = """##fileformat=VCFv4.2
#CHROM\tPOS\tID\tREF\tALT\tQUAL\tFILTER\tINFO\tFORMAT\ta\tb\tc
1\t10\tsnp\tA\tG\t.\t.\t.\tGT\t0/1\t0/0\t0/0
1\t100\tone\tA\t<DEL>,<DUP:TANDEM>\t.\t.\tEND=900\tGT\t0/1\t2/2\t./.
1\t2000\t.\tA\t<CN0>,<CN3>\t.\t.\tEND=2900\tGT\t1|1\t0|2\t0|0
1\t4000\tthree\tN\t<DEL>,<DUP>\t.\t.\tEND=4900\tGT:CN\t.:0\t0:2\t.:.
"""


@pytest.fixture(scope="module")
def exported(admixed, plink2, tmp_path_factory):
    """A small phased cohort with missing calls, and a file of it in each format."""
    folder = tmp_path_factory.mktemp("formats")
    ds = admixed.isel(variants=slice(60)).copy(deep=True)
    ds.call_genotype.values[::7, ::5] = -1
    popscale.write(ds, folder / "in.vcf.gz")
    for name, options in EXPORTS.items():
        plink2(
            "--vcf",
            folder / "in.vcf.gz",
            "--double-id",
            *options.split(),
            "--out",
            folder / f"in.{name}".rpartition(".")[0],
        )
    return ds, folder


@pytest.mark.parametrize("name", EXPORTS)
def test_what_plink_exports_reads_as_the_same_calls(exported, name):
    (expected, folder), calls = exported, exported[0].call_genotype.values
    ds = popscale.read(folder / f"in.{name}")
    bases = np.append(ds.variant_allele.values, np.full((60, 1), "none"), axis=1)[
        np.arange(60)[:, None, None], ds.call_genotype.values
    ]
    wanted = np.array(["A", "G", "none"])[calls]
    keeps_phase = name not in ("ped", "1.1.bgen")
    np.testing.assert_array_equal(*(each if keeps_phase else np.sort(each) for each in (bases, wanted)))
    np.testing.assert_array_equal(ds.variant_position, expected.variant_position)
    assert all(
        found.endswith(given) for found, given in zip(ds.sample_id.values, expected.sample_id.values, strict=True)
    )
    assert not keeps_phase or ds.call_genotype_phased.values[calls[..., 0] != calls[..., 1]].all()


def test_every_format_gives_the_same_q(fileset, plink2, tmp_path):
    for options in ("--make-pgen", "--export vcf", "--export bcf", "--export bgen-1.2 ref-first"):
        plink2("--bfile", fileset.with_suffix(""), *options.split(), "--out", tmp_path / "in")
    popscale.convert(fileset, output=tmp_path / "in.zarr")
    expected = popscale.fit(popscale.read(fileset), k=3).sample_ancestry
    for extension in ("pgen", "vcf", "bcf", "bgen", "zarr"):
        np.testing.assert_array_equal(
            popscale.fit(popscale.read(tmp_path / f"in.{extension}"), k=3).sample_ancestry, expected
        )


@pytest.mark.parametrize("layout", CNV_FILES)
def test_calls_are_merged_into_common_loci(tmp_path, layout):
    (path := tmp_path / "calls").write_text(CNV_FILES[layout])
    ds = popscale.read(cnv=path)
    assert [name[-1] for name in ds.sample_id.values] == list("abc")
    assert ds.cnv_start.values.tolist() == [1, 100, 5000]
    assert ds.cnv_copy_number.values.tolist() == [[2, 2, 3], [1, 0, 3], [2, 4, 2]]


def test_a_gap_between_segments_is_missing(tmp_path):
    (path := tmp_path / "in.seg").write_text(
        "ID\tchrom\tloc.start\tloc.end\tseg.mean\na\t1\t1\t500\t-0.9\nb\t1\t1\t9000\t0.1\nc\t2\t1\t90\t0.35\n"
    )
    assert popscale.read(cnv=path).cnv_copy_number.values.tolist() == [[1, 2, -1], [-1, -1, 3]]


def test_a_vcf_gives_its_cn_field_or_its_alleles(tmp_path):
    (path := tmp_path / "in.vcf").write_text(
        CNV_VCF.replace("#CHROM", '##FORMAT=<ID=CN,Number=1,Type=Integer,Description="">\n#CHROM')
    )
    ds = popscale.read(cnv=path)
    assert ds.cnv_id.values.tolist() == ["one", "1:2000-2900", "three"]
    assert ds.cnv_copy_number.values.tolist() == [[1, 4, -1], [0, 4, 2], [0, 2, -1]]


def test_a_table_may_lie_either_way_or_mark_presence(tmp_path):
    (path := tmp_path / "in.csv").write_text("sample,one,two\na,0,1\nb,1,NA\n")
    assert popscale.read(cnv=path).cnv_copy_number.values.tolist() == [[2, 1], [1, -1]]


def damaged(content, draws):
    cut = draws.draw(st.integers(0, len(content)))
    return (
        content[:cut]
        + draws.draw(st.binary(max_size=3))
        + content[cut + draws.draw(st.sampled_from([1, 3, len(content)])) :]
    )


@pytest.mark.parametrize(
    "name",
    ["in.pgen", "in.pvar", "in.psam", "in.ped", "in.map", "in.1.1.bgen", "in.1.2.bgen", "in.1.3.bgen", "in.1.2.sample"],
)
@given(draws=st.data())
def test_damaged_genotypes_give_calls_or_a_clear_error(exported, name, draws):
    path = exported[1] / name
    whole = path.read_bytes()
    main = path.with_suffix({".map": ".ped", ".sample": ".bgen"}.get(path.suffix, path.suffix))
    expected = popscale.read(main).call_genotype.values
    path.write_bytes(content := damaged(whole, draws))
    try:
        calls = popscale.read(main).call_genotype.values
        # Text that ends at a line break is whole as far as any reader can tell.
        assert not whole.startswith(content) or path.suffix in (".ped", ".psam") or np.array_equal(calls, expected)
    except PopscaleError as error:
        assert "in." in str(error)
    finally:
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("text", "read"),
    [
        *((text, lambda path: popscale.read(cnv=path)) for text in (*CNV_FILES.values(), CNV_VCF)),
        (
            "marker a1 a2 Ind0 Ind0 Ind0\n1_5 0 2 0.9 0.1 0\n1_9 1 3 1e-3 .5 .5\n",
            lambda path: popscale.read(path).compute(),
        ),
        ("chr pos cM\n1 5 0.1\n1 90 0.25\n1 200 1\n", lambda path: read_maps([path])),
        ("#IID1 IID2 KINSHIP\na b 0.25\nb c 0.1\n", lambda path: read_kinship(path, list("abc"))),
    ],
)
@given(draws=st.data())
def test_damaged_text_gives_data_or_an_error_that_names_it(tmp_path_factory, text, read, draws):
    (path := UPath(tmp_path_factory.getbasetemp() / "damaged.txt")).write_bytes(damaged(text.encode(), draws))
    try:
        assert len(read(path))
    except PopscaleError as error:
        assert "damaged.txt" in str(error)


def test_real_cnv_files_are_read_or_refused_for_a_reason(data):
    samples = {
        "ARS_PennCNV_WGC.goodcnv": 382,
        "UMD_CNVPartition.txt": 397,
        "chrs_14_22_cnvs_penn.txt": 23,
        "VCF_res_example.vcf": 1,
        "TCGA.AB.3009.hg19.seg.txt": 1,
    }
    for name, count in samples.items():
        assert popscale.read(cnv=next(data.glob(f"cnv-formats/*/{name}"))).sizes["samples"] == count
    for name in ("chrs_14_22_cnvs_quanti.txt", "example.canary_calls", "LAML_CBS_segments.tsv.gz"):
        assert popscale.read(cnv=next(data.glob(f"cnv-formats/*/{name}"))).sizes["cnvs"] > 5
    for name in ("demo_intensity.txt", "Final_report_exampleNA12878.txt", "offspring.txt"):
        with pytest.raises(InputError, match="Call CNVs with PennCNV"):
            popscale.read(cnv=next(data.glob(f"cnv-formats/*/{name}")))
    cattle = popscale.read(
        data / "cnv-formats/cattle/demo_HandyCNV.bed", cnv=data / "cnv-formats/cattle/ARS_PennCNV_WGC.goodcnv"
    )
    assert (cattle.cnv_copy_number[0] >= 0).sum() == 382
    assert popscale.read(cnv=data / "kg3-chr22-seq-1mb/query_asw_chr22.vcf.gz").sizes["cnvs"] == 8


def test_real_genotype_files_have_the_counts_that_bcftools_and_plink_find(data, plink2, needs, tmp_path):
    needs(shutil.which("bcftools"), "bcftools")
    for path in (
        path
        for path in data.rglob("*.vcf.gz")
        if path.stat().st_size < 3e6 and "local-cases" not in str(path) and "chr1" not in path.name[-12:]
    ):
        text = subprocess.run(["bcftools", "query", "-f", "[%GT ]\n", path], check=True, capture_output=True).stdout
        calls = read_vcf(UPath(path)).call_genotype.values
        assert (len(calls), (calls == 0).sum(), (calls == -1).sum()) == (
            text.count(b"\n"),
            text.count(b"0"),
            text.count(b"."),
        ), path
    for path in (*data.rglob("*.pgen"), *data.rglob("*.bed")):
        plink2(
            "--pfile" if path.suffix == ".pgen" else "--bfile",
            path.with_suffix(""),
            "--chr-set",
            60,
            "--freq",
            "counts",
            "--nonfounders",
            "--out",
            tmp_path / "out",
        )
        alts = np.genfromtxt(tmp_path / "out.acount", usecols=-2)
        np.testing.assert_array_equal(
            np.sort((popscale.read(path).call_genotype > 0).sum(("samples", "ploidy"))), np.sort(alts)
        )


REVISED_CNV_VCF = """##fileformat=VCFv4.4
##contig=<ID=1>
##FILTER=<ID=low,Description="">
##INFO=<ID=SVLEN,Number=A,Type=Integer,Description="">
##INFO=<ID=CN,Number=A,Type=Float,Description="">
##INFO=<ID=SVCLAIM,Number=A,Type=String,Description="">
##FORMAT=<ID=GT,Number=1,Type=String,Description="">
##FORMAT=<ID=CN,Number=1,Type=Float,Description="">
##FORMAT=<ID=FT,Number=1,Type=String,Description="">
#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b c
1 100 . T <CNV>,<CNV> . . SVLEN=30,30;CN=0,3 GT 0/1 2/2 0/0
1 200 . T <CNV> . PASS SVLEN=1000 GT:CN:FT .:3:PASS .:1.1:. .:2:low
1 300 . T <CNV> . . SVLEN=30 GT 0/1 0/0 0/0
1 400 . T <DEL> . . SVLEN=-70;SVCLAIM=DJ GT 1/1 0/0 0/1
1 500 . T <DEL> . . SVLEN=70;SVCLAIM=J GT 1/1 0/0 0/1
1 600 . T <DUP> . low SVLEN=70;SVCLAIM=D GT 1/1 0/0 0/1
""".replace(" ", "\t")


@pytest.mark.parametrize("form", ["4.4", "4.5", "bcf"])
def test_cnvs_as_vcf_4_4_defines_them(tmp_path, needs, form):
    (path := tmp_path / "in.vcf").write_text(REVISED_CNV_VCF.replace("v4.4", "v4.5" if form == "4.5" else "v4.4"))
    if form == "bcf":
        needs(shutil.which("bcftools"), "bcftools")
        subprocess.run(["bcftools", "view", path, "-Ob", "-o", path := tmp_path / "in.bcf"], check=True)
    ds = popscale.read(cnv=path)
    assert ds.cnv_id.values.tolist() == ["1:101-130", "1:201-1200", "1:301-330", "1:401-470"]
    assert ds.cnv_copy_number.values.tolist() == [[1, 6, 2], [3, 1, -1], [-1, 2, 2], [0, 2, 1]]
    kept = popscale.read(cnv=path, keep_filtered=True).cnv_copy_number.values
    assert (kept[1].tolist(), kept[-1].tolist()) == ([3, 1, 2], [4, 2, 3])


@pytest.mark.parametrize("layout", ["penncnv", "words", "presence"])
def test_a_male_with_no_call_on_x_is_normal(cohort, tmp_path, layout):
    ds = cohort.drop_dims("cnvs").isel(samples=slice(20), variants=slice(200))
    popscale.write(ds.assign(sample_sex=("samples", np.arange(20) % 2 + 1)), bed := tmp_path / "in.bed")
    ids = ds.sample_id.values
    # Two males have gained a copy, and two females have lost one. Everyone has a call elsewhere.
    calls = [(name, "X", 2 - at % 2) for at, name in enumerate(ids[:4])] + [(name, "1", 1) for name in ids]
    lines = {
        "penncnv": [f"chr{on}:5-90 numsnp=3 length=86 state{n + 1},cn={n} /my data/{who}.txt" for who, on, n in calls],
        "words": ["sample,chr,start,end,type", *(f"{who},{on},5,90,{('loss', 'gain')[n - 1]}" for who, on, n in calls)],
        "presence": [",".join(["id", *ids]), "X:5-90" + ",1" * 4 + ",0" * 16],
    }
    (path := tmp_path / "calls").write_text("\n".join(lines[layout]))
    ds = popscale.read(bed, cnv=path)
    assert ds.cnv_copy_number[0, 4:6].values.tolist() == [1, 2]
    for each in (ds, ds.drop_vars("sample_sex")):
        assert popscale.fit(each, k=1, include="X").cnv_ancestry_frequency[0, 0] == pytest.approx(0.2, abs=0.02)
