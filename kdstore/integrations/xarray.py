"""A tree for xarray's NDPointIndex."""

import errno
import hashlib
import os
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

import kdstore
from kdstore.support.extras import needs

with needs("xarray"):
    import xarray.indexes

__all__ = ["TreeAdapter"]

_FINGERPRINT = "xarray_fingerprint"

# These change how an index is built, but not what it holds.
_BUILD_ONLY = ("path", "workers", "memory", "progress")


class TreeAdapter(xarray.indexes.TreeAdapter):
    """A `tree_adapter_cls` for `set_xindex`, which gives it `points` and any `options` of a build.

    With `path=`, a saved index is reused if it was made from the same coordinates and options, and
    rebuilt if not. A file that no adapter made, that it cannot read or that has been updated is a
    FileExistsError.

    xarray lets an index answer only with a cell, so a target that is NaN is an error. Select with
    `target.fillna(0)`, and mask the result with `.where(target.notnull())`.
    """

    def __init__(self, points: Any, options: Mapping[str, Any]) -> None:
        if "columns" in options or "metadata" in options:
            raise ValueError("the dataset holds the values; columns and metadata do not apply")
        self._fingerprint = _fingerprint(points, options)
        settings = {**options, "metadata": {_FINGERPRINT: self._fingerprint}}
        path = settings.pop("path", None)
        if path is None:
            self.tree = kdstore.KDTree(points, **settings)
        else:
            self.tree = self._saved(path, len(points)) or kdstore.build(points, path, **settings)

    def _saved(self, path: Any, n: int) -> kdstore.KDTree | None:
        name = os.path.expanduser(path)
        try:
            tree = kdstore.open(name)
        except FileNotFoundError:
            return None
        except kdstore.FormatError as error:
            if not os.path.getsize(name):
                return None
            message = f"Refusing to replace what xarray's adapter may not have made ({error})"
            raise FileExistsError(errno.EEXIST, message, name) from error
        if isinstance(tree, kdstore.ShardedTree) or _FINGERPRINT not in tree.metadata:
            message = "Refusing to replace an index that xarray's adapter did not make"
            raise FileExistsError(errno.EEXIST, message, name)
        is_current = tree.metadata[_FINGERPRINT] == self._fingerprint
        if tree.n_deleted or (is_current and tree.n != n):
            message = "Refusing to replace an index that was updated after xarray's adapter made it"
            raise FileExistsError(errno.EEXIST, message, name)
        return tree if is_current else None

    def query(self, points: Any) -> tuple[Any, Any]:
        if points.dtype.kind == "f" and (gaps := int(np.isnan(points).any(axis=1).sum())):
            raise ValueError(
                f"{gaps:,} of the targets are NaN, and xarray lets an index answer only with a "
                "cell: select with target.fillna(0), then mask with .where(target.notnull())"
            )
        distances, rows = self.tree.query(points)
        return distances, rows

    def equals(self, other: Self) -> bool:
        """Compare the points and their geometry, however each tree was built."""
        ours, theirs = self.tree, other.tree
        return self._fingerprint == other._fingerprint or (
            ours.coords == theirs.coords
            and np.asarray(ours.boxsize).tolist() == np.asarray(theirs.boxsize).tolist()
            and np.array_equal(ours.data, theirs.data, equal_nan=True)
        )


def _fingerprint(points: Any, options: Mapping[str, Any]) -> str:
    settings = {
        name: np.asarray(value).tolist()
        for name, value in sorted(options.items())
        if name not in _BUILD_ONLY
    }
    if points.dtype.kind == "O":  # their bytes would be addresses
        points = points.astype(np.float64)
    digest = hashlib.sha256(repr((settings, points.dtype.str, points.shape)).encode())
    for column in points.T:
        digest.update(np.ascontiguousarray(column).view(np.uint8).data)
    return digest.hexdigest()
