"""Every variable that popscale reads or writes. Names follow VCF Zarr and sgkit where they have one."""

from collections.abc import Mapping, Sequence
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from popscale.errors import InputError
from popscale.version import __version__

#: In `call_genotype` and `cnv_copy_number`.
MISSING = -1
#: In `call_genotype`, the second allele of a haploid call.
PADDING = -2
#: In `sample_sex`, as in PLINK.
UNKNOWN_SEX, MALE, FEMALE = 0, 1, 2


class Variable(NamedTuple):
    dims: tuple[str, ...]
    #: The NumPy dtype kinds that it may have.
    kinds: str
    meaning: str


_TEXT, _WHOLE, _REAL, _FLAG = "OUST", "iu", "f", "b"
_CALLS = ("variants", "samples", "ploidy")

COHORT_VARIABLES = {
    "sample_id": Variable(("samples",), _TEXT, "Sample name"),
    "sample_family_id": Variable(("samples",), _TEXT, "PLINK's FID"),
    "sample_sex": Variable(("samples",), _WHOLE, "1 for male, 2 for female, anything else for unknown"),
    "sample_label": Variable(("samples",), _TEXT, "Group for plots, or empty"),
    "sample_row": Variable(("samples",), _WHOLE, "Place in the input, before a selection"),
    "contig_id": Variable(("contigs",), _TEXT, "Contig name"),
    "filter_id": Variable(("filters",), _TEXT, "VCF filter name"),
    "variant_contig": Variable(("variants",), _WHOLE, "Index into contig_id"),
    "variant_position": Variable(("variants",), _WHOLE, "Position, from 1"),
    "variant_length": Variable(("variants",), _WHOLE, "Bases spanned on the reference"),
    "variant_id": Variable(("variants",), _TEXT, "Variant name"),
    "variant_id_mask": Variable(("variants",), _FLAG, "Whether the variant has no name"),
    "variant_allele": Variable(("variants", "alleles"), _TEXT, "REF, then each ALT"),
    "variant_quality": Variable(("variants",), _REAL, "VCF QUAL"),
    "variant_filter": Variable(("variants", "filters"), _FLAG, "VCF FILTER"),
    "region_index": Variable(("region_index_values", "region_index_fields"), _WHOLE, "VCF Zarr's index of chunks"),
    "call_genotype": Variable(_CALLS, "i", "Allele index, -1 for missing, -2 for padding"),
    "call_genotype_mask": Variable(_CALLS, _FLAG, "Whether the allele is missing or padding"),
    "call_genotype_phased": Variable(_CALLS[:2], _FLAG, "Whether the call is phased"),
    "call_likelihood": Variable((*_CALLS[:2], "genotypes"), _REAL, "Of 0, 1 and 2 ALT alleles, summing to 1"),
    "call_dosage": Variable(_CALLS[:2], _REAL, "Imputed number of ALT alleles, or NaN where the call is not imputed"),
    "call_PS": Variable(_CALLS[:2], _WHOLE, "VCF phase set, within which alone phase holds, or -1 for none"),
    "cnv_id": Variable(("cnvs",), _TEXT, "CNV name"),
    "cnv_contig": Variable(("cnvs",), _TEXT, "Contig name, or empty"),
    "cnv_start": Variable(("cnvs",), _WHOLE, "First position, or 0"),
    "cnv_end": Variable(("cnvs",), _WHOLE, "Last position, or 0"),
    "cnv_copy_number": Variable(("cnvs", "samples"), "i", "Copy number, -1 for missing"),
    "cnv_differs": Variable(("cnvs", "samples"), "i", "1 if the file calls a change, 0 if none, -1 if it gives copies"),
    "true_call_ancestry": Variable(_CALLS, "i", "Simulated local ancestry"),
    "true_call_genotype": Variable(_CALLS, "i", "The haplotypes that reads were simulated from"),
    "population_id": Variable(("populations",), _TEXT, "Simulated population's name"),
    "true_sample_ancestry": Variable(("samples", "populations"), _REAL, "Simulated Q"),
    "true_variant_ancestry_frequency": Variable(("variants", "populations"), _REAL, "Simulated F"),
    "true_cnv_ancestry_frequency": Variable(("cnvs", "populations"), _REAL, "Simulated C"),
}
FIT_VARIABLES = {
    "ancestry_id": Variable(("ancestries",), _TEXT, "Ancestry name"),
    "sample_ancestry": Variable(("samples", "ancestries"), _REAL, "Q: proportions, NaN with no calls"),
    "variant_ancestry_frequency": Variable(("variants", "ancestries"), _REAL, "F: ALT frequency, NaN with no calls"),
    "cnv_ancestry_frequency": Variable(("cnvs", "ancestries"), _REAL, "C: CNV frequency, NaN with no calls"),
    "ancestry_fst": Variable(("ancestries", "other_ancestries"), _REAL, "Hudson's Fst between ancestries"),
    "log_likelihood": Variable((), _REAL, "Log-likelihood of the best run"),
    "bic": Variable((), _REAL, "Bayesian information criterion"),
    "cv_error": Variable((), _REAL, "Cross-validation error"),
    "variant_used": Variable(("variants",), _FLAG, "Whether the variant's contig was fitted"),
    "cnv_used": Variable(("cnvs",), _FLAG, "Whether the CNV's contig was fitted"),
    "ancestry_is_family": Variable(("ancestries",), _FLAG, "Whether close relatives have made or bent it"),
    "sample_projected": Variable(("samples",), _FLAG, "Whether it was left out of the fit as a relative"),
    "sample_homozygous": Variable(("samples",), _FLAG, "Whether its calls counted as one allele each"),
    "sample_misfit": Variable(("samples",), _REAL, "Drift from its mixture of the model's ancestries, like an Fst"),
    "ancestry_unadmixed_share": Variable(("ancestries",), _REAL, "The prior's share of people with only this ancestry"),
    "prior_corner": Variable(("ancestries", "other_ancestries"), _REAL, "Where a new, unadmixed person lies among F"),
    "prior_group_share": Variable(("prior_groups",), _REAL, "The prior's share of people in each admixed group"),
    "prior_group_concentration": Variable(("prior_groups", "ancestries"), _REAL, "Each group's Dirichlet parameters"),
    "residual_structure": Variable((), _REAL, "Residual correlation in the worst-fitted group, or 0 with none"),
    "checked_sample": Variable(("checked",), _WHOLE, "The samples of residual_correlation"),
    "residual_correlation": Variable(("checked", "other_checked"), _REAL, "Near 0 if the model fits"),
    "run_log_likelihood": Variable(("runs",), _REAL, "Where each run ended"),
    "run_converged": Variable(("runs",), _FLAG, "Whether the run met the tolerance"),
    "run_reached_best": Variable(("runs",), _FLAG, "Whether the run ended level with the best"),
    "run_trace": Variable(("runs", "iterations"), _REAL, "Log-likelihood by iteration, NaN after the end"),
    "run_sample_ancestry": Variable(("runs", "samples", "ancestries"), _REAL, "Each run's maximum-likelihood Q"),
    "run_mode": Variable(("runs",), _WHOLE, "Index into modes, or -1 for a run that was given up"),
    "mode_run_count": Variable(("modes",), _WHOLE, "How many runs ended in the mode"),
    "mode_log_likelihood": Variable(("modes",), _REAL, "Of the mode's best run"),
    "mode_sample_ancestry": Variable(("modes", "samples", "ancestries"), _REAL, "Q in each mode, the likeliest first"),
}
_DRAWS = ("chain", "draw")
_SPREADS = {"sd": "Posterior SD", "lower": "2.5% point", "upper": "97.5% point", "rhat": "Split R-hat"}
POSTERIOR_VARIABLES = {
    **{
        f"{name}_{suffix}": Variable(FIT_VARIABLES[name].dims, _REAL, f"{meaning} of {name}")
        for name in ("sample_ancestry", "variant_ancestry_frequency", "cnv_ancestry_frequency")
        for suffix, meaning in _SPREADS.items()
    },
    "sample_ancestry_ess": Variable(("samples", "ancestries"), _REAL, "Effective sample size of sample_ancestry"),
    "ancestry_concentration": Variable(("ancestries",), _REAL, "Posterior mean of Q's Dirichlet parameter"),
    "ancestry_concentration_rhat": Variable(("ancestries",), _REAL, "Split R-hat of ancestry_concentration"),
    "ancestry_concentration_ess": Variable(("ancestries",), _REAL, "Effective sample size of ancestry_concentration"),
    "linkage_inflation": Variable((), _REAL, "The factor by which LD widens the variance of Q"),
    "converged": Variable((), _FLAG, "Whether all chains agree"),
    "burn_in": Variable((), _WHOLE, "Sweeps discarded from each chain"),
    "thinning": Variable((), _WHOLE, "Sweeps for each draw"),
    "chain_used": Variable(("chain",), _FLAG, "Whether the chain sat in the best mode, and so is in the estimates"),
    "draw_log_likelihood": Variable(_DRAWS, _REAL, "Log-likelihood of each draw"),
    "draw_ancestry_concentration": Variable((*_DRAWS, "ancestries"), _REAL, "Draws of the concentrations"),
    **{
        f"draw_{name}": Variable((*_DRAWS, *FIT_VARIABLES[name].dims), _REAL, f"Draws of {name}")
        for name in ("sample_ancestry", "variant_ancestry_frequency", "cnv_ancestry_frequency")
    },
}
LOCAL_VARIABLES = {
    "call_ancestry": Variable(_CALLS, "i", "Ancestry of each allele, -1 for none, -2 for padding"),
    "contig_ancestry": Variable(("contigs", "samples", "ancestries"), _REAL, "Proportions on each contig"),
    "sample_is_reference": Variable(("samples",), _FLAG, "Whether the panel names the sample"),
    "sample_haplotype_checksum": Variable(("samples",), _WHOLE, "Of the haplotypes that were painted"),
    "generations": Variable((), _REAL, "Generations since admixture"),
    "switch_error_rate": Variable((), _REAL, "Phase switch errors for each cM"),
    "variant_cm": Variable(("variants",), _REAL, "Genetic position"),
    "window_contig": Variable(("windows",), _WHOLE, "Index into contig_id"),
    "window_position": Variable(("windows",), _WHOLE, "Position of the window's first variant"),
    "window_start": Variable(("windows",), _WHOLE, "Index of the window's first variant"),
    "window_stop": Variable(("windows",), _WHOLE, "Index after the window's last variant"),
    "window_ancestry_probability": Variable(("windows", *_CALLS[1:], "ancestries"), _REAL, "Mean over the window"),
    "tract_sample": Variable(("tracts",), _WHOLE, "Index into samples"),
    "tract_copy": Variable(("tracts",), _WHOLE, "Index into ploidy"),
    "tract_start": Variable(("tracts",), _WHOLE, "Index of the tract's first variant"),
    "tract_stop": Variable(("tracts",), _WHOLE, "Index after the tract's last variant"),
    "tract_ancestry": Variable(("tracts",), _WHOLE, "As in call_ancestry"),
    "sample_population": Variable(("samples",), _WHOLE, "Index into ancestries, -1 with no calls"),
    "sample_component": Variable(("samples", "components"), _REAL, "Principal components"),
}
PHASE_VARIABLES = {
    "call_genotype_probability": Variable((*_CALLS[:2], "genotypes"), _REAL, "Posterior of 0, 1 and 2 ALT alleles"),
    "variant_recombination_probability": Variable(("variants",), _REAL, "Chance of a new state after the variant"),
    "window_haplotype_state": Variable(("windows", *_CALLS[1:]), _WHOLE, "Rank of the haplotype by frequency"),
    "window_state_count": Variable(("windows",), _WHOLE, "Distinct haplotypes"),
}
#: The rows of `qc_count`.
QC_KINDS = {"sample": "samples", "variant": "SNPs", "cnv": "CNVs"}
QC_VARIABLES = {
    **{
        f"{kind}_qc_step": Variable((f"{kind}s",), _WHOLE, "0 if kept, or an index into qc_step_id")
        for kind in QC_KINDS
    },
    "qc_step_id": Variable(("qc_steps",), _TEXT, "What a step sets aside"),
    "qc_count": Variable(("qc_kinds", "qc_steps"), _WHOLE, "The samples, SNPs and CNVs at each step"),
    "pair_sample": Variable(("pairs", "sides"), _WHOLE, "Two close relatives, as indices into samples"),
    "pair_kinship": Variable(("pairs",), _REAL, "KING-robust kinship"),
    "ld_r2": Variable(("ld_snps", "other_ld_snps"), _REAL, "Among some neighbouring SNPs, before pruning"),
    "ld_d_prime": Variable(("ld_snps", "other_ld_snps"), _REAL, "Among the same SNPs"),
    "sample_snp_component": Variable(("samples", "components"), _REAL, "Principal components of the SNPs"),
    "sample_cnv_component": Variable(("samples", "components"), _REAL, "Principal components of the CNVs"),
}
RESULT_VARIABLES = QC_VARIABLES | FIT_VARIABLES | POSTERIOR_VARIABLES | LOCAL_VARIABLES | PHASE_VARIABLES
VARIABLES = COHORT_VARIABLES | RESULT_VARIABLES

#: What names the rows of a result, and so always goes with it.
ANNOTATIONS = (
    *("sample_id", "sample_label", "contig_id", "variant_contig", "variant_position", "variant_id", "variant_allele"),
    *("sample_family_id", "cnv_id", "cnv_contig", "cnv_start", "cnv_end"),
)


def dataset(**arrays: Any) -> xr.Dataset:
    """A dataset of registered variables, each given its dimensions."""
    return xr.Dataset({name: (VARIABLES[name].dims, array) for name, array in arrays.items()})


#: sgkit's statistics use these too, so an analysis keeps the input's unless it is one of those that make them.
_MADE_BY = {
    **dict.fromkeys(("window_contig", "window_position", "window_start", "window_stop"), ("local", "phase")),
    "call_genotype_probability": ("phase",),
}
#: The attributes that a stored result keeps, each with its value where a result lacks it.
PROVENANCE: dict[str, object] = {
    "popscale_version": None,
    "analysis": "fit",
    "inputs": [],
    "settings": {},
    "left_out_contigs": {},
    "left_out_regions": [],
    "recommended_k": None,
    "labels_linked": None,
    "rephased": False,
    "warnings": [],
    "libraries": {},
}


def carried_over(ds: xr.Dataset, merge: bool, analysis: str, settings: Mapping[str, Any]) -> xr.Dataset:
    """What a result keeps of its input, with its provenance: all but earlier results, or only what names the rows."""
    kept = ds if merge else ds[[name for name in ANNOTATIONS if name in ds]].drop_attrs(deep=False)
    outdated = [name for name in RESULT_VARIABLES if analysis in _MADE_BY.get(name, (analysis,))]
    kept = kept.drop_vars(outdated, errors="ignore")
    if analysis in _MADE_BY["window_start"]:
        kept = kept.drop_dims("windows", errors="ignore")
    # The input may have any number of components, as after sgkit's PCA, and the result has its own.
    if "components" in kept.dims:
        kept = kept.drop_dims("input_components", errors="ignore").rename(components="input_components")
    attributes = {name: value for name, value in kept.attrs.items() if name not in PROVENANCE}
    return kept.drop_attrs(deep=False).assign_attrs(
        attributes,
        inputs=ds.attrs.get("inputs", []),
        analysis=analysis,
        popscale_version=__version__,
        settings=dict(settings),
    )


def made_by_analysis(result: xr.Dataset) -> list[str]:
    """The names of a result's own variables, without those that it carries over from its input."""
    analysis = result.attrs.get("analysis")
    return [name for name in RESULT_VARIABLES if name in result and analysis in _MADE_BY.get(name, (analysis,))]


def ancestry_names(known: Sequence[str], k: int) -> NDArray[np.object_]:
    """Those that are known, and then numbered ones."""
    fresh = (name for number in count(len(known) + 1) if (name := f"A{number}") not in known)
    return np.array([*known, *islice(fresh, k - len(known))], object)


def require(ds: xr.Dataset, *names: str, source: str = "The dataset") -> None:
    """Check that the variables exist, with the registered dimensions and kind."""
    for name in names:
        dims, kinds, meaning = VARIABLES[name]
        if name not in ds:
            raise InputError(f"{source} has no {name} ({meaning}). Give a cohort that has it.")
        if ds[name].dims != dims or ds[name].dtype.kind not in kinds:
            raise InputError(
                f"{source} has {name} as {ds[name].dtype} over {ds[name].dims}, not ({meaning}) over {dims}. "
                "Open stores with popscale.read, which leaves integers as they are."
            )
