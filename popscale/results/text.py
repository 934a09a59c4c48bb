"""A result as text: tables with ids, and matrices in ADMIXTURE's layout."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray
from upath import UPath

from popscale.io import plink
from popscale.io.selection import site_names
from popscale.io.tables import fixed_point, write_bytes, write_table
from popscale.io.vcf_writer import alt_alleles

QC_SUFFIXES = (".samples.tsv", ".relatives.tsv", ".keep.txt", ".extract.txt")


def write_loci(result: xr.Dataset, folder: UPath) -> None:
    """`variants.tsv` and `cnv_loci.tsv`, which name the rows of `.P` and `.C`."""
    if "variants" in result.dims:
        columns = {"contig": result.contig_id.values[result.variant_contig.values]}
        columns |= {
            name: result[f"variant_{name}"].values for name in ("position", "id") if f"variant_{name}" in result
        }
        if "variant_allele" in result:
            columns |= {"ref": result.variant_allele.values[:, 0], "alt": alt_alleles(result.variant_allele.values)}
        write_table(folder / "variants.tsv", columns)
    if "cnvs" in result.dims:
        names = [name for name in ("contig", "start", "end", "id") if f"cnv_{name}" in result]
        write_table(folder / "cnv_loci.tsv", {name: result[f"cnv_{name}"].values for name in names})


def _write_matrix(path: UPath, values: NDArray[Any], absent: float) -> None:
    """Programs that read ADMIXTURE's files need a number in every cell."""
    write_bytes(path, fixed_point(np.nan_to_num(values, nan=absent), " "))


def write_proportions(result: xr.Dataset, folder: UPath, stem: str) -> None:
    """`ancestry.K.tsv`, `.Q` and `.Q_se`."""
    q, names, k = result.sample_ancestry.values, result.ancestry_id.values, result.sizes["ancestries"]
    columns = [("sample_id", result.sample_id.values), *zip(names, q.T, strict=True)]
    if "sample_label" in result:
        columns.append(("label", result.sample_label.values))
    if "sample_population" in result:
        columns.append(("population", np.append(names, "NA")[result.sample_population.values]))
    for part in ("sd", "lower", "upper"):
        if (spread := result.get(f"sample_ancestry_{part}")) is not None:
            columns += zip(names + f"_{part}", spread.values.T, strict=True)
    write_table(folder / f"ancestry.{k}.tsv", columns)
    _write_matrix(folder / f"{stem}.{k}.Q", q, 1 / k)
    if "sample_ancestry_sd" in result:
        # No proportion varies by more than a half.
        _write_matrix(folder / f"{stem}.{k}.Q_se", result.sample_ancestry_sd.values, 0.5)


def write_frequencies(result: xr.Dataset, folder: UPath, stem: str) -> None:
    """`.P` and `.C`."""
    if "variants" in result.dims:
        _write_matrix(
            folder / f"{stem}.{result.sizes['ancestries']}.P", 1 - result.variant_ancestry_frequency.values, 0.5
        )
    if "cnvs" in result.dims:
        _write_matrix(folder / f"{stem}.{result.sizes['ancestries']}.C", result.cnv_ancestry_frequency.values, 0.5)


def _kept_variants(result: xr.Dataset) -> NDArray[np.object_]:
    """By their ids or, where those are absent or repeated, by their places and alleles."""
    kept = result.variant_qc_step.values == 0
    names = result.variant_id.values if "variant_id" in result else np.full(len(kept), ".", object)
    unclear = pd.Index(names, dtype=object).duplicated(keep=False) | (names == ".")
    return (np.where(unclear, site_names(result), names) if unclear.any() else names)[kept]


def _plink_names(result: xr.Dataset) -> NDArray[np.object_]:
    """FID and IID if the input had both, since PLINK reads a lone id as of the family 0."""
    ids = result.sample_id.values.astype(object)
    if "sample_family_id" not in result:
        return ids
    families = result.sample_family_id.values.astype(object)
    return np.where(families == "", "0", families) + "\t" + plink.individual_ids(families, ids)


def write_qc(result: xr.Dataset, folder: UPath, stem: str) -> None:
    """Each sample's outcome, the relatives, and the lists that `--keep` and `--extract` take."""
    ids, steps = result.sample_id.values, result.sample_qc_step.values
    columns = {"sample_id": ids, "outcome": result.qc_step_id.values[steps]}
    for number, scores in enumerate(result.sample_component.values.T if "sample_component" in result else (), 1):
        columns[f"PC{number}"] = np.where(np.isnan(scores), "NA", np.char.mod("%.5g", scores))
    write_table(folder / f"{stem}.samples.tsv", columns)
    first, second = ids[result.pair_sample.values.T]
    write_table(folder / f"{stem}.relatives.tsv", {"ID1": first, "ID2": second, "Kinship": result.pair_kinship.values})

    loci = [_kept_variants(result)] if "variant_qc_step" in result else []
    if "cnv_qc_step" in result and "cnv_id" in result:
        loci.append(result.cnv_id.values[result.cnv_qc_step.values == 0])
    # PLINK takes names letter for letter, so these have none of the marks that the tables have for spreadsheets.
    for extension, listed in (("keep", _plink_names(result)[steps == 0]), ("extract", np.concatenate(loci))):
        write_bytes(folder / f"{stem}.{extension}.txt", ["\n".join([*listed, ""]).encode()])
