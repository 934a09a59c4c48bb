"""Populations from msprime, for the pipelines that need fresh haplotypes."""

from typing import Any

import msprime
import numpy as np
import xarray as xr

from popscale import variables

_SIZE = 10_000


def populations(k: int, people: int, megabases: float, snps: int | None, fst: float, seed: int) -> xr.Dataset:
    """Phased people of K populations. The closest two are `fst` apart, and each further one half as much again."""
    demography, names = msprime.Demography(), [f"pop{number + 1}" for number in range(k)]
    for name in names:
        demography.add_population(name=name, initial_size=_SIZE)
    for split, name in enumerate(names[1:]):
        demography.add_mass_migration(
            2 * _SIZE * fst / (1 - fst) * 1.5**split, source=name, dest=names[0], proportion=1
        )
    shared: dict[str, Any] = {"sequence_length": megabases * 1e6, "recombination_rate": 1e-8, "random_seed": seed + 1}
    trees = msprime.sim_ancestry(dict.fromkeys(names, people), demography=demography, model="smc_prime", **shared)
    trees = msprime.sim_mutations(trees, rate=1.25e-8, model="binary", random_seed=seed + 1)
    kept = np.sort(np.random.default_rng(seed).permutation(trees.num_sites)[:snps])
    calls = trees.genotype_matrix()[kept].astype(np.int8).reshape(len(kept), -1, 2)
    return variables.dataset(
        sample_id=np.array([f"{name}_{number}" for name in names for number in range(people)], object),
        sample_label=np.array(names, object).repeat(people),
        contig_id=np.array(["1"], object),
        variant_contig=np.zeros(len(kept), np.int32),
        variant_position=trees.sites_position[kept].astype(np.int64) + 1,
        variant_allele=np.tile(np.array(["A", "G"], object), (len(kept), 1)),
        call_genotype=calls,
        call_genotype_phased=np.ones(calls.shape[:2], bool),
    )
