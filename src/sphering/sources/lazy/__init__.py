"""Dask arrays and frames: passes that run on the workers."""
