"""A fit as text: tables with ids, and matrices in ADMIXTURE's layout."""

import numpy as np
import xarray as xr
from upath import UPath

from popscale.io.tables import fixed_point, write_bytes, write_table


def write_loci(result: xr.Dataset, folder: UPath) -> None:
    """`variants.tsv` and `cnv_loci.tsv`, which name the rows of `.P` and `.C`."""
    if "variants" in result.dims:
        columns = {"contig": result.contig_id.values[result.variant_contig.values]}
        columns |= {
            name: result[f"variant_{name}"].values for name in ("position", "id") if f"variant_{name}" in result
        }
        if "variant_allele" in result:
            alleles = result.variant_allele.values.astype(object)
            alt = np.full(len(alleles), "", object)
            for column in alleles.T[1:]:
                alt = np.where((alt == "") | (column == ""), alt + column, alt + "," + column)
            columns |= {"ref": alleles[:, 0], "alt": np.where(alt == "", ".", alt)}
        write_table(folder / "variants.tsv", columns)
    if "cnvs" in result.dims:
        names = [name for name in ("contig", "start", "end", "id") if f"cnv_{name}" in result]
        write_table(folder / "cnv_loci.tsv", {name: result[f"cnv_{name}"].values for name in names})


def write_estimates(result: xr.Dataset, folder: UPath, stem: str) -> None:
    """`ancestry.K.tsv`, and `.Q`, `.P` and `.C`. Programs that read those need a number in every cell."""
    q = result.sample_ancestry.values
    k = q.shape[1]
    columns = {"sample_id": result.sample_id.values, **dict(zip(result.ancestry_id.values, q.T, strict=True))}
    if "sample_label" in result:
        columns["label"] = result.sample_label.values
    for part in ("sd", "lower", "upper"):
        if (spread := result.get(f"sample_ancestry_{part}")) is not None:
            columns |= dict(zip(result.ancestry_id.values + f"_{part}", spread.values.T, strict=True))
    write_table(folder / f"ancestry.{k}.tsv", columns)

    matrices = {"Q": np.nan_to_num(q, nan=1 / k)}
    if "sample_ancestry_sd" in result:
        # No proportion varies more than this.
        matrices["Q_se"] = np.nan_to_num(result.sample_ancestry_sd.values, nan=0.5)
    if "variants" in result.dims:
        matrices["P"] = 1 - np.nan_to_num(result.variant_ancestry_frequency.values, nan=0.5)
    if "cnvs" in result.dims:
        matrices["C"] = np.nan_to_num(result.cnv_ancestry_frequency.values, nan=0.5)
    for extension, matrix in matrices.items():
        write_bytes(folder / f"{stem}.{k}.{extension}", fixed_point(matrix, " "))
