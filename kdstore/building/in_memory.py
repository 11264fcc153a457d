"""Trees in memory. One of a few plain points is built in less time than its header would be, so
it gets its bytes as a file would have them only if they are asked for."""

from typing import Any

from kdstore._native import kernels
from kdstore.arguments.coordinates import require_wrappable
from kdstore.arguments.numbers import FLOAT64
from kdstore.arguments.scalars import with_periods
from kdstore.building.one_file import build_in_memory
from kdstore.building.options import Options
from kdstore.format.geometry import Geometry
from kdstore.format.schema import default_leafsize
from kdstore.format.shape import Shape
from kdstore.index.contents import Contents
from kdstore.index.segment import Segment
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.gate import Gate
from kdstore.storage.container import IN_MEMORY

# Building more takes several times as long as the header, and a second copy starts to matter.
_FEW_VALUES = 1 << 15


def snapshot_in_memory(data: Any, options: Options) -> Snapshot:
    points = (
        kernels.copy_of_few_points(data, _FEW_VALUES) if options.takes_points_as_they_are else None
    )
    # Wrapping may widen float32.
    if points is None or (options.boxsize is not None and points.dtype != FLOAT64):
        return Snapshot.of_file(build_in_memory(data, options))
    n, m = points.shape
    geometry = Geometry(m, "cartesian", None)
    if options.boxsize is not None:
        geometry = with_periods(geometry, options.boxsize)
        require_wrappable(points, geometry, "data", range(n))
        points = geometry.to_searched(points, 1)
        options = options._replace(boxsize=geometry.boxsize)  # the caller may change a list
    shape = Shape.fitting(n, options.leafsize or default_leafsize(m))
    native = kernels.Segment.built(points, shape.depth, options.split == "cycle")
    engine = kernels.Engine.of_one_segment(
        Gate(geometry, n), IN_MEMORY, geometry.kernel_arguments(), n, native
    )
    # The same points and options always give the same tree.
    return Snapshot(
        engine, geometry, n, lambda: Contents.of_segment(Segment(build_in_memory(points, options)))
    )
