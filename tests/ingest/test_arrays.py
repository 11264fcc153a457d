import os
import pickle
from decimal import Decimal
from fractions import Fraction
from http import HTTPStatus

import numpy as np
import pandas as pd
import pytest
import scipy.spatial
from numpy.testing import assert_array_equal
from oracle import assert_same, run_python
from trees import sharded, strips

import kdstore
from kdstore import KDTree, RowError


def unaligned(array):
    return np.frombuffer(b"." + array.tobytes(), array.dtype, offset=1).reshape(array.shape)


LAYOUTS = {
    "strided": lambda x: np.repeat(x, 2, axis=1)[:, ::2],
    "reversed": lambda x: x[::-1].copy()[::-1],
    "fortran": np.asfortranarray,
    "big-endian": lambda x: x.astype(x.dtype.newbyteorder(">")),
    "unaligned and read-only": unaligned,
    "unmasked": np.ma.MaskedArray,
    "frame": pd.DataFrame,
    "list": np.ndarray.tolist,
    "objects": lambda x: x.astype(object),
    "nullable frame": lambda x: pd.DataFrame(x).astype({0: "Float64"}),
}


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout_is_as_the_plain_copy(rng, layout, dtype):
    data = rng.random((300, 3)).astype(dtype)
    plain, odd = KDTree(data), LAYOUTS[layout](data.copy())
    assert_same(KDTree(odd).query(odd, 3), plain.query(data, 3))
    assert_same(plain.query(np.asarray(odd)[5], 3), plain.query(data[5].tolist(), 3))
    assert_array_equal(KDTree(odd, boxsize=0.5).data, data % 0.5)
    assert_array_equal(odd, data)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("code", "bBhHiIlLqQefd?")
def test_every_type_of_number_is_read_exactly(code, order):
    dtype = np.dtype(code).newbyteorder(order)
    ends = (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-1, 2)
    values = np.array([[max(ends[0], -(2**53)), 0], [1, min(ends[1], 2**53)]], dtype)
    tree = KDTree(values)
    assert_array_equal(tree.data, values.astype(float))
    for x in (values, values[None, ::-1][:, ::-1], list(map(list, values))):
        assert np.ravel(tree.query(x)).tolist() == [0, 0, 0, 1]
        assert np.ravel(tree.count_box(x, x)).tolist() == [1, 1]


@pytest.mark.parametrize(("dtype", "value"), [(float, np.nan), (np.uint64, 2**64 - 1)])
def test_the_first_bad_row_of_a_long_batch_is_named(dtype, value):
    x = np.zeros((1_200_000, 1), dtype)
    x[[1_100_000, 1_150_000, 1_199_999]] = value
    tree = KDTree([[0]])
    for call in (tree.query, tree.count_radius, tree.iter_radius):
        with pytest.raises(RowError) as error:
            call(x, 1, workers=3)
        assert error.value.row == 1_100_000


@pytest.mark.parametrize(
    "options",
    [{}, {"leafsize": 3}, {"split": "cycle"}, {"boxsize": 3.3}, {"boxsize": np.array([0, 9, 4])}],
    ids=str,
)
@pytest.mark.parametrize("scale", [np.float32(1), 1.0, 1e-200])
def test_a_tree_of_few_points_is_the_one_that_a_file_would_have(rng, path, options, scale):
    data = rng.integers(9, size=(500, 3)).astype(type(scale)) * scale
    tree, file = KDTree(data, **options), kdstore.build(data, path, compress=False, **options)
    assert_array_equal(tree.query_box([0] * 3, [9] * 3).indices, file.indices)
    assert_same(tree.query(data[::-1] / 2, 3), file.query(data[::-1] / 2, 3))
    data[:] = 0
    assert (tree.identity, tree.nbytes) == (file.identity, file.nbytes)


def test_a_small_trees_type_and_identity_are_as_a_large_ones():
    with KDTree([[np.float32(0.1)]]) as tree, KDTree([[0.1]]) as closed:
        assert tree.dtype == np.float32
    assert closed.identity == KDTree([[0.1]], dtype=float).identity


def test_a_path_in_place_of_points_names_the_calls_that_take_one(path):
    for call in (lambda: KDTree(path), lambda: kdstore.build("cities.csv", path)):
        with pytest.raises(ValueError, match=r"kdstore\.read .* kdstore\.open"):
            call()


def test_decimals_and_fractions_are_numbers():
    assert KDTree([[Decimal(3), 4]]).query([Fraction(0), Decimal(0)]) == (5, 0)


def test_the_tree_owns_its_points(rng):
    data = rng.random((100, 2))
    tree, kept = KDTree(data), data.copy()
    data[:] = 0
    assert_array_equal(tree.query(kept)[1], np.arange(100))
    for array in (tree.data, tree.indices, tree.mins, tree.maxes):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize(
    ("given", "asked", "stored"),
    [
        ("f4", None, "f4"),
        (">f4", None, "f4"),
        ("f2", None, "f8"),
        ("i2", None, "f8"),
        ("?", None, "f8"),
        ("f8", "f4", "f4"),
        ("f4", "f8", "f8"),
    ],
)
def test_storage_is_never_narrowed_unasked(given, asked, stored):
    assert KDTree(np.eye(2, dtype=given), dtype=asked).dtype == stored


def test_small_integers_do_not_wrap():
    assert KDTree(np.array([[0], [250]], np.uint8)).query(np.array([240], np.uint8)) == (10, 1)


@pytest.mark.parametrize(
    "data",
    [
        np.array([[0], [2**53 + 1]]),
        np.array([[0], [2**64 - 1]], np.uint64),
        [[0], [2**70 + 1]],
        [["0"], ["9007199254740993"]],
        [[0, 0], [2**53 + 1, 0.5]],
        pd.DataFrame({"x": [0.5, 0.5], "t": [0, 2**53 + 1]}),
    ],
)
def test_integers_that_float64_cannot_hold_are_refused(data):
    with pytest.raises(ValueError, match=r"row 1 .* float64 cannot hold"):
        KDTree(data)
    tree = KDTree(data, dtype="float64")
    with pytest.raises(ValueError, match=r"row 1 .* float64 cannot hold"):
        tree.query(data)
    assert KDTree([[2**60]]).data[0, 0] == 2**60


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf, np.ma.masked])
def test_a_row_that_is_not_finite_is_named_or_skipped(path, bad):
    data = np.ma.MaskedArray(np.arange(20.0).reshape(10, 2))
    data[7, 1] = bad
    data = data if bad is np.ma.masked else data.data
    for source in (data, list(data), iter([data[:5], data[5:]])):
        with pytest.raises(ValueError, match="row 7 "):
            kdstore.build(source, path)
    assert os.listdir(path.parent) == []
    tree = kdstore.build(data, path, invalid="skip")
    assert (tree.n, tree.n_indexed, np.isnan(tree.data[7]).all()) == (10, 9, True)
    assert tree.query([0, 0], 10)[1].tolist() == [0, 1, 2, 3, 4, 5, 6, 8, 9, 10]
    for query in (
        tree.query,
        lambda x: tree.count_radius(x, 1),
        lambda x: tree.query_ball_point(x, 1),
    ):
        with pytest.raises(ValueError, match="row 7 "):
            query(data)
    with pytest.raises(ValueError, match="row 0 "):
        tree.query(data[7])


def test_chunks_give_the_same_file_as_their_array(rng):
    data = rng.random((1000, 3))

    def reused_buffer():
        buffer = np.empty((100, 3))
        yield buffer[:0]
        for chunk in np.split(data, 10):
            buffer[:] = chunk
            yield buffer

    assert KDTree(reused_buffer()).identity == KDTree(data).identity


def test_a_wider_chunk_needs_a_stated_dtype():
    chunks = [np.zeros((2, 2), np.float32), np.full((2, 2), 0.1)]
    with pytest.raises(ValueError, match="chunk at row 2 needs float64"):
        KDTree(iter(chunks))
    assert KDTree(iter(chunks), dtype="float64").data[3, 0] == 0.1
    assert KDTree(iter(chunks[::-1])).dtype == np.float64


def test_subclasses_of_text_and_numbers_become_plain():
    name = np.str_("a")
    tree = KDTree(
        [[1]], split=np.str_("cycle"), columns={name: [1]}, metadata={name: HTTPStatus.OK}
    )
    plain = [tree.split, *tree.columns, *tree.metadata, tree.metadata["a"]]
    assert list(map(type, plain)) == [str, str, str, int]


def test_metadata_comes_back_and_cannot_be_changed(path):
    kdstore.build([[0]], path, metadata={"é": {"a": (1, np.float32(0.5), None)}, "b": b"\0"})
    tree = kdstore.open(path)
    tree.metadata["é"].clear()
    assert tree.metadata == {"é": {"a": [1, 0.5, None]}, "b": b"\0"}


def cyclic():
    mapping = {}
    mapping["self"] = mapping
    return mapping


@pytest.mark.parametrize(
    ("data", "options", "error", "message"),
    [
        ([1, 2], {}, ValueError, r"shape \(n, m\)"),
        ([np.eye(2), np.eye(2)], {}, ValueError, r"iter\(chunks\)"),
        ([[1], [1, 2]], {}, ValueError, "equal length"),
        ([["1"], ["one"]], {}, ValueError, "row 1 holds 'one'"),
        (np.zeros((1, 1), "M8[s]"), {}, TypeError, "real numbers"),
        (np.zeros((2, 0)), {}, ValueError, "from 1 to 4096"),
        (np.zeros((2, 4097)), {}, ValueError, "from 1 to 4096"),
        (iter([]), {}, ValueError, "no chunks"),
        (iter([np.eye(2), np.eye(3)]), {}, ValueError, "row 2 has 3 coordinates"),
        ([[0], [1e301]], {"invalid": "skip"}, ValueError, r"row 1 .* between -1e\+300"),
        ([[0], [1e39]], {"dtype": "float32"}, ValueError, "row 1 is too large for float32"),
        ([[0]], {"leafsize": 0.5}, ValueError, "leafsize"),
        ([[0]], {"split": "mean"}, ValueError, "split"),
        ([[0]], {"dtype": int}, ValueError, "dtype"),
        ([[0]], {"invalid": "drop"}, ValueError, "invalid"),
        ([[0]], {"boxsize": -1}, ValueError, "boxsize"),
        ([[0]], {"boxsize": [1, 1]}, ValueError, "boxsize"),
        ([[0]], {"memory": "lots"}, ValueError, "512MB"),
        ([[0]], {"memory": 512}, ValueError, "at least"),
        ([[0]], {"progress": "yes"}, TypeError, "progress"),
        ([[0]], {"metadata": {1: 2}}, TypeError, "keys must be text"),
        ([[0]], {"metadata": {"a": {1}}}, TypeError, "cannot hold a set"),
        ([[0]], {"metadata": {"a": "x" * 10**6}}, ValueError, "limit"),
        ([[0]], {"metadata": cyclic()}, ValueError, "nests"),
    ],
)
def test_a_bad_build_names_its_cause_and_leaves_nothing(path, data, options, error, message):
    with pytest.raises(error, match=message):
        kdstore.build(data, path, **options)
    assert os.listdir(path.parent) == []


@pytest.mark.parametrize("x", [np.zeros(2), np.zeros((1, 2)), [0, 0]])
@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"k": 0}, ValueError),
        ({"k": []}, ValueError),
        ({"k": [1, -1]}, ValueError),
        ({"k": "1"}, TypeError),
        ({"eps": -1}, ValueError),
        ({"p": np.nan}, ValueError),
        ({"distance_upper_bound": np.nan}, ValueError),
        ({"workers": -2}, ValueError),
        ({"mask": [True]}, ValueError),
        ({"mask": [0, 2]}, TypeError),
    ],
)
def test_a_bad_query_argument_is_named(x, options, error):
    with pytest.raises(error, match=f"^{next(iter(options))} must"):
        KDTree(np.eye(2)).query(x, **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda tree: tree.query_radius([0, 0], -1), "at least 0"),
        (lambda tree: tree.iter_radius([0, 0], np.nan), "at least 0"),
        (lambda tree: tree.query_box([1, 0], [0, 1]), "does not wrap"),
        (lambda tree: tree.count_box([np.nan, 0], [0, 1]), "NaN"),
        (lambda tree: tree.query_ball_tree(KDTree(np.eye(2), boxsize=5), 1), "different boxsize"),
    ],
)
def test_a_bad_range_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call(KDTree(np.eye(2)))


def test_a_huge_integer_keeps_its_size_and_sign():
    assert KDTree(np.eye(2)).count_radius([0, 0], [10**400]) == 2
    with pytest.raises(ValueError, match="at least 0"):
        KDTree(np.eye(2)).count_radius([0, 0], [-(10**400)])
    with pytest.raises(ValueError, match="boxsize must be"):
        KDTree(np.eye(2), boxsize=10**301)
    with pytest.raises(kdstore.RowError, match="row 1"):
        KDTree([[0, 0], [10**301, 0]], invalid="skip")


@pytest.mark.parametrize("flags", [True, [True, False], np.ones(2, bool)])
def test_flags_are_not_taken_for_periods(flags):
    with pytest.raises(TypeError, match="boxsize takes the periods"):
        KDTree(np.eye(2), boxsize=flags)


def test_wrapping_is_named_where_float32_cannot_hold_its_result():
    inside, outside = np.float32([[0.1]]), np.float32([[-0.1]])
    with pytest.raises(ValueError, match="needs float64 once it is wrapped"):
        KDTree(iter([inside, outside]), boxsize=8)
    with pytest.raises(kdstore.RowError, match="rounded once it is wrapped"):
        KDTree(inside, boxsize=8).updated(outside)


def test_a_radius_given_as_text_is_read_or_named():
    assert KDTree(np.eye(2)).count_radius([1, 0], "1") == 1
    with pytest.raises(ValueError, match="r must be a number, not '1km'"):
        KDTree(np.eye(2)).query_radius([0, 0], "1km")


def test_a_bad_row_carries_its_number_and_cause():
    with pytest.raises(kdstore.RowError) as failure:
        KDTree(iter([np.zeros((5, 2)), [[0, 0], [95, 0]]]), coords="latlon")
    error = pickle.loads(pickle.dumps(failure.value))
    assert (error.row, str(error)) == (6, f"data row 6 {error.cause}")
    assert error.cause.startswith("has latitude 95.0")


@pytest.mark.parametrize("sign", [1, -1])
def test_a_latitude_rounded_past_the_pole_is_the_pole(sign):
    latitudes = sign * np.arange(-90, 90.1, 0.2)
    points = np.column_stack([latitudes, np.zeros(901)])
    tree = KDTree(points, coords="latlon")
    tree.verify()
    assert (abs(latitudes[-1]) > 90, tree.data[-1, 0], points[-1, 0]) == (
        True,
        sign * 90,
        latitudes[-1],
    )
    assert tree.query(points[-1]) == (0, 900)
    assert tree.count_box(points[-1], points[-1]) == tree.count_radius(points[-1:], 0) == 1
    with pytest.raises(ValueError, match="swapped"):
        tree.query([sign * 90.0001, 0])


class ZeroDimensional:
    def __array__(self, dtype=None, copy=None):
        return np.array(1.5)


@pytest.mark.parametrize("r", [ZeroDimensional(), Decimal("1.5"), np.ma.MaskedArray(1.5)])
def test_scipys_habits_give_scipys_answers(r):
    text = [["0", "0"], ["1e0", " 1 "], ["5", "5.5"]]
    ours, theirs = kdstore.cKDTree(text, leafsize=1.9), scipy.spatial.cKDTree(text, leafsize=1)
    assert (kdstore.cKDTree, ours.leafsize) == (KDTree, 1)
    assert ours.query(["4", "4"]) == theirs.query(np.array([4, 4]))
    assert ours.query_pairs(r) == theirs.query_pairs(1.5) == {(0, 1)}
    assert ours.query_ball_point([0, 0], r) == ours.query_ball_tree(ours, r)[0] == [0, 1]
    assert ours.query([0, 0], 3, distance_upper_bound=r)[1].tolist() == [0, 1, 3]


def test_a_subclass_may_use_any_name_that_scipys_tree_lacks():
    names = [x for x in set(dir(KDTree)) - set(dir(scipy.spatial.KDTree)) if x[0] != "_"]

    class Own(KDTree):
        def __init__(self, data):
            super().__init__(data)
            for name in names:
                setattr(self, name, name)

    tree = Own(np.eye(2))
    assert (tree.coords, tree.metadata, tree.root) == ("coords", "metadata", "root")
    assert (tree.query([0, 1]), tree.tree.count, tree.query_pairs(2)) == ((0, 1), 2, {(0, 1)})


@pytest.mark.parametrize("in_folder", [False, True])
def test_iterating_answers_for_the_values_at_the_call(rng, tmp_path, in_folder):
    data, x, r = rng.random((900, 2)), rng.random((200, 2)), rng.random(200) / 5
    mask = rng.random(900) < 0.5
    tree = sharded(tmp_path, data, strips(data, 3)) if in_folder else KDTree(data)
    expected, found = tree.query_radius(x, r, mask=mask, sort=True), []
    pieces = tree.iter_radius(x, r, mask=mask, sort=True, max_hits=100)
    x[:] = 0
    for _, hits in pieces:
        found += hits.indices.tolist()
        x[:], r[:], mask[:] = rng.random((200, 2)), 0.5, ~mask
    assert found == expected.indices.tolist()


def test_plain_arrays_import_no_library_of_frames_or_units(path):
    code = """
        tree = kdstore.build([[0, 1], [2, 3]], sys.argv[1], axes=["a", "b"], columns={"c": [1, 2]})
        tree.query([[0, 0]]), tree.query_radius(np.eye(2), 1), tree.columns["c"][0]
        print(sys.modules.keys() & "narwhals pandas polars pyarrow astropy pint pyproj".split())
    """
    assert run_python(code, path) == "set()"


@pytest.mark.parametrize("count", [1, 20_000], ids=["a small tree", "a large one"])
@pytest.mark.parametrize("boxsize", [[10, 1e20], 1e12, [1e-8, 1e6]], ids=str)
def test_a_coordinate_is_not_rounded_away_in_a_huge_period(count, boxsize):
    unit = min(np.min(boxsize), 1) / 10
    above = np.repeat([[0, 5.1], [0, 1.1]], count, axis=0) * unit
    tree = KDTree(above, boxsize=boxsize)
    for call in (
        lambda: KDTree(-above, boxsize=boxsize),
        lambda: tree.updated(-above),
        lambda: tree.query(-above),
        lambda: tree.match(-above),
        lambda: tree.count_radius(-above[0], 1),
        lambda: tree.count_box(-above[0], above[0]),
    ):
        with pytest.raises(RowError, match="for an open axis, use a boxsize of 0"):
            call()


def test_a_huge_period_that_the_points_fill_or_hold_exactly_is_taken(rng):
    filling = np.vstack([rng.uniform(-1e26, 1e26, (99, 2)), [[-1e3, -1e3]]])
    tree = KDTree(filling, boxsize=3e26)
    assert tree.updated([[-1e3, 1]]).query([-1, -1])[1] == 99
    assert KDTree([[-5], [3]], boxsize=2**40).query([-2], k=2)[0].tolist() == [3, 5]
    assert KDTree([[-1e-20]], boxsize=1).query([-1e-20])[0] == 0


@pytest.mark.threaded
def test_threads_name_the_first_row_of_degrees_that_is_out_of_range():
    degrees = np.zeros((200_000, 2))
    degrees[[70_000, 70_001, 199_999], 0] = 91
    with pytest.raises(kdstore.RowError, match="latitude 91") as caught:
        KDTree(degrees, coords="latlon", workers=3)
    assert caught.value.row == 70_000


@pytest.mark.parametrize("axis", [0, 1])
def test_infinity_that_is_written_after_the_check_of_degrees_is_refused(
    rng, path, monkeypatch, axis
):
    degrees = rng.uniform(-80, 80, (60_000, 2))
    degrees[777, axis] = np.inf
    monkeypatch.setattr("kdstore._native.kernels.worst_magnitude", lambda *_: 0)
    with pytest.raises(kdstore.RowError, match=r"row 777 has l\w+ inf"):
        kdstore.build(degrees, path, coords="lonlat", memory="1MB")
