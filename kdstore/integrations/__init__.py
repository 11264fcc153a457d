"""Adapters for other libraries. Import the one you need: `dask`, `sklearn` or `xarray`."""
