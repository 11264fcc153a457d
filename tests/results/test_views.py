"""A view, and a mask, answer as a tree of just those rows would."""

import copy
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from oracle import SHAPES, assert_same, effort, memory_growth
from trees import assert_answers_alike, flat

import kdstore
from kdstore import KDTree, ReplacedError

FLAGS = {
    "half of space": lambda rng, data: data[:, 0] < np.median(data[:, 0]),
    "a third": lambda rng, data: rng.random(len(data)) < 1 / 3,
    "a few": lambda rng, data: rng.random(len(data)) < 0.03,
    "all": lambda rng, data: np.ones(len(data), bool),
    "none": lambda rng, data: np.zeros(len(data), bool),
}


def only(data, flags, **options):
    return KDTree(np.where(flags[:, None], data, np.nan), invalid="skip", **options)


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.parametrize(
    "options", [{"dtype": "float32"}, {"boxsize": [0.9, 0]}, {"coords": "lonlat"}], ids=str
)
@pytest.mark.threaded
def test_every_query_is_as_a_tree_of_those_rows(make, rng, flags, options):
    shape, scale = SHAPES[rng.choice(list(SHAPES))], [360, 90] if "coords" in options else 1
    data, queries = (np.clip(shape(rng, n, 2), 0, 1) * scale for n in (250, 260))
    data[::17] = np.nan
    kept = FLAGS[flags](rng, np.nan_to_num(data))
    view = make(data, rng.choice([1, 7, 100]), invalid="skip", **options).where(kept)
    other = KDTree(queries, **options).where(np.arange(260) % 2 == 0)
    assert_answers_alike(rng, view, only(data, kept, **options), other, queries)


@pytest.mark.parametrize("flags", FLAGS)
@pytest.mark.threaded
def test_a_mask_gives_the_same_however_it_is_applied(make, rng, flags):
    data, queries = rng.random((20_000, 3)), rng.random((2000, 3))
    kept = FLAGS[flags](rng, data)
    tree, expected = make(data), only(data, kept)
    strided = np.repeat(~kept, 2)[::2]
    for count, mask in ((1, strided), (20, (~kept).view("u1") * 1), (200, strided), (2000, ~kept)):
        x, shared = queries[:count], {"mask": mask, "workers": 2}
        assert_same(tree.query(x, 5, **shared), expected.query(x, 5))
        assert_same([tree.count_box(x, x + 0.3, **shared)], [expected.count_box(x, x + 0.3)])
        assert_same(
            flat(tree.query_radius(x, 0.1, sort=True, **shared)),
            flat(expected.query_radius(x, 0.1, sort=True)),
        )


@pytest.mark.parametrize("flags", ["half of space", "a third", "a few"])
def test_hidden_points_are_not_scanned(rng, flags):
    data, queries = rng.random((200_000, 3)), rng.random((200, 3))
    kept = FLAGS[flags](rng, data)
    tree, expected = KDTree(data), only(data, kept)
    view = tree.where(kept)
    for each, mask in ((expected, None), (view, None), (tree, ~kept)):
        each.query(queries, 10, mask=mask)
    assert len(queries) <= effort(view).leaves_scanned < 3 * effort(expected).leaves_scanned
    assert len(queries) <= effort(tree).leaves_scanned < 10 * effort(expected).leaves_scanned


def test_hidden_duplicates_are_not_scanned():
    view = KDTree(np.zeros((10**6, 2))).where(np.arange(10**6) >= 700_000)
    assert view.query(np.ones((100, 2)), 3)[1].tolist() == [[700_000, 700_001, 700_002]] * 100
    assert 100 <= effort(view).leaves_scanned <= 1000


@pytest.mark.unsanitized
def test_a_small_call_reads_little_of_its_mask(tmp_path):
    setup = """
        points = np.arange(3e7, dtype="f4")[:, None] / 4
        tree = kdstore.KDTree(points)
        mask = np.asarray(np.memmap(sys.argv[1], bool, "w+", shape=tree.n))
    """
    code = """
        tree.query([5], 9, mask=mask), tree.query_box([5], [9], mask=mask)
        tree.count_radius([5], 2000, mask=mask, workers=1000)
        tree.query_ball_point([5], 9, mask=mask), list(tree.iter_radius([5], 9, mask=mask))
    """
    assert memory_growth(setup, code, tmp_path / "mask") < 10e6  # of 30 MB


@pytest.fixture(params=[2, 20], ids=["flagged", "copied"])
def flags(request):
    return np.arange(300) % request.param == 0


@pytest.fixture
def points(rng):
    return rng.random((300, 2))


def test_other_rows_have_no_values_and_are_not_saved(points, flags, path):
    columns = {"name": [f"secret{i}." for i in range(300)], "row": range(300)}
    view = KDTree(points, columns=columns, metadata={"a": 1}).where(flags)
    view.save(path)
    for tree in (view, kdstore.open(path)):
        assert (tree.n, tree.n_indexed, tree.metadata) == (300, flags.sum(), {"a": 1})
        assert tree.columns["name"][:2].tolist() == ["secret0.", None]
        assert tree.columns["row"][:].tolist() == [i if flags[i] else None for i in range(300)]
        assert_array_equal(tree.data, np.where(flags[:, None], points, np.nan))
    assert b"secret1." not in path.read_bytes()


def test_a_view_of_a_view_has_the_rows_of_both(make, points, flags):
    later = np.arange(300) >= 100
    view = make(points).where(flags).where(later)
    assert_same(view.query(points, 2), only(points, flags & later).query(points, 2))


def test_a_missing_flag_keeps_no_row():
    tree = KDTree(np.eye(3), columns={"a": [5, 6, 7]})
    view = tree.where([True, None, True])
    assert view.where(view.columns["a"][:] > 5).query_ball_point([0, 0, 0], 9) == [2]
    with pytest.raises(ValueError, match="no missing flags"):
        tree.query([0, 0, 0], mask=[True, None, True])


def test_flags_are_made_only_if_they_fit(rng, monkeypatch):
    monkeypatch.setattr("kdstore.support.resources.available_memory", lambda: 80 * 10**6)
    data = rng.random((600_000, 3))
    tree, kept = KDTree(data, leafsize=1), data[:, 0] < 0.5  # 77 MB of boxes
    with pytest.raises(MemoryError, match="mask="):
        tree.where(kept)
    assert_array_equal(tree.query(data[kept], mask=~kept)[1], np.flatnonzero(kept))


def test_a_view_keeps_its_flags_and_outlives_its_tree(make, points, flags):
    tree, given = make(points), flags.copy()
    view = tree.where(given)
    given[:] = True
    assert len({tree.identity, view.identity, tree.where(given).identity}) == 3
    assert (type(view), view.path, view.nbytes) == (type(tree), tree.path, tree.nbytes)
    tree.close()
    view.verify()
    for twin in (view, copy.deepcopy(view), pickle.loads(pickle.dumps(view))):
        assert (twin.identity, twin.is_stale()) == (view.identity, False)
        assert_same(twin.query(points), only(points, flags).query(points))


def test_a_view_of_a_file_pickles_as_its_path_and_flags(points, flags, path):
    view = kdstore.build(points, path).where(flags)
    pickled = pickle.dumps(view)
    assert len(pickled) < 1000
    kdstore.build(points + 1, path)
    assert view.is_stale()
    assert view.query(points[0]) == (0, 0)
    with pytest.raises(ReplacedError):
        pickle.loads(pickled).query(points[0])


@pytest.mark.parametrize(
    ("flags", "error", "message"),
    [
        ([True], ValueError, "one flag for each of the 3 rows"),
        (iter([True] * 3), ValueError, "not be a list_iterator"),
        ([0, 2, 1], TypeError, "True keeps a row"),
        (np.ones(3), TypeError, "not float64"),
    ],
)
def test_what_is_not_a_flag_for_each_row_is_refused(flags, error, message):
    with pytest.raises(error, match=message):
        KDTree(np.eye(3)).where(flags)
