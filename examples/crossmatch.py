"""Cross-match a star list with a jittered copy, and check the matches against astropy.

python examples/crossmatch.py stars.npy    # rows of (RA, Dec) in degrees
"""

import sys
import time

import numpy as np
from astropy.coordinates import Angle, SkyCoord

import kdstore

ARCSECOND = 1 / 3600


def main(path: str) -> None:
    stars = np.load(path)
    catalogue = SkyCoord(*stars.T, unit="deg")
    rng = np.random.default_rng(0)
    bearings, errors = rng.uniform(0, 360, len(stars)), rng.rayleigh(0.5, len(stars))
    observed = catalogue.directional_offset_by(Angle(bearings, "deg"), Angle(errors, "arcsec"))

    start = time.perf_counter()
    tree = kdstore.KDTree(stars, coords="radec")
    separations, rows = tree.query(np.column_stack([observed.ra.deg, observed.dec.deg]))
    ours = time.perf_counter() - start

    start = time.perf_counter()
    expected_rows, expected_separations, _ = observed.match_to_catalog_sky(catalogue)
    theirs = time.perf_counter() - start

    # Positions, not rows: of two stars in one place, astropy may give either.
    np.testing.assert_array_equal(stars[rows], stars[expected_rows])
    np.testing.assert_allclose(separations, expected_separations.deg, rtol=0, atol=1e-6 * ARCSECOND)
    print(f"{(separations <= 2 * ARCSECOND).sum():,} of {len(stars):,} matched within 2 arcseconds")
    print(f"astropy agrees on all; kdstore took {ours:.2f} s and astropy {theirs:.2f} s")


if __name__ == "__main__":
    main(*sys.argv[1:])
