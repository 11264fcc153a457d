import pickle

import numpy as np
import pytest
import xarray as xr

import kdstore
from kdstore.integrations.xarray import TreeAdapter


@pytest.fixture
def grid(rng):
    coordinates = {name: (("y", "x"), rng.uniform(-80, 80, (20, 30))) for name in ("lat", "lon")}
    return xr.Dataset({"value": (("y", "x"), rng.random((20, 30)))}, coordinates)


def indexed(dataset, **options):
    return dataset.set_xindex(
        ["lat", "lon"], xr.indexes.NDPointIndex, tree_adapter_cls=TreeAdapter, **options
    )


def test_selection_is_as_with_scipys_tree(rng, grid):
    wanted = {name: xr.DataArray(rng.uniform(-80, 80, 50), dims="p") for name in ("lat", "lon")}
    expected = grid.set_xindex(["lat", "lon"], xr.indexes.NDPointIndex).sel(
        wanted, method="nearest"
    )
    ours = pickle.loads(pickle.dumps(indexed(grid)))
    xr.testing.assert_identical(ours.sel(wanted, method="nearest"), expected)
    assert xr.align(ours, indexed(grid, leafsize=3), join="exact")[0].equals(ours)


def test_geometry_is_an_option(grid):
    grid.lat[3, 4], grid.lon[3, 4], grid.lat[0, 0] = 0, 179.9, np.nan
    found = indexed(grid, coords="latlon", invalid="skip").sel(lat=0, lon=-179.9, method="nearest")
    assert found.value == grid.value[3, 4]


def test_a_saved_index_is_reused_until_coordinates_or_options_differ(grid, path):
    def rebuilt(**options):
        with open(path) as before:  # held open, so that its number is not given out again
            indexed(grid, path=path, **options)
            return not path.samefile(f"/dev/fd/{before.fileno()}")

    indexed(grid, path=path)
    assert not rebuilt(workers=1)
    assert rebuilt(coords="latlon")
    assert not rebuilt(coords="latlon")
    grid.lon[7, 7] += 1e-9
    assert rebuilt(coords="latlon")
    path.write_text("not an index")
    with pytest.raises(FileExistsError):
        indexed(grid, path=path)


@pytest.mark.parametrize("kind", ["index", "damaged index", "folder"])
def test_an_index_that_the_adapter_did_not_make_is_kept(grid, path, kind):
    if kind == "folder":
        kdstore.ShardWriter(path, 2).publish(0, [])
    else:
        kdstore.build(np.eye(2), path)
    file = path / "manifest.kds" if kind == "folder" else path
    file.write_bytes(content := file.read_bytes() + b"!" * (kind == "damaged index"))
    with pytest.raises(FileExistsError, match="adapter"):
        indexed(grid, path=path)
    assert file.read_bytes() == content


@pytest.mark.parametrize("change", [{"delete": 0}, {"append": [[0, 0]]}], ids=str)
def test_an_index_that_has_been_updated_is_neither_used_nor_replaced(grid, path, change):
    indexed(grid, path=path)
    updated = kdstore.update(path, **change)
    with pytest.raises(FileExistsError, match="was updated"):
        indexed(grid, path=path)
    assert not updated.is_stale()


def test_a_target_that_is_nan_gets_advice_that_works(grid):
    target, dataset = xr.DataArray([np.nan, 5], dims="p"), indexed(grid)
    with pytest.raises(ValueError, match=r"1 of the targets.*fillna"):
        dataset.sel(lat=target, lon=target, method="nearest")
    filled = target.fillna(0)
    found = dataset.sel(lat=filled, lon=filled, method="nearest").where(target.notnull())
    assert found.value.isnull().values.tolist() == [True, False]
