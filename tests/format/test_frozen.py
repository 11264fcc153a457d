"""Every frozen file, folder and pickle still opens, whole, and a released one can be migrated."""

import pickle
import shutil

import numpy as np
import pytest
import reference_reader
from answers import SAMPLES, as_json, columns_as_json, recorded
from numpy.testing import assert_allclose, assert_array_equal
from reference_reader import Envelope, Folder, IndexFile

import kdstore
from kdstore.format.columns import SUMMARY_ARRAYS
from kdstore.format.kinds import MANIFEST_FEATURES, MEMBER_FEATURES
from kdstore.format.schema import SECTION_PARTS


def for_each(*patterns):
    samples = sorted(x for pattern in patterns for x in SAMPLES.glob(pattern))
    assert samples
    return pytest.mark.parametrize("sample", samples, ids=lambda sample: sample.stem)


def copied(sample, path):
    (shutil.copytree if sample.is_dir() else shutil.copy)(sample, path)
    return path


def opened(sample):
    is_pickle = sample.suffix == ".pickle"
    if is_pickle and np.__version__ < "2":
        pytest.skip("the pickles hold numpy 2's arrays")
    return pickle.loads(sample.read_bytes()) if is_pickle else kdstore.open(sample)


def assert_holds(tree, expected):
    tree.verify()
    assert tree.data.astype(float).tobytes() == expected["data"].tobytes()
    assert columns_as_json(tree.columns) == expected["columns"]
    assert tree.metadata == expected["metadata"]
    assert tree.key == expected.get("key")
    if tree.key:
        rows = rows_by_key(tree)
        assert tree.find(list(rows)).tolist() == list(rows.values())


def rows_by_key(tree):
    return {key: row for row, key in enumerate(tree.columns[tree.key]) if key is not None}


def assert_file_holds(path, expected):
    assert_holds(tree := kdstore.open(path), expected)
    plain = reference_reader.read(path)
    plain.check()
    assert plain.key == tree.key
    for key, row in list(rows_by_key(tree).items())[::9] if tree.key else ():
        assert plain.find(key) == row
    assert plain.data().tobytes() == expected["data"].tobytes()
    assert columns_as_json(plain.columns()) == expected["columns"]


def assert_answers(tree, expected):
    distances, rows = tree.query(expected["queries"], 3)
    assert rows[:, : tree.n].tolist() == expected["rows"]
    assert_allclose(distances[:, : tree.n], expected["distances"], rtol=1e-12)


def assert_places_are_found_exactly(tree):
    rows = np.flatnonzero(~np.isnan(tree.data[:, 0]))
    places = tree.data[rows]
    assert not tree.query(places)[0].any()
    for row, place, found in zip(rows, places, tree.query_ball_point(places, 0), strict=True):
        assert row in found
        assert tree.query(place)[0] == 0


def assert_same_labels(tree, before):
    for name in ("coords", "axes", "unit", "crs", "leafsize"):
        assert getattr(tree, name) == getattr(before, name)
    for name, column in before.columns.items():
        assert tree.columns[name].column_type == column.column_type


def assert_is_in_todays_layout(path):
    file = reference_reader.read(path)
    assert (path / "manifest.kds" if path.is_dir() else path).read_bytes()[8] == 2
    assert "leaf-columns" in file.features or not (path.is_dir() or file.content["columns"])
    assert not list(path.glob("columns-*"))


# Each returns the arguments of an update, and makes the same change to the expected answers.


def deleting(expected):
    rows = np.flatnonzero(np.isnan(expected["data"][:, 0]))[1:2].tolist()  # which has no point
    rows += range(len(expected["data"]))[1:2]
    expected["data"][rows] = np.nan
    for values in expected["columns"].values():
        values[:] = [None if row in rows else x for row, x in enumerate(values)]
    return {"delete": rows}


def appending(expected):
    expected["data"] = np.vstack([expected["data"], [1, 2]])
    row = dict.fromkeys(expected["columns"])
    if key := expected.get("key"):
        row[key] = {"id": 999, "name": "new", "tag": b"new"}[key]
    for name, values in expected["columns"].items():
        values.append(as_json(row[name]))
    return {"append": [[1, 2]], "columns": {name: [value] for name, value in row.items()}}


def setting(expected):
    is_live = ~np.isnan(expected["data"][:, 0])
    for values in expected["columns"].values():
        is_live |= np.array([x is not None for x in values])
    expected["columns"]["added"] = [row if live else None for row, live in enumerate(is_live)]
    return {"set_columns": {"added": np.arange(len(is_live))}}


for_each_change = pytest.mark.parametrize("change", [deleting, appending, setting])


@for_each("*.kds")
def test_a_frozen_file_gives_its_recorded_answers(sample):
    assert_answers(kdstore.open(sample), recorded(sample))
    assert_file_holds(sample, recorded(sample))


@for_each("v*.kds")
def test_a_released_file_is_read_in_place_where_nothing_may_be_written(sample, tmp_path, path):
    def state():
        paths = [tmp_path, *sorted(tmp_path.rglob("*"))]
        return {x: (x.stat().st_mtime_ns, x.is_file() and x.read_bytes()) for x in paths}

    copied(sample, path)
    before, expected = state(), recorded(sample)  # which shows a write even by root
    for each in before:
        each.chmod(0o555)
    try:
        with kdstore.open(path) as tree:
            assert_holds(tree, expected)
            assert_answers(tree, expected)
            rows = np.arange(tree.n)[::-1]
            taken = tree.take(rows)
            for name, column in tree.columns.items():
                assert taken[name].tolist() == column[rows].tolist() == column[:].tolist()[::-1]
                assert column.is_missing().tolist() == [
                    x is None for x in expected["columns"][name]
                ]
        assert state() == before
    finally:
        for each in before:
            each.chmod(0o755)


@for_each("*sphere*.kds", "*sphere*.pickle")
def test_a_stored_place_is_at_a_distance_of_exactly_zero(sample):
    tree = opened(sample)
    assert_places_are_found_exactly(tree)
    fresh = kdstore.KDTree(tree.data, coords=tree.coords, invalid="skip")
    assert_array_equal(tree.query_self(5), fresh.query_self(5))


def test_released_vectors_are_not_todays():
    # Otherwise the test above would pass for a reader that used them.
    files = [IndexFile(SAMPLES / f"v{version}-sphere.kds") for version in (1, 2)]
    for file in [*files, Folder(SAMPLES / "v2-sphere-folder.kds").shards[0][1]]:
        assert (file.plain_points("points", 3) != file.points()).any()


@for_each("*.kds")
@for_each_change
def test_the_first_commit_to_a_frozen_file_loses_nothing(sample, change, path):
    expected, before = recorded(sample), kdstore.open(copied(sample, path))
    tree = kdstore.update(path, **change(expected))
    assert_holds(tree, expected)
    assert_file_holds(path, expected)
    assert_holds(before, recorded(sample))
    assert_same_labels(tree, before)
    if tree.n:
        assert_is_in_todays_layout(path)
    if tree.coords != "cartesian":
        assert_places_are_found_exactly(kdstore.open(path))
    assert_holds(kdstore.compact(path), expected)


@for_each("v*.kds")
@pytest.mark.parametrize("compress", [None, True])
def test_compacting_a_released_file_loses_nothing(sample, compress, path):
    before = kdstore.open(sample)
    tree = kdstore.compact(copied(sample, path), compress=compress)
    assert_answers(tree, recorded(sample))
    assert_file_holds(path, recorded(sample))
    assert_same_labels(tree, before)
    assert (tree.n_deleted, tree.sources) == (before.n_deleted, before.sources)
    if compress or sample.is_dir():  # one file is compact already
        assert_is_in_todays_layout(path)


@for_each("v*.kds", "*.protocol-*")
@for_each_change
def test_a_frozen_index_can_be_updated_in_memory(sample, change, path):
    expected, before = recorded(sample), opened(sample)
    tree = before.updated(**change(expected))
    assert_holds(tree, expected)
    assert_holds(pickle.loads(pickle.dumps(tree)), expected)
    assert_holds(before, recorded(sample))
    tree.save(path)
    assert_file_holds(path, expected)


@for_each("*.protocol-*")
def test_a_frozen_pickle_gives_its_recorded_answers_and_can_be_kept_again(sample, path):
    tree = opened(sample)
    tree.save(path)
    for each in (tree, pickle.loads(pickle.dumps(tree)), kdstore.open(path)):
        assert_holds(each, recorded(sample))
        assert_answers(each, recorded(sample))


@for_each("*.sklearn.*")
def test_a_frozen_transformer_gives_its_recorded_graph(sample):
    pytest.importorskip("sklearn")
    expected = recorded(sample)
    graph = opened(sample).transform(expected["queries"])
    assert graph.indices.reshape(-1, 3).tolist() == expected["rows"]
    assert_allclose(graph.data.reshape(-1, 3), expected["distances"], rtol=1e-12)


@for_each("v2-updated-*.kds")
def test_history_is_kept_through_a_migration(sample, path):
    kdstore.update(copied(sample, path), set_columns={"added": np.arange(20)})
    for each in (sample, path):
        tree = kdstore.open(each)
        assert (tree.n_deleted, tree.sources) == (6, [("first.csv", range(17), 11)])
        assert reference_reader.read(each).sources() == [(b"first.csv", 0, 17, 11, 11)]


def test_a_scaling_is_kept(path):
    sample, scaling = SAMPLES / "leaf-packed-scaled.kds", ((0.01, -0.125), (0.005, 20))
    assert kdstore.open(sample)._live().geometry.scaling == scaling
    kdstore.update(copied(sample, path), append=[[1, 2]])
    assert IndexFile(path).content["scaling"] == list(map(list, scaling))


def test_the_keyed_folder_has_replaced_and_deleted_keys():
    sample = SAMPLES / "leaf-keyed-folder.kds"
    tree, plain = kdstore.open(sample), Folder(sample)
    assert [shard.find("é0") for _, shard in plain.shards] == [0, 140, 146]
    keys = ["é0", "é3---", "é9---------", "é20-----", "é50-----", "é100----------", "é"]
    assert list(map(plain.find, keys)) == [146, 141, 142, 147, None, 100, None]
    assert tree.find(keys).tolist() == [146, 141, 142, 147, 150, 100, 150]


def test_labels_are_kept():
    tree = kdstore.open(SAMPLES / "v2-labels.kds")
    assert (tree.axes, tree.unit, tree.columns["depth"].unit) == (("east", "north"), "m", "m")
    assert tree.crs.endswith('ID["EPSG",32632]]')


@pytest.mark.parametrize("name", ["v2-types", "leaf-packed-columns", "leaf-plain-columns"])
def test_types_are_kept(name):
    columns = kdstore.open(SAMPLES / f"{name}.kds").columns
    seen, grade = columns["seen"], columns["grade"]
    assert (seen.zone, grade.categories) == ("CET", ("low", "middle", "high"))
    assert (grade > "middle").tolist() == [x == "high" for x in grade]


def test_every_feature_and_form_has_a_frozen_file():
    files = [Envelope(x) for x in SAMPLES.rglob("*.kds") if x.is_file()]
    assert set().union(*(x.features for x in files)) == {*MEMBER_FEATURES, *MANIFEST_FEATURES}
    sections = set().union(*(x.header["sections"] for x in files))
    assert sections >= set(SECTION_PARTS)
    indexes = [x for x in files if x.features >= {"leaf-columns"} and "manifest" not in x.features]
    forms = {
        (name, "constant" if isinstance(form, int) else "plain" if form[2] else "packed")
        for file in indexes
        for column in file.content["columns"]
        for name, form in column["arrays"].items()
    }
    packed = {"gaps", "values", "corrections", "offsets", *SUMMARY_ARRAYS}
    assert forms >= {(name, "packed") for name in packed - {"flags"}}
    assert forms >= {(name, "plain") for name in packed - {"gaps", "corrections"}}
    assert forms >= {(name, "constant") for name in ("gaps", "values", "corrections")}
    assert forms >= {("key_filter", "plain"), ("key_starts", "packed"), ("key_entries", "packed")}
    shards = Folder(SAMPLES / "leaf-updated-folder.kds").listing["shards"]
    assert any(x["deleted_unplaced"] for x in shards)
    assert any(x["size"] == 0 for x in shards)
