"""Defaults and limits that the command line and the API share. Importing them loads nothing else."""

LARGEST_K = 64
FOLDS = 5
MAX_ITERATIONS = 1000

CHAINS, MOST_CHAINS = 4, 32
BURN_IN, MAX_SWEEPS = 150, 20_000
#: Chains have converged when R-hat is under this for 99% of Q and for every concentration.
RHAT_LIMIT = 1.05

# Of a simulation: the shares of admixed people, rare SNPs and missing calls.
ADMIXED, RARE, MISSING_CALLS = 0.4, 0.0, 0.002
