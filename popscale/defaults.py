"""Defaults and limits that the command line and the API share. Importing them loads nothing else."""

LARGEST_K = 64
FOLDS = 5
MAX_ITERATIONS = 1000
#: What `fit` can give: the posterior mean, or the maximum likelihood.
ESTIMATES = MEAN, ML = "mean", "ml"

CHAINS, MOST_CHAINS = 4, 32
BURN_IN, MAX_SWEEPS = 30, 20_000
#: Chains have converged when R-hat is under this for 99% of Q and for every concentration.
RHAT_LIMIT = 1.05

# Of a simulation: the shares of admixed people, rare SNPs and missing calls.
ADMIXED, RARE, MISSING_CALLS = 0.4, 0.0, 0.002

MOST_LOCAL_ANCESTRIES = 16
#: cM for each Mb where there is no map, and the longest stretch that one task paints.
RATE, CHUNK_CM = 1.0, 40.0
#: The most calls that a run writes as `.msp.tsv` unasked.
MOST_MSP_CALLS = 200_000_000
EXPORTS = ("msp", "fb", "bed", "flare", "corrected", "vcf", "pong")
#: Of simulated admixture: its age, and the mean length copied from one founder.
GENERATIONS, SEGMENT_CM = 8.0, 0.2
