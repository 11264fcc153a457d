"""Converts a SkyCoord that astropy saved in a file, as one in memory is converted."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from kdstore.ingest.names import axis_names, stated_system
from kdstore.ingest.sky import sky_frame, transformed
from kdstore.ingest.source import Batch, Plan
from kdstore.readers.file_source import FileSource, reading
from kdstore.support.arrays import Array
from kdstore.support.quiet import warnings_ignored

# astropy's frame for each system that an index's names can state.
_FRAMES = {"ICRS": "icrs", "B1950": "fk4", "galactic": "galactic"}


class _Sky(NamedTuple):
    name: str
    frame: Any  # astropy's, without data


class SavedSkyFile(FileSource):
    """A file whose SkyCoords are brought into the index's frame, which is usually ICRS."""

    _skies: Mapping[tuple[int, ...], _Sky] = {}  # by the columns of longitude and latitude

    def declare_sky(self, name: str, saved: Mapping[str, Any], places: Mapping[str, int]) -> bool:
        """Take astropy's description of a SkyCoord, and return whether it will be converted."""
        frame = None if self.options.ignore_crs else _convertible_frame(saved)
        if frame is None:
            return False
        parts = {role: part for part, role in frame.representation_component_names.items()}
        columns = [places.get(f"{name}.{parts.get(role)}", -1) for role in ("lon", "lat")]
        if -1 in columns:
            return False
        self._skies = {**self._skies, tuple(columns): _Sky(name, frame)}
        # Names such as "pos.l" and "pos.lon" would not be found, or be taken as terrestrial.
        axes, coords = self.options.axes, self.options.coords
        is_meant = list(axes) == [name] if axes else parts["lon"] != "ra"
        if is_meant and coords in (None, "radec") and not self.located:
            self.located, self.geometry_name, self.on_sky = columns, name, True
        return True

    def batches(self, plan: Plan, first_row: int) -> Iterator[Batch]:
        batches, columns = super().batches(plan, first_row), tuple(x.column for x in plan.axes)
        sky = self._skies.get(columns) or self._skies.get(columns[::-1])
        if sky is None or not plan.geometry.spherical:
            return batches
        if plan.geometry.coords != "radec" or columns not in self._skies:
            raise ValueError(
                f"{self.path}: {sky.name} is a position on the sky, which needs "
                f"{self.options.spelled('coords', 'radec')}, with its longitude first; "
                f"{self.options.spelled('ignore_crs', True)} takes its numbers as they are"
            )
        system = stated_system(axis_names(plan.geometry)[0]) or "ICRS"
        if sky.frame.is_equivalent_frame(sky_frame(_FRAMES[system])):
            return batches
        self.options.note(
            f"{self.path}: converting {sky.name} from {sky.frame.name.upper()} to {system}"
        )
        return (x._replace(points=self._in_system(x.points, sky, system)) for x in batches)

    def _in_system(self, points: Array, sky: _Sky, system: str) -> Array:
        converted, valid = points.astype(np.float64), ~np.isnan(points).any(axis=1)
        with reading(self.path, "positions on the sky"), warnings_ignored():
            converted[valid] = transformed(converted[valid], sky.frame, _FRAMES[system])
        return converted


def _convertible_frame(saved: Mapping[str, Any]) -> Any:
    """Return the saved frame, unless it differs by row, needs distances or is the Earth's."""
    with suppress(Exception), warnings_ignored():  # astropy has many kinds of error for these
        if saved.get("representation_type", "spherical") in ("spherical", "unitspherical"):
            frame = sky_frame(saved["frame"], saved)
            # For a frame that turns with the Earth, astropy would download tables.
            if "location" not in frame.frame_attributes and frame.name != "teme":
                transformed(np.zeros((1, 2)), frame, "icrs")
                return frame
    return None
