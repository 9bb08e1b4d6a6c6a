"""Containers in HDF5 files, in zarr stores and on Redis servers."""
