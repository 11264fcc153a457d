"""Converts positions on the sky between astropy's frames."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from kdstore.support.arrays import Array


def sky_frame(name: str, attributes: Mapping[str, Any] | None = None) -> Any:
    """Make astropy's frame of this name, with those of the attributes that apply to it."""
    from astropy.coordinates import frame_transform_graph

    kind = frame_transform_graph.lookup_name(name)
    return kind(**{key: x for key, x in (attributes or {}).items() if key in kind.frame_attributes})


def transformed(positions: Any, frame: Any, target: str) -> Array:
    """Convert rows of degrees, or a SkyCoord's `data`, to rows of degrees in the `target` frame."""
    from astropy.coordinates import UnitSphericalRepresentation
    from astropy.units import deg

    if isinstance(positions, np.ndarray):
        positions = UnitSphericalRepresentation(*(positions.T * deg))
    # With a distance, a change of origin would change the direction too.
    directions = positions.without_differentials().represent_as(UnitSphericalRepresentation)
    found = frame.realize_frame(directions).transform_to(sky_frame(target)).spherical
    return np.stack([found.lon.reshape(-1).deg, found.lat.reshape(-1).deg], axis=1)
