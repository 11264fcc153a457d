"""Files that are malformed but have the right checksums, and what a reader must make of them."""

import hashlib
import io
import operator
import pickle
import shutil
import struct
import threading
from contextlib import contextmanager, suppress
from decimal import Decimal
from functools import partial, reduce
from pathlib import Path
from unittest import mock

import msgpack
import numpy as np

import kdstore
from kdstore import FormatError, KDTree, col, query_col
from kdstore._native import kernels
from kdstore.columns.stash import INT64
from kdstore.format.integers import NO_GRID
from kdstore.format.kinds import FEATURES
from kdstore.format.shape import MAX_ROWS
from kdstore.index.snapshot import Snapshot
from kdstore.ingest.names import axis_headings
from kdstore.storage.container import Container

SAMPLES = Path(__file__).parents[2] / "formats" / "samples"

ODD_VALUES = [
    *(None, True, -1, 0, 1, 3, 8, 64, 257, 301, 4097, 2**32 - 1, 2**48, 2**63 - 1, -(2**63)),
    *(2**64 - 1, 0.0, 0.5, -1.0, 1e308, 5e-324, np.nan, b"", "", "latlon", "int8", "float32"),
    *("text", "binary", "decimal", "packed", [], [1.0, np.nan], [0, 0], [0, 8, 0], [[0, 0, 1]]),
    *(["sphere"], ["wide-rows"], {}),
]


class Forgery:
    """A file taken apart, to be changed and put together again with valid checksums."""

    def __init__(self, content):
        length = struct.unpack_from("<I", content, 12)[0]
        self.header = msgpack.unpackb(content[52 : 52 + length])
        self.body_offset = -(-(52 + length) // 4096) * 4096
        size = self.header["body_bytes"]
        self.body = np.frombuffer(content, np.uint8, size, self.body_offset).copy()

    def spans(self):
        """Return where each section lies, and each array of a column, as `column.0/gaps`."""
        spans = dict(self.header["sections"])
        for number, fields in enumerate(self.header["content"].get("columns", ())):
            for name, place in fields["arrays"].items() if "arrays" in fields else ():
                if isinstance(place, list):
                    start = spans[f"column.{number}"][0] + place[0]
                    spans[f"column.{number}/{name}"] = [start, place[1]]
        return {name: span for name, span in spans.items() if span[1]}

    def section(self, name, dtype):
        offset, size = self.spans()[name]
        return self.body[offset : offset + size].view(dtype)

    def set_section(self, name, content):
        self.header["sections"][name] = [len(self.body), len(content)]
        padded = bytes(content) + bytes(-len(content) % 64 + 64)
        self.body = np.append(self.body, np.frombuffer(padded, np.uint8))
        self.header["body_bytes"] = len(self.body)

    @contextmanager
    def integers(self, name, count):
        """Yield the values of a packed section or of a column's array, and then store them anew."""
        section, _, array = name.partition("/")
        start, size = self.header["sections"][section]
        place = start, size, 0
        if array:
            arrays = self.header["content"]["columns"][int(section.split(".")[1])]["arrays"]
            own = arrays.get(array, 0)
            place = (start + own[0], *own[1:]) if isinstance(own, list) else own
        body = kernels.Body(self.body, None, 0, "", 0, None)
        column = kernels.Column(body, "", count, 0, "i", 8, 1, -1, NO_GRID, {"values": place})
        values = column.read_run(0, count, INT64.form)[0]
        yield values
        packer = kernels.IntegerPacker(name, count, 0, True)
        packer.add(values)
        ((_, directory, data),) = packer.drain()
        kept = self.body[start : start + size].tobytes() if array else b""
        self.set_section(section, kept + directory + data)
        if array:
            arrays[array] = [size, len(directory + data), 0]

    def write(self, path, packed=None, version=2):
        packed = msgpack.packb(self.header) if packed is None else packed
        body = self.body.tobytes()
        sums = np.array(
            [kernels.crc32c(body[at : at + 4096]) for at in range(0, len(body), 4096)], "<u4"
        )
        digest = hashlib.sha256(packed + sums.tobytes()).digest()
        table = (sums ^ np.frombuffer(digest, "<u4")[0] * np.uint32(version > 1)).tobytes()
        start = b"\x89KDS\r\n\x1a\n" + struct.pack("<II", version, len(packed)) + digest
        head = start + struct.pack("<I", kernels.crc32c(start + packed)) + packed
        path.unlink()
        path.write_bytes(head + bytes(-len(head) % 4096) + body + table)
        return path


def copy_of_sample(name, path):
    """Copy a frozen file or folder, which has a layout that nothing writes now."""
    source = SAMPLES / f"{name}.kds"
    (shutil.copytree if source.is_dir() else shutil.copyfile)(source, path)
    return path


def fields_in(holder):
    """List every (map or list, key) below a decoded header."""
    keys = list(holder) if isinstance(holder, dict) else range(len(holder))
    nested = [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    return [(holder, key) for key in keys] + [x for own in nested for x in fields_in(own)]


def odd_values(rng, original, count):
    """Choose values for a field: mostly of its own type, as the others are soon refused."""
    alike = [x for x in ODD_VALUES if type(x) is type(original)]
    alike += [original - 1, original + 1] * 2 if type(original) is int else []
    pools = (alike if rng.random() < 0.8 else ODD_VALUES for _ in range(count))
    return [pool[rng.integers(len(pool))] for pool in pools]


def scribble(rng, content):
    """Change a few bits or bytes, or a run of them."""
    how, start = rng.integers(4), rng.choice([0, rng.integers(len(content))])
    run = content[start : start + rng.choice([1, 8, 100, len(content)])]
    if how == 0:
        run[:] = rng.choice([0, 255])
    elif how == 1:
        run[:] = rng.integers(256, size=len(run))
    else:
        run[rng.integers(len(run), size=2)] ^= np.uint8(1 << rng.integers(8))


# A file may rightly have few points and huge row numbers. Calls that take room for every row are
# then left out.
_MOST_ROWS = 10_000


def _places(tree, count=256):
    return np.random.default_rng(1).uniform(0, 50, (count, tree.m))


def _radius(tree):
    return 9e5 if tree.coords in ("latlon", "lonlat") else 9


def _every(tree, step):
    return np.arange(min(tree.n, _MOST_ROWS)) % step == 0


def _some_rows(tree, step):
    return np.flatnonzero(_every(tree, step))


def _other(tree):
    return KDTree(_places(tree, 20), coords=tree.coords, boxsize=tree.boxsize)


def _listed(table):
    return {name: table[name].tolist() for name in table}


def _operand(column):
    own = column.column_type
    if own.categories:
        return own.categories[0]
    if own.dtype.kind in "mM":
        return np.array(7, own.dtype)[()]
    return {"text": "é7", "binary": b"\xff7", "decimal": Decimal(7)}.get(own.name, 7)


def _operands(tree):
    """Return a value for each column that can be compared with one."""
    types = {name: column.column_type for name, column in tree.columns.items()}
    fit = (x for x, own in types.items() if not own.length and (own.categories or not own.ordered))
    return {name: _operand(tree.columns[name]) for name in fit}


def _compared(tree):
    yield from (column.is_missing() for column in tree.columns.values())
    for name, value in _operands(tree).items():
        column = tree.columns[name]
        yield from (column == value, column < value, column.isin([value, value]))


def _axis(tree):
    return axis_headings(tree._live().geometry)[-1]


def _any_of(tree, test):
    """Test every column, and an axis. Where that has a column's name, it is left untested."""
    tests = [test(col(name), value) for name, value in _operands(tree).items()]
    own = col(_axis(tree))
    return reduce(
        operator.or_, tests, own.is_missing() if _axis(tree) in tree.columns else own > 48
    )


def _rare(tree):
    return _any_of(tree, operator.eq)


def _common(tree):
    gaps = (col(name).is_missing() for name in tree.columns)
    return reduce(operator.or_, gaps, _any_of(tree, operator.ge))


def _for_each_query(tree, relation, count):
    return _any_of(tree, lambda own, value: relation(own, [value, None] * (count // 2)))


def _counted_in_boxes(tree):
    lows, highs = [[-90] * tree.m, [9] * tree.m], [90] * tree.m
    listed = _any_of(tree, lambda own, value: ~own.isin([value]))
    return [tree.count_box(lows, highs, where=x) for x in (_rare(tree), _common(tree), listed)]


def _nearest_with_a_label(tree):
    """Ask for so many that are so rare, that each label gets a tree of its own."""
    first = list(_operands(tree).items())[:1]
    return [tree.query(_places(tree, 64), 2, where=col(x) == [value] * 64) for x, value in first]


def _nearest_with_another_value(tree):
    return [tree.query_self(where=col(x) != query_col(x)) for x in list(_operands(tree))[:2]]


def _some_keys(tree):
    """List keys that the samples have, and others."""
    name, numbers = tree.columns[tree.key].column_type.name, range(0, 400, 3)
    forms = {"text": "é%d", "binary": b"\xff%d"}
    return [forms[name] % x for x in numbers] if name in forms else list(numbers)


def _numbers(tree):
    """Name what can be aggregated: the distances, an axis and each column of numbers."""
    types = {_axis(tree): None} | {x: column.column_type for x, column in tree.columns.items()}
    fit = (
        x for x, own in types.items() if not own or (not own.length and own.dtype.kind in "biuf")
    )
    return [None, *fit]


def _aggregates(tree):
    places, radius = _places(tree, 5), _radius(tree)
    for name in _numbers(tree):
        yield tree.aggregate(places, name, "sum", radius=5 * radius)
        yield tree.aggregate(places, name, k=3, radius=radius * np.arange(5), power=2)
    yield tree.aggregate(places, name, "max", radius=5 * radius, where=_common(tree))


def _in_a_view(tree):
    view = tree.where(_common(tree))
    return view.n_indexed, _listed(view.take(_some_rows(tree, 7)[:50]))


def _iterated_beyond_memory(tree):
    with mock.patch("kdstore.index.by_row.has_room", return_value=False):
        return [list(column) for column in tree.columns.values()]


def _records(tree):
    # A zone may rightly be unknown here, which is another error.
    names = [name for name, column in tree.columns.items() if column.zone is None]
    return repr(tree.take(_some_rows(tree, 7)[:9], columns=names).to_dicts())


def _one_more_row(tree):
    if tree.n == MAX_ROWS:
        return {}
    point, columns = np.ones((1, tree.m)), {x: [None] for x in tree.columns}
    if tree.key is None:
        return {"append": point, "columns": columns or None}
    return {"upsert": point, "columns": columns | {tree.key: _some_keys(tree)[1:2]}}


def _new_column(tree):
    return {"new": np.arange(tree.n)} if tree.n <= _MOST_ROWS else None


SPARSE_READS = {
    "query": lambda tree: tree.query(_places(tree)),
    "points": lambda tree: tree.query(_places(tree, 5), 4, return_points=True),
    "radius": lambda tree: vars(tree.query_radius(_places(tree, 5), _radius(tree), sort=True)),
    "count": lambda tree: tree.count_radius(_places(tree, 5), 30),
    "box": lambda tree: vars(tree.query_box([0] * tree.m, [30] * tree.m, return_points=True)),
    "extent": lambda tree: (tree.mins, tree.metadata, tree.n_deleted, tree.sources, tree.dtype),
    "take few": lambda tree: _listed(tree.take(_some_rows(tree, 7)[:50])),
    "take many": lambda tree: _listed(tree.take(_some_rows(tree, 1).repeat(2))),
    "match": lambda tree: _listed(tree.match(_places(tree, 9), 3, coordinates=True)),
    "records": _records,
    "one value": lambda tree: [repr(x[min(5, tree.n)]) for x in tree.columns.values()],
    "where": lambda tree: tree.query(_places(tree), 2, where=_common(tree)),
    "where rare": lambda tree: tree.query(_places(tree, 40), 2, where=_rare(tree)),
    "radius where": lambda tree: vars(
        tree.query_radius(_places(tree, 2), 5 * _radius(tree), sort=True, where=_common(tree))
    ),
    "count where": _counted_in_boxes,
    "where each": lambda tree: tree.query(
        _places(tree, 16), where=_for_each_query(tree, operator.lt, 16)
    ),
    "aggregate": lambda tree: list(_aggregates(tree)),
    "find": lambda tree: tree.key and tree.find(_some_keys(tree)),
}
READS = SPARSE_READS | {
    "masked": lambda tree: tree.query(_places(tree)[0], 20, mask=_every(tree, 2)),
    "self": lambda tree: tree.query_self(2),
    "clusters": lambda tree: [tree.cluster(_radius(tree) / 3, min_samples=x) for x in (1, 4)],
    "aggregate self": lambda tree: tree.aggregate(None, _numbers(tree)[-1], radius=_radius(tree)),
    "normals": lambda tree: tree.m == 3 and (tree.normals(5), tree.normals(None, radius=9)),
    "pairs": lambda tree: tree.query_pairs(2, output_type="ndarray"),
    "weighted": lambda tree: tree.count_neighbors(
        _other(tree), [1, 30], weights=(np.ones(tree.n), None)
    ),
    "ball tree": lambda tree: tree.query_ball_tree(_other(tree), 3),
    "view": lambda tree: tree.where(_every(tree, 2)).query_self(2, return_points=True),
    "small view": lambda tree: tree.where(_every(tree, 20)).query(_places(tree, 5)),
    "view's values": lambda tree: _listed(tree.where(_every(tree, 2)).take(_some_rows(tree, 3))),
    "data": lambda tree: tree.data,
    "nodes": lambda tree: (
        tree._live().is_one_tree
        and (tree.indices, tree.root.point, tree.root.left and tree.root.left.mins)
    ),
    "iterate": lambda tree: [list(column) for column in tree.columns.values()],
    "iterate beyond memory": _iterated_beyond_memory,
    "compare": lambda tree: list(_compared(tree)),
    "where label": _nearest_with_a_label,
    "self where": _nearest_with_another_value,
    "condition's view": _in_a_view,
    "self in a view": lambda tree: tree.where(_common(tree)).query_self(),
}
CHANGES = {
    "delete": lambda tree: tree.updated(delete=_some_rows(tree, 9)),
    "delete where": lambda tree: tree.updated(delete=_rare(tree)),
    "merge": lambda tree: tree.updated(
        delete=np.flatnonzero(~_every(tree, 3)), **_one_more_row(tree)
    ),
    "set columns": lambda tree: tree.updated(set_columns=_new_column(tree)),
}


def attempt(use, tree):
    """Return what a use gives, as bytes; or None if it raises FormatError."""
    with suppress(FormatError), np.errstate(all="ignore"):
        pickler = pickle.Pickler(file := io.BytesIO())
        pickler.fast = True  # so that the bytes do not depend on which objects are shared
        pickler.dump(use(tree))
        return file.getvalue()
    return None


def answers(tree):
    reads = READS if tree.n <= _MOST_ROWS else SPARSE_READS
    return {name: attempt(use, tree) for name, use in reads.items()}


def assert_right_or_refused(path, expected):
    """Check a file or folder that has a wrong checksum somewhere."""
    with suppress(FormatError):
        tree = kdstore.open(path)
        for name, found in answers(tree).items():
            assert found in (None, expected[name]), name
        assert attempt(KDTree.verify, tree) is None


def changed_copies(tree, scratch):
    """Change and save a tree in each way, and read each result. None stands for a FormatError."""
    changes = CHANGES | {"save": lambda tree: _saved(tree, scratch / "saved.kds")}
    take = SPARSE_READS["take few"]
    return [attempt(lambda tree, use=use: take(use(tree)), tree) for use in changes.values()]


def _saved(tree, path):
    tree.save(path, compress=not tree.compress)  # which has it read and write every value
    return kdstore.open(path)


def survive(path):
    """Use a forged index in every way, and return whether `verify` accepts it.

    Each use must give an answer or a FormatError, and once it is accepted only right answers.
    """
    try:
        tree = kdstore.open(path)
    except FormatError:
        return False
    found = answers(tree)
    changed_copies(tree, path.parent)
    if attempt(KDTree.verify, tree) is None:
        return False
    assert [name for name in found if found[name] is None] == []
    if tree.n <= _MOST_ROWS:
        _assert_consistent(tree)
    return True


def survive_commits(path):
    """Commit each kind of change to a forged index, which is then no longer the same."""

    def commit(change):
        attempt(lambda path: SPARSE_READS["take few"](change(kdstore.open(path))), path)

    commit(lambda tree: kdstore.update(tree, delete=_some_rows(tree, 9)))
    commit(lambda tree: kdstore.update(tree, delete=_rare(tree)))
    commit(lambda tree: kdstore.update(tree, **_one_more_row(tree)))
    commit(lambda tree: kdstore.update(tree, set_columns=_new_column(tree)))
    commit(kdstore.compact)


def _assert_consistent(tree):
    """Compare its search with that of a new tree of its data, and its ways to read a column."""
    fresh = KDTree(tree.data, coords=tree.coords, boxsize=tree.boxsize, invalid="skip")
    np.testing.assert_array_equal(tree.query(_places(tree), 3), fresh.query(_places(tree), 3))
    by_row = [list(column) for column in tree.columns.values()]
    assert repr(by_row) == repr(_iterated_beyond_memory(tree))
    for column, values in zip(tree.columns.values(), by_row, strict=True):
        if not column.column_type.length:
            assert column.is_missing().tolist() == [x is None or x != x for x in values]
    _assert_conditions_agree(tree)
    if tree.key is not None:
        rows = {x: row for row, x in enumerate(tree.columns[tree.key]) if x is not None}
        keys = [*rows, *_some_keys(tree)]
        assert tree.find(keys).tolist() == [rows.get(x, tree.n) for x in keys]


def _assert_conditions_agree(tree):
    places, ends = _places(tree, 3), np.full(tree.m, np.inf)
    for name, value in _operands(tree).items():
        column = tree.columns[name]
        present, values = ~column.is_missing(), np.ma.getdata(column[:])
        for relation in [operator.eq] + [operator.lt] * (not column.column_type.ordered):
            where, hidden = relation(col(name), value), np.ones(tree.n, bool)
            hidden[present] = ~relation(values[present], np.array(value))
            for use in (partial(tree.query, places, 3), partial(tree.count_box, -ends, ends)):
                np.testing.assert_array_equal(use(where=where), use(mask=hidden), repr(where))


def in_memory(content):
    """Open an array. Nothing watches it for changes, and a sanitizer sees a read past its end."""
    return KDTree._of(Snapshot.of_file(Container.in_memory(content[:], FEATURES)), None)


def survive_changing_bytes(rng, path, rounds):
    """Use a tree whose bytes change after their check. Return how many answers differed."""
    original, forgery = np.fromfile(path, np.uint8), Forgery(path.read_bytes())
    changing, done, spans = original.copy(), threading.Event(), list(forgery.spans().values())
    tree = in_memory(changing)
    expected = answers(tree)

    def change(rng):
        start, size = spans[rng.integers(len(spans))]
        scribble(rng, changing[forgery.body_offset + start :][: rng.choice([size, size, 10**9])])

    def keep_changing(rng):
        while not done.is_set():
            change(rng)
            changing[:] = original

    def differences():
        return sum(x not in (None, expected[name]) for name, x in answers(tree).items())

    differed = 0
    for number in range(rounds):
        change(rng)
        differed += differences()
        if is_copied := number % 4 == 0:
            changed_copies(tree, path.parent)
        changing[:] = original
        if is_copied:  # which has every block checked again
            answers(tree)
    changer = threading.Thread(target=keep_changing, args=[rng])
    changer.start()
    try:
        differed += sum(differences() for _ in range(rounds // 8))
    finally:
        done.set()
        changer.join()
    return differed
