"""Whether a coordinate system's distances are lengths on the Earth's ground.

This reads the WKT itself, so that querying an index never needs pyproj.
"""

import re
from functools import lru_cache

_ELLIPSOID = re.compile(r'ELLIPSOID\["[^"]*",([^,]+),[^,\]]+(?:,\s*LENGTHUNIT\["[^"]*",([^,\]]+))?')
_EARTH_RADII = (6.3e6, 6.45e6)  # in metres; the nearest other body is Venus, at 6.05e6

_METHOD = re.compile(r'CONVERSION\["[^"]*",\s*METHOD\["([^"]*)"')
_LATITUDES = re.compile(r"BBOX\[([^,]+),[^,]+,([^,]+),")
# The methods that are fitted to a region. The others, of which there are far more, map the world.
_REGIONAL = re.compile(
    r"(?i)transverse|oblique|conic|albers|azimuthal|(?<!gall )stereographic|cassini|krovak|bonne"
    r"|urban|guam|grid|local|topocentric|tmerc"
)
_WIDEST_REGION, _WIDEST_MERCATOR = 150, 20  # in degrees of latitude


@lru_cache(64)
def other_body_radius(crs: str) -> float | None:
    """Return the equatorial radius in metres of a system's body, unless that is the Earth."""
    found = _ELLIPSOID.search(crs)
    radius = float(found[1]) * float(found[2] or 1) if found else None
    return None if radius is None or _EARTH_RADII[0] < radius < _EARTH_RADII[1] else radius


@lru_cache(64)
def is_world_map(crs: str) -> bool:
    """Return whether a system is a projection whose scale varies widely, like Web Mercator."""
    method, area = _METHOD.search(crs), _LATITUDES.search(crs)
    if method is None or "PROJCRS[" not in crs:
        return False
    span = float(area[2]) - float(area[1]) if area else None
    if _REGIONAL.search(method[1]):
        return span is not None and span > _WIDEST_REGION
    # Some countries near the equator survey in a plain Mercator.
    return not (method[1].startswith("Mercator") and span and span <= _WIDEST_MERCATOR)
