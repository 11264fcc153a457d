"""A sharded build on Dask."""

from functools import partial

import dask.array as da
from distributed import Client, LocalCluster

from benchmarks.measure import Settings, duration, process_counter, row, table, timed
from kdstore.integrations import dask as kd


def shards(settings: Settings) -> None:
    points = da.random.default_rng(7).random((50_000_000, 3), chunks=(1_000_000, 3))
    options = {"n_workers": 2, "threads_per_worker": 1, "memory_limit": "1GB", "host": "127.0.0.1"}
    with (
        LocalCluster(
            **options, dashboard_address=None, local_directory=str(settings.folder)
        ) as cluster,
        Client(cluster) as client,
    ):
        seconds, folder = timed(partial(kd.build, points, settings.folder / "shards"))
        peaks = client.run(process_counter, "status", "VmHWM")
    table(
        "50M uniform 3-D points, two Dask workers of one thread and 1 GB each", "Measure", "Value"
    )
    row(f"Build of {len(folder.shards)} shards", duration(seconds))
    row("A worker's peak resident memory", f"{max(peaks.values()) / 1e6:,.0f} MB")
