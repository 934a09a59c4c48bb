"""Local ancestry in the layouts that other programs read: RFMix's, FLARE's and BED."""

import re
from collections.abc import Iterator
from typing import Any

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale import variables
from popscale.io import bgzf
from popscale.io.lazy import CHUNK_CALLS, as_lazy
from popscale.io.tables import as_text, digits, fixed_point, write_bytes, write_table
from popscale.io.tracts import Runs, as_runs, lazy_values, tract_runs, values_at
from popscale.io.vcf_writer import Field, write_vcf

_MSP_COLUMNS = "#chm\tspos\tepos\tsgpos\tegpos\tn snps"


def _distinct(names: list[str]) -> list[str]:
    """Names that have come to be spelled alike get their codes after them."""
    return [f"{name}_{code}" if names.count(name) > 1 else name for code, name in enumerate(names)]


def _names(result: xr.Dataset) -> list[str]:
    """Readers split these headers at spaces, commas, colons and equals signs."""
    return _distinct([as_text(re.sub(r'[\s,:=<>"]', "_", name)) for name in result.ancestry_id.values])


def _vcf_keys(result: xr.Dataset) -> list[str]:
    """htslib drops a header line unless each key is ASCII letters, digits, dots and underscores, and no number."""
    return _distinct([re.sub(r"[^A-Za-z0-9_.]|^(?=[0-9.])", "_", name) for name in result.ancestry_id.values])


def _codes(names: list[str]) -> list[str]:
    return [f"{name}={code}" for code, name in enumerate(names)]


def _stems(result: xr.Dataset) -> dict[int, str]:
    """For each painted contig, how its files' names begin. Readers look for `chr` before the first dot."""
    stems: dict[int, str] = {}
    taken = set()
    for contig in np.unique(result.window_contig.values).tolist():
        stem = "chr" + re.sub(r"[^\w-]", "_", re.sub("^chr", "", result.contig_id.values[contig]))[:100]
        stems[contig] = f"{stem}-{contig}" if stem.lower() in taken else stem
        taken.add(stem.lower())
    return stems


def _line(*cells: Any) -> bytes:
    return ("\t".join(map(str, cells)) + "\n").encode()


def _batches(count: int, width: int) -> Iterator[slice]:
    step = max(1, CHUNK_CALLS // width)
    return (slice(first, first + step) for first in range(0, count, step))


def _msp_lines(result: xr.Dataset, contig: int, runs: Runs) -> Iterator[bytes]:
    """A row for each stretch of the grid in which no haplotype changes."""
    ids, name = result.sample_id.values, as_text(result.contig_id.values[contig])
    yield b"#Subpopulation order/codes: " + _line(*_codes(_names(result)))
    yield _line(_MSP_COLUMNS, *(as_text(f"{each}.{copy}") for each in ids for copy in (0, 1)))
    first, last = np.flatnonzero(result.variant_contig.values == contig)[[0, -1]]
    edges = np.union1d(runs[:, :2], (first, last + 1))
    positions, cm = (result[each].values[edges.clip(max=last)] for each in ("variant_position", "variant_cm"))
    positions[-1] += 1
    places = np.column_stack([positions[:-1], positions[1:], cm[:-1], cm[1:], np.diff(edges)])
    for rows in _batches(len(places), 2 * len(ids)):
        calls = values_at(runs, edges[:-1][rows], slice(0, len(ids)))
        # Tractor counts a haplotype with the code -1 under no ancestry.
        cells = digits(calls.clip(variables.MISSING).reshape(len(calls), -1))
        lines = np.insert(cells, 0, ord("\t"), axis=2)
        for place, line in zip(places[rows], lines, strict=True):
            head = name + "\t{:.0f}\t{:.0f}\t{:.4f}\t{:.4f}\t{:.0f}".format(*place)
            yield head.encode() + line.tobytes().replace(b"\0", b"").replace(b".", b"-1") + b"\n"


def msp_calls(result: xr.Dataset) -> int:
    return len(np.unique(result.tract_start.values)) * 2 * result.sizes["samples"]


def _share_lines(result: xr.Dataset, shares: NDArray[Any], first: str) -> Iterator[bytes]:
    yield _line(first, *_names(result))
    rows = b"".join(fixed_point(np.nan_to_num(shares, nan=1 / shares.shape[1]), "\t")).splitlines(keepends=True)
    yield b"".join(
        as_text(name).encode() + b"\t" + row for name, row in zip(result.sample_id.values, rows, strict=True)
    )


def write_msp(result: xr.Dataset, folder: UPath) -> None:
    runs = tract_runs(result)
    contigs = result.variant_contig.values[runs[:, 0]]
    for contig, stem in _stems(result).items():
        write_bytes(folder / f"{stem}.msp.tsv", _msp_lines(result, contig, runs[contigs == contig]))
        totals = _share_lines(result, result.contig_ancestry[contig].values, "#sample")
        write_bytes(folder / f"{stem}.rfmix.Q", [b"#rfmix diploid global ancestry .Q format output\n", *totals])


def write_matching(result: xr.Dataset, folder: UPath, stem: str) -> None:
    """The haplotypes of each `.msp.tsv` file, in a VCF of their own: Tractor takes one chromosome at a time."""
    stems = _stems(result)
    for contig, name in stems.items():
        first, last = np.flatnonzero(result.variant_contig.values == contig)[[0, -1]]
        beginning = f"{stem}.{name}" if len(stems) > 1 else stem
        write_vcf(result.isel(variants=slice(first, last + 1)), folder / f"{beginning}.matching.vcf.gz", {})


def _fb_lines(result: xr.Dataset, contig: int) -> Iterator[bytes]:
    names, windows = _names(result), np.flatnonzero(result.window_contig.values == contig)
    columns = [
        as_text(f"{each}:::hap{copy}:::{name}") for each in result.sample_id.values for copy in (1, 2) for name in names
    ]
    yield _line("#reference_panel_population:", *names)
    yield _line("chromosome", "physical_position", "genetic_position", "genetic_marker_index", *columns)
    first = result.window_start.values[windows[0]]
    name = as_text(result.contig_id.values[contig])
    for rows in _batches(len(windows), len(columns)):
        chances = result.window_ancestry_probability[windows[rows]].values
        chances = np.nan_to_num(np.where(np.isnan(chances), chances[:, :, :1], chances), nan=1 / len(names))
        lines = b"".join(fixed_point(chances.reshape(len(chances), -1), "\t")).splitlines(keepends=True)
        for start, line in zip(result.window_start.values[windows[rows]], lines, strict=True):
            position, cm = result.variant_position.values[start], result.variant_cm.values[start]
            yield f"{name}\t{position}\t{cm:.5f}\t{start - first}\t".encode() + line


def write_fb(result: xr.Dataset, folder: UPath) -> None:
    for contig, stem in _stems(result).items():
        write_bytes(folder / f"{stem}.fb.tsv", _fb_lines(result, contig))


def write_bed(result: xr.Dataset, path: UPath) -> None:
    """Each tract reaches from its first site to the next tract's, or to the last site of its contig."""
    kept = result.tract_ancestry.values >= 0
    start, stop, sample, copy, ancestry = (
        result[f"tract_{part}"].values[kept] for part in ("start", "stop", "sample", "copy", "ancestry")
    )
    positions = np.append(result.variant_position.values, 0)
    contigs = np.append(result.variant_contig.values, -1)
    ends = np.where(contigs[stop] == contigs[start], positions[stop] - 1, positions[stop - 1])
    columns = {"#chrom": result.contig_id.values[contigs[start]], "start": (positions[start] - 1).clip(0), "end": ends}
    columns |= {"ancestry": result.ancestry_id.values[ancestry], "sample_id": result.sample_id.values[sample]}
    write_table(path, columns | {"haplotype": copy})


def _ancestry_vcf(result: xr.Dataset, ancestry: da.Array, path: UPath) -> None:
    fields = {
        f"AN{copy + 1}": Field(ancestry[..., copy, None], "1", f"Ancestry of haplotype {copy + 1}") for copy in (0, 1)
    }
    write_vcf(result, path, fields, [f"##ANCESTRY=<{','.join(_codes(_vcf_keys(result)))}>"])


def write_flare(result: xr.Dataset, folder: UPath, stem: str) -> None:
    """The result must hold the genotypes that were painted."""
    _ancestry_vcf(result, as_lazy(result.call_ancestry), folder / f"{stem}.anc.vcf.gz")
    if "sample_ancestry" in result:
        totals = b"".join(_share_lines(result, result.sample_ancestry.values, "SAMPLE"))
        write_bytes(folder / f"{stem}.global.anc.gz", [bgzf.compress(totals), bgzf.END])


def _switched_stretches(result: xr.Dataset) -> Runs:
    """Where both haplotypes change at once and one takes up the other's ancestry, the phase was switched."""
    sample, copy, start, ancestry = (result[f"tract_{part}"].values for part in ("sample", "copy", "start", "ancestry"))
    follows = np.append(False, (np.diff(2 * sample + copy) == 0) & (np.diff(result.variant_contig.values[start]) == 0))
    changes = np.flatnonzero(follows)[np.lexsort((copy[follows], start[follows], sample[follows]))]
    one, two = changes[:-1], changes[1:]
    crossed = (ancestry[one] == ancestry[two - 1]) | (ancestry[two] == ancestry[one - 1])
    switches = one[(sample[one] == sample[two]) & (start[one] == start[two]) & crossed]
    turns = np.arange(len(switches)) - np.searchsorted(sample[switches], sample[switches]) + 1
    return as_runs(start[switches], np.full(len(switches), result.sizes["variants"]), 2 * sample[switches], turns % 2)


def write_corrected(result: xr.Dataset, path: UPath) -> None:
    """The genotypes and their ancestries, with the phase switches that the ancestries show undone."""
    turned = lazy_values(_switched_stretches(result), result.sizes["variants"], result.sizes["samples"])[..., :1] > 0
    turned &= as_lazy(result.call_ancestry)[..., 1:] != variables.PADDING
    calls, ancestry = (
        da.where(turned, each[..., ::-1], each) for each in map(as_lazy, (result.call_genotype, result.call_ancestry))
    )
    _ancestry_vcf(result.assign(variables.dataset(call_genotype=calls)), ancestry, path)
