"""A cohort's calls, packed on the engine, and the passes over them that several methods share."""
