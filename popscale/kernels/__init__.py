"""Numba kernels: arrays in, arrays out. Nothing here knows Dask, xarray or files."""
