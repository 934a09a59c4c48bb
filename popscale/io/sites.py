"""Matching variants between two datasets by place and alleles."""

import logging
import re
from collections.abc import Iterable
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from popscale import variables
from popscale.errors import InputError, some
from popscale.paths import UNNAMED_CONTIG

log = logging.getLogger(__name__)

_COMPLEMENT = {"A": "T", "T": "A", "C": "G", "G": "C", "": ""}
#: What stands for an allele that was never seen: in PLINK at a monomorphic site, and in a gVCF.
UNSEEN = ("", "0", ".", "<NON_REF>", "<*>", "<X>")
#: The share of sites whose alleles may disagree between two files that follow the same conventions.
STRAYS = 0.005
_FEWEST_SHARED, _LEAST_SHARE = 20, 0.02


def plain_name(contig: str) -> str:
    return re.sub(r"^chr(om(osome)?)?_?|(?<=\d)\.0$", "", contig.strip().lower())


def known_text(cells: NDArray[np.object_]) -> xr.Variable:
    """Strings for `variables.dataset`. Given a bare array, xarray copies every string twice in looking for dates."""
    return xr.Variable([f"axis{axis}" for axis in range(cells.ndim)], cells, fastpath=True)


def allele_table(joined: NDArray[np.object_]) -> NDArray[np.object_]:
    """`variant_allele`, from each variant's alleles with commas between."""
    kinds, lists = pd.factorize(joined)
    width = max(2, *(text.count(",") + 1 for text in lists))
    return np.array([(text + "," * width).split(",")[:width] for text in lists], object)[kinds]


def filter_variables(filters: NDArray[np.object_], declared: Iterable[str] = ("PASS",)) -> dict[str, NDArray[Any]]:
    """`filter_id` and `variant_filter`, from each variant's FILTER, which may be empty or a dot."""
    kinds, lists = pd.factorize(filters)
    marked = [text.split(";") for text in lists]
    names = [name for name in dict.fromkeys(chain(declared, *marked)) if name not in ("", ".")]
    marks = np.array([[name in own for name in names] for own in marked], bool)
    return {"filter_id": np.array(names, object), "variant_filter": marks[kinds]}


def is_palindromic(alleles: NDArray[Any]) -> NDArray[np.bool_]:
    """Which rows of `variant_allele` are A/T or C/G SNPs."""
    kinds, spelled = pd.factorize(alleles[:, :2].ravel())
    # A base and its complement add up to 0, and nothing else does.
    codes = np.array([{"A": 1, "T": -1, "C": 2, "G": -2}.get(str(each).upper(), 5) for each in spelled])
    return codes[kinds].reshape(len(alleles), -1).sum(axis=1) == 0


class Matches(NamedTuple):
    #: For each of our variants, its index among theirs or -1, and whether their REF is our ALT.
    rows: NDArray[np.int64]
    swapped: NDArray[np.bool_]


def site_table(ds: xr.Dataset, source: str) -> pd.DataFrame:
    """Each variant's row, contig, position, ref, alt and name, spelled one way."""
    variables.require(ds, "contig_id", "variant_contig", "variant_position", "variant_allele", source=source)
    contigs = np.array([plain_name(str(name)) for name in ds.contig_id.values], object)[ds.variant_contig.values]
    kinds, spelled = pd.factorize(ds.variant_allele.values[:, :2].ravel())
    ref, alt = (
        np.array(["" if each in UNSEEN else str(each).upper() for each in spelled], object)[kinds].reshape(-1, 2).T
    )
    names = ds.variant_id.values if "variant_id" in ds else "."
    columns = {
        "contig": contigs,
        "position": ds.variant_position.values.astype(np.int64),
        "ref": ref,
        "alt": alt,
        "name": names,
    }
    return pd.DataFrame({"row": np.arange(len(ref)), **columns}).astype(
        dict.fromkeys(("contig", "ref", "alt", "name"), object)
    )


def site_tables(ours: xr.Dataset, theirs: xr.Dataset, source: str) -> tuple[pd.DataFrame, pd.DataFrame]:
    left, right = site_table(ours, "The input"), site_table(theirs, source)
    for one, other in ((left, right), (right, left)):
        # PLINK calls a human's X 23.
        if "x" not in (mine := set(one.contig)) and "23" in mine and {"23", "x"} & set(other.contig) == {"x"}:
            one["contig"] = one.contig.replace("23", "x")
        if len(mine) == 1 and min(mine).startswith(plain_name(UNNAMED_CONTIG)) and other.contig.nunique() == 1:
            one.loc[:, "contig"] = other.contig.iloc[0]
    return left, right


def _too_few(ours: pd.DataFrame, theirs: pd.DataFrame, source: str, placed: int, matched: int) -> InputError:
    named = ours[ours.name != "."].drop_duplicates("name").merge(theirs.drop_duplicates("name"), on="name")
    if len(moved := named[named.position_x != named.position_y]) > len(named) / 2:
        name, here, there = moved.iloc[0][["name", "position_x", "position_y"]]
        cause = (
            f"They are on different genome builds: {name} is at {here:,} and at {there:,}. Lift one over to the other"
        )
    elif not set(ours.contig) & set(theirs.contig):
        cause = (
            f"Their contigs differ: {some(ours.contig.unique())} against {some(theirs.contig.unique())}. Give the same"
        )
    elif placed > 2 * matched + _FEWEST_SHARED:
        cause = "Their positions agree but not their alleles. Give both with bases, not codes such as 1 and 2"
    else:
        cause = "They are probably on different genome builds or arrays. Lift over or impute one to the other"
    return InputError(f"Only {matched:,} of the input's {len(ours):,} variants are in {source}. {cause}.")


def match(ours: xr.Dataset, theirs: xr.Dataset, source: str, *, required: bool = True) -> Matches:
    """Alleles may be swapped, or on the other strand.

    An A/T or C/G site reads the same either way, so it is kept only if the other sites show neither.
    """
    left, right = site_tables(ours, theirs, source)
    # With no positions, as in RAD data, only the name says which site is which.
    key = ["contig", "position"] if (left.position > 0).any() else ["name"]
    both = left.merge(right, on=key, suffixes=("", "_theirs"))

    def agree(ref: pd.Series, alt: pd.Series) -> NDArray[np.bool_]:
        pairs = (ref, both.ref_theirs), (alt, both.alt_theirs)
        fits = [((a == b) | (a == "") | (b == "")).to_numpy(bool) for a, b in pairs]
        return fits[0] & fits[1] & np.any([((a == b) & (a != "")).to_numpy(bool) for a, b in pairs], axis=0)

    ref, alt = both.ref.map(_COMPLEMENT), both.alt.map(_COMPLEMENT)
    same, swapped = agree(both.ref, both.alt), agree(both.alt, both.ref)
    flipped_same, flipped_swapped = (~same & ~swapped & agree(*pair) for pair in ((ref, alt), (alt, ref)))
    flipped = flipped_same | flipped_swapped
    swapped = (swapped & ~same) | (flipped_swapped & ~flipped_same)
    # Either side may show only one allele. If both do, a flip cannot be told from an A/T or C/G site.
    ambiguous = ((ref == both.alt) | (both.ref_theirs.map(_COMPLEMENT) == both.alt_theirs)).to_numpy(bool)
    lone = (both[["ref", "alt", "ref_theirs", "alt_theirs"]] == "").sum(axis=1).to_numpy() > 1
    ambiguous = (ambiguous & (same | swapped)) | (lone & flipped)
    trusted = (flipped | swapped)[~ambiguous].sum() <= STRAYS * (~ambiguous).sum()
    good = (same | swapped | flipped) & (~ambiguous | (trusted & same))
    good[good] = ~both.row[good].duplicated().to_numpy()
    good[good] = ~both.row_theirs[good].duplicated().to_numpy()

    fewest = min(len(left), len(right))
    if required and good.sum() < max(min(_FEWEST_SHARED, fewest), _LEAST_SHARE * fewest):
        raise _too_few(left, right, source, both.row.nunique(), int(good.sum()))
    counts = good.sum(), len(left), source, swapped[good].sum(), flipped[good].sum()
    dropped = len(left) - both.row.nunique(), (ambiguous & ~good).sum()
    log.info(
        "Matched %d of %d variants with %s (%d with alleles swapped, %d on the other strand). "
        "Dropped: %d not there, %d A/T or C/G of unknown strand, %d with other alleles or repeated",
        *(*counts, *dropped, len(left) - good.sum() - sum(dropped)),
    )
    matches = Matches(np.full(len(left), -1), np.zeros(len(left), bool))
    matches.rows[both.row[good]], matches.swapped[both.row[good]] = both.row_theirs[good], swapped[good]
    return matches
