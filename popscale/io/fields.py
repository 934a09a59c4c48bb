"""The FORMAT fields of a chunk of calls, in one form for VCF text, BCF and VCF Zarr."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NamedTuple, Protocol

import dask.array as da
import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.io.lazy import as_lazy
from popscale.variables import MISSING, PADDING

Floats = NDArray[np.float32]
Flags = NDArray[np.bool_]
Genotypes = NDArray[np.int8]
#: The rows and the samples of some calls.
Cells = tuple[NDArray[np.intp], NDArray[np.intp]]

Join = Literal["least", "greatest", "sum"]
JOINS: dict[Join, Callable[..., Any]] = {"least": np.fmin.reduce, "greatest": np.fmax.reduce, "sum": np.nansum}

LIKELIHOOD_FIELDS = ("PL", "LPL", "GL", "LGL")
DEPTH_FIELDS = ("AD", "LAD")
POSTERIOR_FIELDS = ("DS", "HDS", "GP", "LGP")
#: All that says anything of a call, besides GT.
EVIDENCE_FIELDS = (*LIKELIHOOD_FIELDS, *DEPTH_FIELDS, *POSTERIOR_FIELDS, "RD", "DP", "GQ", "FT", "LAA")

# VCF Zarr pads a list of floats with the NaN of these bits.
_PADDING_FLOAT = 0x7F800002
_NUMBERS_OF_DIMENSIONS = {"alleles": "R", "alt_alleles": "A", "genotypes": "G"}


class Fold(NamedTuple):
    """Some calls' lists, each as three numbers and its length. So any number of alleles takes the same room.

    In a list of diploid genotypes, the three are those with no ALT allele, with one and with two.
    A number is NaN if none of its values is given.
    """

    first: Floats
    #: The values at 1, 3, 6, 10 and so on, joined.
    mixed: Floats
    rest: Floats
    #: 0 if no value is given, and -1 if one is no number.
    length: Floats


def empty_fold(size: int) -> Floats:
    fold = np.full((len(Fold._fields), size), np.nan, np.float32)
    fold[-1] = 0
    return fold


class Fields(Protocol):
    #: `[rows]` numbers of alleles, REF included.
    alleles: NDArray[np.int64]
    phased: Flags

    @property
    def calls(self) -> Genotypes:
        """As written in GT, or else LGT."""

    def has(self, name: str) -> Flags:
        """Which rows have the field."""

    def values(self, name: str, index: int = 0) -> NDArray[np.float64]:
        """One number of each call's list, or NaN."""

    def starts_level(self, name: str) -> Flags:
        """Marks at least the calls whose first two values are given and equal, and is quicker than reading them."""

    def fold(self, name: str, join: Join, cells: Cells) -> Fold: ...

    def failed(self) -> Flags:
        """Which calls name a filter in FT."""

    def error(self, row: int, sample: int, problem: str) -> InputError:
        """`problem` has a place for `{sample}`."""


#: Gives the fields of a chunk, at about one in so many of its rows.
Opener = Callable[[int], Fields]


class Format(NamedTuple):
    """An input's fields."""

    #: Chunked as the calls, with an `Opener` for each chunk.
    openers: da.Array
    #: Each field's Number, as a VCF header has it.
    numbers: Mapping[str, str]


@dataclass
class StoredFields:
    source: str
    #: The chunk's first variant and sample, and the variants from one row to the next.
    corner: tuple[int, int]
    step: int
    alleles: NDArray[np.int64]
    calls: Genotypes
    phased: Flags
    arrays: Mapping[str, NDArray[Any]]

    def has(self, name: str) -> Flags:
        return np.full(len(self.alleles), name in self.arrays)

    @staticmethod
    def _numbers(stored: NDArray[Any]) -> NDArray[Any]:
        """VCF Zarr's NaNs are signalling ones, which `fmax` would pass on."""
        return np.where(np.isnan(stored) if stored.dtype.kind == "f" else stored < 0, np.nan, stored)

    def values(self, name: str, index: int = 0) -> NDArray[np.float64]:
        if name not in self.arrays or index >= self.arrays[name].shape[2]:
            return np.full(self.phased.shape, np.nan)
        return self._numbers(self.arrays[name][..., index]).astype(np.float64)

    def starts_level(self, name: str) -> Flags:
        return self.values(name) == self.values(name, 1)

    def fold(self, name: str, join: Join, cells: Cells) -> Fold:
        stored = self.arrays[name][cells]
        is_float = stored.dtype.kind == "f"
        is_padding = stored.astype(np.float32).view(np.uint32) == _PADDING_FLOAT if is_float else stored == PADDING
        lists, places = self._numbers(stored), np.arange(stored.shape[1])
        fold, is_given = empty_fold(len(lists)), ~np.isnan(lists)
        is_mixed = np.isin(places, places[1:].cumsum())
        for row, columns in enumerate((places == 0, is_mixed, ~is_mixed & (places > 0))):
            some = is_given[:, columns].any(axis=1)
            fold[row, some] = JOINS[join](lists[some][:, columns], axis=1) if some.any() else 0
        fold[-1] = (~is_padding).sum(axis=1) * is_given.any(axis=1)
        return Fold(*fold)

    def failed(self) -> Flags:
        return ~np.isin(self.arrays["FT"][..., 0].astype(object), ("PASS", ".", ""))

    def error(self, row: int, sample: int, problem: str) -> InputError:
        variant, number = self.corner[0] + row * self.step + 1, self.corner[1] + sample + 1
        return InputError(f"{self.source}, at variant number {variant:,}: {problem.format(sample=f'number {number}')}.")


def _open_stored(
    source: str, corner: tuple[int, int], alleles: NDArray[np.int64], arrays: Mapping[str, NDArray[Any]], step: int
) -> StoredFields:
    rows = {name: np.atleast_3d(array[::step]) for name, array in arrays.items()}
    calls = rows.pop("genotype").astype(np.int8)
    if (polyploid := calls[..., 2:] != PADDING).any():
        variant, sample, _ = np.argwhere(polyploid)[0] * (step, 1, 0) + (corner[0] + 1, corner[1] + 1, 0)
        raise InputError(
            f"{source}: sample number {sample:,} has a polyploid call at variant number {variant:,}. "
            "Only haploid and diploid calls can be fitted: remove such samples or variants."
        )
    calls = np.pad(calls[..., :2], ((0, 0), (0, 0), (0, calls.shape[2] == 1)), constant_values=PADDING)
    phased = rows.pop("genotype_phased")[..., 0] if "genotype_phased" in rows else np.zeros(calls.shape[:2], bool)
    # Some writers mark a haploid call as phased.
    return StoredFields(source, corner, step, alleles[::step], calls, phased & (calls[..., 1] != PADDING), rows)


def _stored_opener(source: str, names: list[str], *chunks: NDArray[Any]) -> Opener:
    variants, samples, alleles, *arrays = chunks
    corner = int(variants[0]), int(samples[0])
    return partial(_open_stored, source, corner, alleles, dict(zip(names, arrays, strict=True)))


def stored_format(ds: xr.Dataset, source: str, names: Collection[str]) -> Format:
    """These fields of a dataset with VCF Zarr's names."""
    wanted = [name for name in ("genotype", "genotype_phased", *names) if f"call_{name}" in ds]
    rows, columns = as_lazy(ds.call_genotype).chunks[:2]
    listed = ds.variant_allele.values if "variant_allele" in ds else np.ones((ds.sizes["variants"], 2))
    alleles = ((listed != "") & (listed != ".")).sum(axis=1)
    operands: list[Any] = [da.arange(sum(rows), chunks=(rows,)), "v", da.arange(sum(columns), chunks=(columns,)), "s"]
    operands += [da.from_array(alleles, (rows,), name=False), "v"]
    numbers = {}
    for name in wanted:
        variable = ds[f"call_{name}"]
        whole = as_lazy(variable).rechunk((rows, columns, -1)[: variable.ndim])
        operands += [whole, ("v", "s", name)[: variable.ndim]]
        numbers[name] = "1" if variable.ndim == 2 else _NUMBERS_OF_DIMENSIONS.get(str(variable.dims[2]), ".")
    opener = partial(_stored_opener, source, wanted)
    openers = da.blockwise(opener, "vs", *operands, concatenate=True, meta=np.empty((0, 0), object))
    return Format(openers, {name: number for name, number in numbers.items() if name in names})


def global_calls(fields: Fields) -> Genotypes:
    """The calls, with LGT's alleles numbered as ALT numbers them."""
    is_local = fields.has("LGT") & ~fields.has("GT")
    if not is_local.any():
        return fields.calls
    calls = fields.calls.copy()
    for local in np.unique(fields.calls[is_local]).tolist():
        if local > 0:
            listed = np.nan_to_num(fields.values("LAA", local - 1), nan=MISSING)[..., None]
            uses = (fields.calls == local) & is_local[:, None, None]
            if (unlisted := uses & ((listed < 1) | (listed >= fields.alleles[:, None, None]))).any():
                row, sample, _ = np.argwhere(unlisted)[0]
                raise fields.error(row, sample, "sample {sample} has an allele that LAA does not list. Mend LGT or LAA")
            np.copyto(calls, listed, where=uses, casting="unsafe")
    return calls
