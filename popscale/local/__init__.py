"""Local ancestry, phasing and stratification: the methods that follow haplotypes along a chromosome."""
