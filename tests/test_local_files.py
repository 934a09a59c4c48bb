"""Maps in, and the layouts that other programs read out."""

import cyvcf2
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from plain import run, succeeds
from upath import UPath

import popscale
from popscale import InputError
from popscale.cohort.genome import place
from popscale.io.maps import read_maps

POINTS = [(1, 0.0), (4_000_000, 2.5), (13_000_000, 20.25)]
LAYOUTS = {
    "plink": ("", "1\t.\t{cm}\t{bp}"),
    "hapmap": ("Chromosome\tPosition(bp)\tRate(cM/Mb)\tMap(cM)\n", "chr1\t{bp}\t0.7\t{cm}"),
    "eagle": ("chr position COMBINED_rate(cM/Mb) Genetic_Map(cM)\n", "1 {bp} 0.7 {cm}"),
    "shapeit": ("pos\tchr\tcM\n", "{bp}\t1\t{cm}"),
    "impute": ("position COMBINED_rate(cM/Mb) Genetic_Map(cM)\n", "{bp} 0.7 {cm}"),
    "spreadsheet": ('\ufeffOur map\r\n\r\n"CHR";"cM";"BP"\r\n', '"1";{comma};{bp}\r'),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_of_map_gives_the_same_cm(admixed, tmp_path, layout):
    head, line = LAYOUTS[layout]
    (path := tmp_path / "map.txt").write_text(
        head + "".join(line.format(bp=bp, cm=cm, comma=str(cm).replace(".", ",")) + "\n" for bp, cm in POINTS)
    )
    np.testing.assert_allclose(
        place(admixed, path, 1).cm, np.interp(admixed.variant_position, *zip(*POINTS, strict=True))
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("2 . 0 1\n2 . 9 9000000\n", "map is of 2"),
        ("1 . 0 50000000\n1 . 9 90000000\n", "chromosome and genome build"),
        ("1 . 5 1\n1 . 3 9000000\n", "line 2: cM falls"),
        ("1 . 0 1\n1 . 1 5\n1 . x 9000000\n", "line 3"),
    ],
)
def test_a_wrong_map_is_explained(admixed, tmp_path, text, message):
    (tmp_path / "map").write_text(text)
    with pytest.raises(InputError, match=message):
        place(admixed, tmp_path / "map", 1)


def test_real_maps_agree(data):
    maps = {path.parent.name: read_maps([UPath(path)])["22"] for path in data.glob("maps/*/*") if "20" not in path.name}
    assert len(maps) == 4 and 60 < maps.pop("eagle")[1, -1] < 80
    np.testing.assert_allclose(
        [np.interp(40e6, *points) for points in maps.values()], np.interp(40e6, *maps["plink"]), atol=0.01
    )


@pytest.fixture(scope="module")
def folder(founders, references, tmp_path_factory):
    """A run on `in.vcf.gz`, in `out`, with every export beside it."""
    folder = tmp_path_factory.mktemp("local")
    popscale.write(references, folder / "known.vcf.gz")
    popscale.write(founders.isel(samples=np.arange(102) % 34 >= 4), folder / "founders.zarr")
    succeeds(
        "simulate",
        "--founders",
        folder / "founders.zarr",
        "--samples",
        20,
        "--switch-errors",
        0.3,
        "-o",
        folder / "in.vcf.gz",
    )
    known = "--reference", folder / "known.vcf.gz", "--panel", folder / "known.labels.tsv"
    succeeds("local", folder / "in.vcf.gz", *known, "-o", folder / "out")
    for layout in ("fb", "flare", "corrected", "vcf"):
        succeeds("export", folder / "out", folder / "in.vcf.gz", "-f", layout, "-o", folder / "out")
    return folder


def test_tractors_rule_on_the_msp_file_gives_our_ancestry_at_every_site(folder):
    result = xr.open_zarr(folder / "out/result.zarr")
    msp = pd.read_csv(folder / "out/chr1.msp.tsv", sep="\t", skiprows=1)
    assert (
        (folder / "out/chr1.msp.tsv")
        .read_text()
        .startswith("#Subpopulation order/codes: pop1=0\tpop2=1\tpop3=2\n#chm\t")
    )
    assert list(msp)[6:] == [f"{name}.{copy}" for name in cyvcf2.VCF(folder / "in.vcf.gz").samples for copy in (0, 1)]
    positions = result.variant_position.values[:, None]
    inside = (msp.spos.to_numpy() <= positions) & (positions < msp.epos.to_numpy())
    assert (inside.sum(axis=1) == 1).all() and (inside.sum(axis=0) == msp["n snps"]).all()
    np.testing.assert_array_equal(
        msp.iloc[inside.argmax(axis=1), 6:], result.call_ancestry.values.reshape(len(positions), -1)
    )
    assert result.call_ancestry.dtype == np.int8 and "call_genotype" not in result


def test_the_tracts_and_probabilities_agree_with_the_calls(folder):
    result = xr.open_zarr(folder / "out/result.zarr")
    bed = pd.read_csv(folder / "out/in.tracts.bed", sep="\t")
    mine = bed[(bed.sample_id == "admixed3") & (bed.haplotype == 1)]
    positions = result.variant_position.values[:, None]
    inside = (mine.start.to_numpy() < positions) & (positions <= mine.end.to_numpy())
    assert (inside.sum(axis=1) == 1).all()
    np.testing.assert_array_equal(
        mine.ancestry.iloc[inside.argmax(axis=1)], result.ancestry_id.values[result.call_ancestry[:, 2, 1]]
    )
    fb = pd.read_csv(folder / "out/chr1.fb.tsv", sep="\t", skiprows=1)
    np.testing.assert_allclose(fb["admixed3:::hap2:::pop1"], result.window_ancestry_probability[:, 2, 1, 0], atol=1e-6)


def test_htslib_reads_the_vcfs_and_correcting_the_phase_joins_tracts(folder):
    def read(name):
        records = [
            (record.genotype.array()[:, :2], np.hstack([record.format("AN1"), record.format("AN2")]))
            for record in cyvcf2.VCF(folder / "out" / name)
        ]
        return map(np.array, zip(*records, strict=True))

    calls, ancestry = read("in.anc.vcf.gz")
    new_calls, new_ancestry = read("in.corrected.vcf.gz")
    np.testing.assert_array_equal(calls, popscale.read(folder / "out/in.matching.vcf.gz").call_genotype)
    np.testing.assert_array_equal(calls, popscale.read(folder / "in.vcf.gz").call_genotype)
    np.testing.assert_array_equal(ancestry, xr.open_zarr(folder / "out/result.zarr").call_ancestry)
    np.testing.assert_array_equal(np.sort(2 * ancestry + calls), np.sort(2 * new_ancestry + new_calls))
    assert np.count_nonzero(np.diff(new_ancestry, axis=0)) < 0.6 * np.count_nonzero(np.diff(ancestry, axis=0))


def test_an_export_that_lacks_its_genotypes_says_so(folder):
    assert (
        "Give the files that were painted" in run("export", folder / "out", "-f", "flare", "-o", folder / "none").output
    )
    assert (
        "lack 20 of the result's samples"
        in run("export", folder / "out", folder / "known.vcf.gz", "-f", "vcf", "-o", folder / "none").output
    )
