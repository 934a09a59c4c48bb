"""Blocks, their execution on threads or a cluster, and checkpoints. Nothing here knows a model."""
