"""The folder of files that a run leaves for its user."""
