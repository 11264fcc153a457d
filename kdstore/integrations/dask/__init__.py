"""Builds and queries on a Dask cluster whose workers share a file system."""

from kdstore.support.extras import needs

with needs("dask"):
    from kdstore.integrations.dask.building import build
    from kdstore.integrations.dask.querying import aggregate, match, query, query_radius

__all__ = ["aggregate", "build", "match", "query", "query_radius"]
