import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from upath import UPath

import popscale
from popscale import InputError, OptionError, variables
from popscale.io.cnv import read_cnv
from popscale.io.labels import known_ancestries, read_labels
from popscale.io.maps import read_maps
from popscale.io.naming import new_ids
from popscale.io.tables import fixed_point, write_table

IDS = ["007", "NA", "s3"]
CNV = "cnp_id\tchr\tstart\tend\t007\tNA\ts3\nc1\t1\t1000\t2000\t2\t1\tNA\nc2\t2\t5000\t6000\t0\t3\t2\n"
LABELS = "sample\tpopulation\n007\tSão Tomé\nNA\tNA\ns3\tCEU\n"

AS_SAVED = {
    "clean": lambda text: text,
    "commas": lambda text: text.replace("\t", ","),
    "padded commas": lambda text: text.replace("\t", " , "),
    "semicolons": lambda text: text.replace("\t", ";"),
    "quoted with spaces": lambda text: "".join('"' + line.replace("\t", '" "') + '"\n' for line in text.splitlines()),
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r"),
    "title": lambda text: "Cohort A, second batch\n\n" + text,
    "title with cells": lambda text: "Exported\t2026\n" + text,
    "blank rows": lambda text: text.replace("\n", "\n\t\t\n\n"),
    "trailing separators": lambda text: text.replace("\n", "\t\t\n"),
    "upper-case header": lambda text: text.replace("population", "POPULATION").replace("chr\tstart", "Chr\tSTART"),
}


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        (tmp_path / "table.txt").write_bytes(text.encode(encoding))
        return UPath(tmp_path / "table.txt")

    return save


@pytest.mark.parametrize("how", AS_SAVED)
def test_tables_as_people_save_them(saved, how):
    assert read_labels(saved(AS_SAVED[how](LABELS)), IDS).tolist() == ["São Tomé", "NA", "CEU"]
    for wanted in (IDS, None):
        ds = read_cnv(saved(AS_SAVED[how](CNV)), wanted)
        assert ds.sample_id.values.tolist() == IDS
        assert ds.cnv_copy_number.values.tolist() == [[2, 1, -1], [0, 3, 2]]
        assert ds.cnv_start.values.tolist() == [1000, 5000]


@pytest.mark.parametrize(
    "text",
    [
        "007 A\nNA B\n",
        "A,007\nB,NA\n",
        "007 M A\nNA F B\n",
        '"id" "sex" "pop"\n"1" "007" "M" "A"\n"2" "NA" "F" "B"\n',
        "A 007 0 0 1 -9\nB NA 0 0 2 -9\n",
        "007 007 A\nNA NA B\n",
        "FID IID sex population\nf 007 1 A\nf NA 2 B\nf other 1 C\n",
        "id\tsuper\tpop\n007\tX\tA\n007\tX\tA\nNA\tX\tB\n",
    ],
)
def test_the_id_and_label_columns_are_found(saved, text):
    assert read_labels(saved(text), IDS).tolist() == ["A", "B", ""]


@pytest.mark.parametrize(
    ("text", "message"),
    [("x A\ny B\n", "shares no sample ids"), ("007 A\n007 B\n", "line 2: 007 is 'B' here"), ("A\nB\n", "two columns")],
)
def test_bad_labels_are_explained(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_labels(saved(text), IDS)


def test_labels_of_several_words_between_spaces(saved):
    text = "007 South Asian\nNA South African\ns3 Han\n"
    assert read_labels(saved(text), IDS).tolist() == ["South Asian", "South African", "Han"]


def test_we_read_the_labels_that_we_write(tmp_path):
    write_table(UPath(tmp_path / "a.tsv"), {"sample_id": ["-x", "=y"], "label": ["+/+", "+/-"]})
    assert read_labels(UPath(tmp_path / "a.tsv"), ["-x", "=y"]).tolist() == ["+/+", "+/-"]


def test_other_columns_and_totals_are_no_calls(saved):
    ds = read_cnv(saved(",s1,cnv_id,length,s2\n0,2,chrX:1-500,500,1\nTotal,2,,500,1\n"))
    assert ds.sample_id.values.tolist() == ["s1", "s2"]
    assert (ds.cnv_contig.values.tolist(), ds.cnv_copy_number.values.tolist()) == (["chrX"], [[2, 1]])


def test_another_encoding_is_named(saved):
    with pytest.raises(InputError, match="Save it again as UTF-8"):
        read_labels(saved(LABELS, "utf-16"), IDS)


def test_cnvs_are_matched_by_id(saved):
    assert read_cnv(saved(CNV), ["s3", "new", "007"]).cnv_copy_number.values.tolist() == [[-1, -1, 2], [2, -1, 0]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CNV.replace("007\tNA\ts3", "a\tb\tc"), "shares no sample ids with the genotypes: it has a, b, c"),
        (CNV.replace("\t3\t", "\t2.7\t"), "line 3, column NA: '2.7' is no copy number"),
        (CNV.replace("\t3\t", "\t"), "line 3: 6 cells, against 7"),
        (CNV.replace("\ts3", "\t007"), "repeats the sample ids 007"),
        (CNV.replace("5000", "5 kb"), "line 3: '5 kb' is no position"),
        ("id\t007\ts3\nc1\t0\t0\nc2\t0\t2\n", "may mark changes"),
        ("id\t007\ts3\nc1\t-1\t1\n", "may mark changes"),
        ("sample,chr,start,end,cn\nx,1,5,9,1\n", "shares no sample ids"),
        (CNV.splitlines()[0], "no CNVs"),
        ("", "holds no table"),
    ],
)
def test_bad_copy_numbers_are_explained(saved, text, message):
    with pytest.raises(InputError, match=message):
        read_cnv(saved(text), IDS)


@given(st.lists(st.floats(0, 1), min_size=2, max_size=2))
def test_fixed_point_rounds_to_six_decimals(values):
    text = b"".join(fixed_point(np.array([values]), " ")).decode()
    assert len(text) == 18
    np.testing.assert_allclose(np.array(text.split(), float), values, atol=5.01e-7, rtol=0)


def test_written_text_stays_text(tmp_path):
    write_table(UPath(tmp_path / "a.tsv"), {"id": ["=1+1", "@x", "-cmd", "-1", "a\tb"], "q": [0, 1, np.nan, 0.5, 0.25]})
    assert (tmp_path / "a.tsv").read_text().splitlines()[1:] == [
        "'=1+1\t0.000000",
        "'@x\t1.000000",
        "'-cmd\tNA",
        "-1\t0.500000",
        '"a\tb"\t0.250000',
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [("id,pop\n1,1\n5,2\n9,3\n", "1...2...3"), ("1 1 1\n2 2 2\n3 3 1\n", "121......")],
    ids=["header", "PLINK clusters"],
)
def test_numbered_groups_are_no_ids(saved, text, expected):
    assert "".join(label or "." for label in read_labels(saved(text), list("123456789"))) == expected


def test_na_is_no_ancestry(cohort):
    first, second = cohort.sample_id.values[:2]
    numbers, names = known_ancestries({first: "NA", second: "AFR"}, cohort)
    assert names == ["AFR"] and numbers[:2].tolist() == [-1, 0]


def test_ids_are_renamed_in_order_or_in_pairs(saved):
    assert new_ids(saved("a\nb\nc\n"), IDS).sample_id.values.tolist() == list("abc")
    assert new_ids(saved("s3 c\n007 a\n"), IDS).sample_id.values.tolist() == ["a", "NA", "c"]


def test_a_cnv_named_by_its_place_has_that_place(saved):
    ds = read_cnv(saved("id\t007\ts3\nchr2:1,500-3000\t1\t2\n"), IDS)
    assert [ds[f"cnv_{name}"].item() for name in ("contig", "start", "end")] == ["chr2", 1500, 3000]


@pytest.mark.parametrize(
    "text",
    [
        "Sample Name\tChromosome\tStart Position (bp)\tEnd Position (bp)\tCopy "
        "Number\n007\t1\t5\t90\t1\ns3\t1\t5\t90\t3\n",
        '"sample" "chr" "start" "end" "cn"\n"1" "007" 1 5 90 1\n"2" "s3" 1 5 90 3\n',
        "sample,chr,start,end,cn\n007,1,5,90,1\ns3,1,5,90,3\nTotal,2,10,180,4\n",
    ],
    ids=["QuantiSNP", "R", "totals"],
)
def test_calls_as_programs_save_them(saved, text):
    assert read_cnv(saved(text), IDS).cnv_copy_number.values.tolist() == [[1, -1, 3]]


PANEL = "sample\tpop\tSuper Pop\tpop2\n007\tCEU\tEUR\tx\ns3\tYRI\tAFR\ty\n"


@pytest.mark.parametrize(
    ("column", "expected"),
    [(None, "CEU YRI"), ("Super Pop", "EUR AFR"), ("super_pop", "EUR AFR"), ("pop2", "x y"), (3, "EUR AFR")],
)
def test_the_label_column_is_named_or_numbered(saved, column, expected):
    assert read_labels(saved(PANEL), ["007", "s3"], column=column).tolist() == expected.split()
    assert read_labels(saved(PANEL), ["Ind0", "Ind1"], column=column or "pop").tolist() == expected.split()


def test_a_label_column_that_is_not_there_is_refused(saved):
    with pytest.raises(OptionError, match="Give --label-column one of sample, pop, Super Pop, pop2"):
        read_labels(saved(PANEL), IDS, column="region")


def test_columns_keep_their_numbers_where_ids_need_their_family(saved):
    table = saved("FID IID a b\nf 1 x y\ng 1 z w\n")
    assert [read_labels(table, ["f_1", "g_1"], column=each)[1] for each in ("FID", "3", "b")] == ["g", "z", "w"]


@pytest.mark.parametrize("separator", "\t, ")
@pytest.mark.parametrize("other", ["São\u00a0Tomé", "Sa\u0303o Tomé", "São  Tomé\u00a0", "\u200bSão Tomé"])
def test_labels_that_read_the_same_are_one_ancestry(saved, separator, other):
    ds, labels = variables.dataset(sample_id=IDS), dict(zip(IDS, ["São Tomé", other, "CEU"], strict=True))
    table = saved("".join(f"{name}{separator}{label}\n" for name, label in labels.items()))
    for source in (table, labels):
        numbers, names = known_ancestries(source, ds)
        assert (numbers.tolist(), names) == ([1, 1, 0], ["CEU", "São Tomé"])


@pytest.fixture
def piped():
    """As a shell's <(...) gives it."""
    ends = []

    def pipe(text):
        reading, writing = os.pipe()
        os.write(writing, text.encode())
        os.close(writing)
        ends.append(reading)
        return f"/dev/fd/{reading}"

    yield pipe
    for end in ends:
        os.close(end)


def test_tables_come_through_pipes(piped):
    ds = popscale.read(cnv=piped(CNV), labels=piped(LABELS), remove=piped("NA\n"))
    assert ds.sample_label.values.tolist() == ["São Tomé", "CEU"]
    assert ds.cnv_copy_number.values.tolist() == [[2, -1], [0, 2]]
    for text in ("007 B\ns3 A\n", "B\n-\nA\n"):
        assert known_ancestries(piped(text), ds)[0].tolist() == [1, 0]


def test_a_vcf_comes_through_a_pipe(piped):
    text = "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a b\n1 5 . A G . . . GT 0/1 0/0\n".replace(" ", "\t")
    assert popscale.read(piped(text)).call_genotype.values.tolist() == [[[0, 1], [0, 0]]]


def test_an_empty_list_of_genotypes_leaves_the_cnvs(saved):
    assert popscale.read([], cnv=saved(CNV)).sample_id.values.tolist() == IDS


def each_row(text, *ends):
    return "".join(f"{line}{end}\n" for line, end in zip(text.splitlines(), ends, strict=True))


@pytest.mark.parametrize(
    "text",
    [
        CNV.replace("\nc1", "\n\t\tbp\tbp\t\t\t\nc1"),
        CNV.replace("\nc1", "\nunits\t-\t(bp)\t(bp)\tcopies\tcopies\tcopies\nc1"),
        CNV + "Called with Birdsuite\t\t\t\t\t\t\n",
        each_row(CNV, "\tLooked at by", "\tAnna", "\t"),
        each_row(CNV, "\tRemarks", "\t2 probes only", ""),
        each_row(CNV, "", "\tcheck again", "\tfine"),
        "sample\tc1\tc2\tBemerkung\n\tcopies\tcopies\t\n007\t2\t0\nNA\t1\t3\tlow yield\ns3\tNA\t2\t\nTotal\t3\t5\t\n",
    ],
    ids=["units", "named units", "footnote", "remarks", "ragged remarks", "unnamed remarks", "turned"],
)
@pytest.mark.parametrize("wanted", [IDS, None])
def test_units_and_remarks_are_no_cnvs_or_samples(saved, text, wanted):
    ds = read_cnv(saved(text), wanted)
    assert (ds.sample_id.values.tolist(), ds.cnv_id.values.tolist()) == (IDS, ["c1", "c2"])
    assert ds.cnv_copy_number.values.tolist() == [[2, 1, -1], [0, 3, 2]]


def test_a_cell_may_have_line_breaks(saved):
    text = 'id,note,pop\n007,"first\nsecond ""line""",A\ns3,5" tall,B\n'
    assert read_labels(saved(text), IDS).tolist() == ["A", "", "B"]
    with pytest.raises(InputError, match="line 2: a quote is never closed"):
        read_labels(saved('id,pop\n007,"A\ns3,B\n'), IDS)


def test_slips_in_a_panel_are_named(saved, caplog):
    ds = variables.dataset(sample_id=IDS)
    known_ancestries(saved("7 A\nNA B\nS3 A\n"), ds)
    assert "nearly match: 7 for 007, S3 for s3" in caplog.text
    with pytest.raises(InputError, match=r"YRI, YRI\. differ only"):
        known_ancestries(saved("007 YRI\ns3 YRI.\n"), ds)


def test_the_samples_of_a_turned_table_may_be_in_any_column(saved):
    ds = read_cnv(saved("FID,c1,IID,c2\n1,2,007,0\n2,1,s3,3\n"))
    assert (ds.sample_id.values.tolist(), ds.cnv_copy_number.values.tolist()) == (["007", "s3"], [[2, 1], [0, 3]])


def test_a_map_from_a_spreadsheet(saved):
    text = "chr\tpos\tcM\n1\t100,500\t0,125\n1\t1,200,000\t1,5\nTotal\t1,300,500\t1,625\n"
    assert {name: points.tolist() for name, points in read_maps([saved(text)]).items()} == {
        "1": [[100500, 1200000], [0.125, 1.5]]
    }
    with pytest.raises(InputError, match="whole bases"):
        read_maps([saved("chr pos cM\n1 100.500 0\n1 200.250 1\n")])
