"""Global ancestry: the joint model of SNPs and CNVs (POPSTR, equations 1 to 4)."""
