"""The thresholds of quality control. Importing them loads nothing else, so the command line shares them."""

import re
from dataclasses import dataclass
from typing import Annotated

from popscale.errors import OptionError, require_between

_WINDOW = re.compile(r"(\d+(?:\.\d+)?)\s*(kb)?")


@dataclass(frozen=True)
class QcOptions:
    """Each field carries its placeholder and help for the command line."""

    max_sample_missing: Annotated[
        float | None, "X", "A sample's missing share. By default 0.1, or more in sparse data."
    ] = None
    max_missing: Annotated[float | None, "X", "A locus's missing share. By default 0.05, or the median if higher."] = (
        None
    )
    min_maf: Annotated[float, "X", "The least minor allele frequency."] = 0.05
    hwe: Annotated[float, "P", "The least Hardy-Weinberg p-value."] = 1e-6
    hwe_test: Annotated[str, "TEST", "excess (of heterozygotes), or pooled (two-sided, which structure fails)."] = (
        "excess"
    )
    min_spacing: Annotated[int, "BP", "The least distance between SNPs."] = 0
    ld_window: Annotated[str | None, "SIZE", "As PLINK's: 50 SNPs or 500kb. By default both."] = None
    max_r2: Annotated[float, "X", "The most r-squared between SNPs in a window. 1 prunes none."] = 0.2
    relatives: Annotated[bool, None, "Whether to look for duplicates and close relatives."] = True
    kinship: Annotated[str | None, "FILE", "Take the relatives from this table of KING's or PLINK 2's."] = None
    pca: Annotated[bool, None, "Whether to find principal components."] = True

    def check(self) -> None:
        for name in ("max_sample_missing", "max_missing", "min_maf", "hwe", "max_r2"):
            require_between("--" + name.replace("_", "-"), getattr(self, name) or 0, 0, 0.5 if name == "min_maf" else 1)
        require_between("--min-spacing", self.min_spacing, 0, 10**9)
        if self.hwe_test not in ("excess", "pooled"):
            raise OptionError(f"--hwe-test cannot be {self.hwe_test}. Give excess or pooled.")
        if self.window[0] < 2:
            raise OptionError(
                f"--ld-window cannot be {self.ld_window}. Give 2 or more SNPs, as 50, or a length, as 500kb."
            )

    @property
    def window(self) -> tuple[int, int]:
        """The most SNPs, and the most bases, that a linked pair can span."""
        if self.ld_window is None:
            return 50, 500_000
        if not (size := _WINDOW.fullmatch(str(self.ld_window).lower())):
            return 0, 0
        return (2**31, int(1000 * float(size[1]))) if size[2] else (int(float(size[1])), 2**40)
