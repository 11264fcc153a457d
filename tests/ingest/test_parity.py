"""One table gives one result, or one kind of clear error, in whatever form it comes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from astropy.table import Table as AstropyTable

import kdstore
from kdstore.integrations import dask as kd


def written(path, write):
    write(path)
    return path


FORMS = {
    "csv": lambda x, at: written(at.with_suffix(".csv"), lambda p: x.to_csv(p, index=False)),
    "parquet": lambda x, at: written(at.with_suffix(".parquet"), x.to_parquet),
    "fits": lambda x, at: written(at.with_suffix(".fits"), AstropyTable.from_pandas(x).write),
    "pandas": lambda x, _: x,
    "polars": lambda x, _: pl.DataFrame(x.to_dict("list")),
    "arrow": lambda x, _: pa.Table.from_pandas(x),
    "mapping": lambda x, _: x.to_dict("list"),
    "records": lambda x, _: x.to_dict("records"),
    "chunks": lambda x, _: iter([x[:1], x[1:]]),
    "dask": lambda x, _: dd.from_pandas(x, 2),
}
FILES = ("csv", "parquet", "fits")


class Form:
    """Each call of kdstore, on a pandas frame that is first put in one form."""

    def __init__(self, name, folder):
        self.name, self._paths = name, (folder / str(number) for number in range(99))

    def data(self, frame, keep=()):
        data = FORMS[self.name](frame, next(self._paths))
        return kdstore.read(data, keep=keep) if self.name in FILES else data

    def build(self, frame, **options):
        build = kd.build if self.name == "dask" else kdstore.build
        return build(self.data(frame), next(self._paths), **options)

    def query(self, tree, frame):
        if self.name == "dask":
            return kd.query(tree, self.data(frame))[1].compute().tolist()
        if self.name in (*FILES, "chunks"):  # which are streams
            return tree.match(self.data(frame))["index"].tolist()
        return tree.query(self.data(frame))[1].tolist()

    def match(self, tree, frame, **options):
        if self.name == "dask":
            return kdstore.Table(kd.match(tree, self.data(frame), **options).compute()).to_dicts()
        return tree.match(self.data(frame, keep=["all"]), **options).to_dicts()

    def update(self, tree, frame):
        data = self.data(frame)
        if self.name == "dask":
            data = (part.compute() for part in data.partitions)
        return kdstore.update(tree, append=data)


@pytest.fixture(params=FORMS)
def form(request, tmp_path):
    return Form(request.param, tmp_path)


def rows(tree):
    return tree.take(slice(None)).to_dicts()


PLACES = pd.DataFrame({"name": ["Paris", "Mogadishu"], "Lon": [2.25, 45.5], "Lat": [48.75, 2.0]})
METRES = pd.DataFrame({"x (m)": [1.0, 1000.0], "y (m)": [0.0, 0.0]})
KILOMETRES = pd.DataFrame({"x (km)": [1.0, 0.0], "y (km)": [0.0, 0.5]})


@pytest.fixture
def places(path):
    return kdstore.build(PLACES, path, coords="latlon", columns=["name"])


@pytest.mark.parametrize("columns", [["name"], "all"])
def test_a_build_finds_the_same_axes_and_columns(form, columns):
    tree = form.build(PLACES, coords="latlon", columns=columns)
    assert (tree.axes, tree.unit) == (("Lat", "Lon"), "deg")
    assert rows(tree) == PLACES.to_dict("records")


def test_queries_and_appends_go_by_name(form, places):
    visits = pd.DataFrame({"longitude": [45.0, 2.0], "name": ["a", "b"], "latitude": [2.5, 48.0]})
    assert form.query(places, visits) == [1, 0]
    assert form.match(places, visits) == places.match(visits).to_dicts()
    assert rows(form.update(places, visits))[2] == {"Lat": 2.5, "Lon": 45, "name": "a"}


def test_units_in_names_are_converted(form, path):
    tree = form.build(METRES)
    assert (tree.axes, tree.unit) == (tuple(METRES), "m")
    assert form.query(tree, KILOMETRES) == [1, 0]
    assert form.match(tree, KILOMETRES)[0]["distance"] == 0
    assert form.update(tree, KILOMETRES).data[2:].tolist() == [[1000, 0], [0, 500]]


def test_an_index_with_no_unit_takes_it_from_its_axes_names(form, path):
    tree = kdstore.build(METRES.to_numpy(), path, axes=list(METRES))
    assert form.query(tree, KILOMETRES) == [1, 0]
    assert form.query(tree, METRES) == [0, 1]


def test_a_unit_in_a_name_is_refused_where_the_index_has_none(form, path):
    tree = kdstore.build(METRES.to_numpy(), path, axes=["x", "y"])
    for call in (form.query, form.match, form.update):
        with pytest.raises(ValueError, match=r"is in km, but the index has no unit"):
            call(tree, KILOMETRES)


def test_x_is_never_a_latitude(form, places):
    france = pd.DataFrame({"X": [2.0, 2.0], "Y": [48.0, 48.0], "name": "a"})
    for call in (form.query, form.match, form.update):
        with pytest.raises(ValueError, match=r"Y.{1,4}X"):
            call(places, france)
    with pytest.raises(ValueError, match=r"Y.{1,4}X"):
        form.match(places, france, axes=["X", "Y"])
    assert form.match(places, france, axes=["Y", "X"])[0]["name"] == "Paris"
    assert form.build(france, coords="lonlat", columns=["name"]).data[0].tolist() == [2, 48]
    with pytest.raises(ValueError, match=r"Y.{1,4}X"):
        form.build(france, coords="latlon", axes=["X", "Y"])


def test_unrelated_names_are_no_degrees_and_degrees_no_map(form, places, tmp_path):
    flat = kdstore.build(np.eye(2), tmp_path / "flat", axes=["X", "Y"])
    unrelated = pd.DataFrame({"a": [48.0, 1], "b": [2.0, 1]})
    for tree, frame in ((places, unrelated), (flat, PLACES[["Lat", "Lon"]])):
        for call in (form.query, form.match, form.update):
            with pytest.raises(ValueError, match=r"the index has the axes"):
                call(tree, frame)
    assert form.match(places, unrelated, axes=["a", "b"])[0]["name"] == "Paris"


def test_a_row_without_coordinates_is_an_error_or_skipped(form, places):
    gappy = PLACES.assign(Lat=[np.nan, 2.0])
    with pytest.raises(kdstore.RowError) as raised:
        form.build(gappy, coords="latlon", columns=["name"])
    assert raised.value.row == 0
    tree = form.build(gappy, coords="latlon", columns=["name"], invalid="skip")
    assert rows(tree)[0] == {"Lat": None, "Lon": None, "name": "Paris"}
    assert [x["query"] for x in form.match(places, gappy, invalid="skip")] == [1]
