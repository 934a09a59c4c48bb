"""The default estimate: posterior means under priors learned from the cohort, without sampling."""
