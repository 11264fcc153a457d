"""Packing, sizes and chosen columns in the command, and its vectors, binary and decimals."""

import json
from decimal import Decimal
from pathlib import Path

import geopandas
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shapely
from astropy.table import Table
from trees import changed

import kdstore

SAMPLES = Path(__file__).parents[2] / "formats" / "samples"
GOODS = {
    "price": [Decimal("9.50"), Decimal("100.00"), Decimal("-9.99"), None],
    "blob": [b"\xff\0", b"a", b"\x01", None],
    "v": [[0.5, 1.0], [2.0, 3.0], [4.0, 5.0], None],
}


@pytest.fixture(autouse=True)
def goods(command):
    home = [{"town": x} for x in "abcd"]
    pq.write_table(pa.table({"x": range(4), "y": range(4), **GOODS, "home": home}), "goods.parquet")
    command("build goods.parquet -o goods --folder --keep all")


def stored(path):
    return {name: list(column) for name, column in kdstore.open(path).columns.items()}


def test_all_stores_them_and_a_struct_may_be_named_as_a_whole(command):
    assert stored("goods") == GOODS | {"home.town": list("abcd")}
    command("build goods.parquet -o a --keep all,-home,-v")
    command("build goods.parquet -o b --keep home")
    assert (list(stored("a")), list(stored("b"))) == (["price", "blob"], ["home.town"])


def test_all_takes_a_second_geometry_and_fits_vectors_and_leaves_bbox_out(command):
    other = geopandas.GeoSeries([shapely.Point(2, 48)])
    frame = geopandas.GeoDataFrame({"other": other}, geometry=[shapely.Point(0, 0)], crs=4326)
    frame.to_parquet("a.parquet", write_covering_bbox=True)
    Table({"x": [0.0], "y": [0.0], "flux": np.float32([[1, 2, 3]])}).write("b.fits")
    command("build a.parquet -o a --keep all")
    command("build b.fits -o b --keep all")
    assert (stored("a"), stored("b")) == ({"other": [other[0].wkb]}, {"flux": [[1, 2, 3]]})
    pq.write_table(pa.table({"x": [0, 1], "y": [0, 1], "tags": [[1], [2, 3]]}), "c.parquet")
    assert "as all,-tags does" in command("build c.parquet -o c --keep all", 1)[1]


@pytest.mark.parametrize(
    ("condition", "rows"),
    [("price>20", [1]), ("price==-9.99", [2]), ("price<=9.5", [0, 2]), ("blob==/wA=", [0])],
)
def test_where(command, condition, rows):
    lines = command(f"query goods --box 0,0,9,9 --where '{condition}'")[0].splitlines()[1:]
    assert sorted(int(line.split(",")[1]) for line in lines) == rows


def test_what_cannot_be_compared_or_coloured(command):
    for condition, cause in [("price>dear", "a number"), ("blob==é", "base64"), ("v>1", "vectors")]:
        assert cause in command(f"query goods --point 0,0 --where '{condition}'", 1)[1]
    assert "no colour" in command("plot goods -o a.png --color v", 1)[1]
    command("plot goods -o a.png --color price")


@pytest.mark.parametrize("ending", ["csv", "jsonl", "parquet"])
def test_what_is_written_can_be_added(command, ending):
    command(f"query goods --point 0,0 -k 4 --coordinates -o out.{ending}")
    command(f"add goods out.{ending}")
    assert stored("goods") == {x: y * 2 for x, y in (GOODS | {"home.town": list("abcd")}).items()}
    kdstore.open("goods").verify()


def test_a_cell_that_does_not_fit_is_named_by_its_line(command):
    for cells, cause in [("1.125,,", "after the point"), (",é,", "base64"), (",,[1]", "vectors")]:
        Path("a.csv").write_text(f"x,y,price,blob,v,home.town\n0,0,{cells},e\n")
        message = command("add goods a.csv", 1)[1]
        assert "line 2" in message
        assert cause in message


def test_decimals_may_still_be_kept_as_text_or_floats(command):
    command("build goods.parquet -o a --keep price:text")
    command("add a goods.parquet")
    command("build goods.parquet -o b --keep price:float")
    assert stored("a")["price"] == ["9.50", "100.00", "-9.99", None] * 2
    assert stored("b")["price"] == [9.5, 100, -9.99, None]
    assert "not UTF-8" in command("build goods.parquet -o c --keep blob:text", 1)[1]


def test_columns_chooses_the_stored_ones(command):
    def heading(options):
        return command(f"query goods {options}")[0].splitlines()[0]

    assert heading("--point 0,0 --columns v,PRICE") == "query,index,distance,v,price"
    assert heading("--box 0,0,1,1 --columns v --columns blob") == "query,index,distance,v,blob"
    assert heading("goods.parquet --columns '' --where 'price>0'") == "query,index,distance"
    assert "no column 'z'" in command("query goods --point 0,0 --columns z", 1)[1]
    assert "--columns" in command("query goods --point 0,0 --radius 1 --count --columns v", 1)[1]


@pytest.mark.parametrize("form", ["", "--folder"])
def test_compress(command, form):
    command(f"build goods.parquet -o a --keep all --no-compress {form}")
    found = []
    for option in ("", "--compress", "", "--no-compress"):
        command(f"compact a {option}")
        found.append(json.loads(command("info a --json")[0])["compress"])
    assert found == [False, True, True, False]
    assert (stored("a"), kdstore.open("goods").compress) == (stored("goods"), True)


def test_info_shows_what_each_part_takes(command):
    tree, facts = kdstore.open("goods"), json.loads(command("info goods --json")[0])
    size = tree.columns["price"].nbytes
    assert {part: x["bytes"] for part, x in facts["sizes"].items()} == tree.sizes
    assert facts["column_sizes"]["price"] == {"bytes": size, "bytes_per_row": size / 4}
    assert f"price: {size:,} bytes, {size / 4:.2f} a row" in command("info goods")[0]
    command("remove goods --rows 0-3")
    assert " a row" not in command("info goods")[0]


def assert_sizes_add_up(tree):
    sizes = tree.sizes
    assert list(sizes) == ["tree", "coordinates", "rows", "columns", "deletions", "other"]
    assert (sum(sizes.values()), min(sizes.values()) >= 0) == (tree.nbytes, True)
    assert sum(x.nbytes for x in tree.columns.values()) == sizes["columns"]


def test_sizes_add_up(start, rng):
    columns = {"same": np.ones(3000, int), "noise": np.frombuffer(rng.bytes(24000), int)}
    tree = start(rng.random((3000, 2)), columns=columns)
    assert_sizes_add_up(tree)
    assert_sizes_add_up(changed(tree, append=tree.take([0]), delete=[1]))
    assert tree.columns["noise"].nbytes >= 24000 <= tree.sizes["coordinates"]


def test_sizes_show_packing_and_deletions(rng):
    tree = kdstore.build(rng.random((9000, 2)), "a", columns={"c": [7] * 9000}, folder=True)
    tree = kdstore.update(tree, delete=range(10))
    assert_sizes_add_up(tree)
    assert (tree.sizes["deletions"], tree.columns["c"].nbytes < 900) == (40, True)


@pytest.mark.parametrize("name", ["v1-columns", "v1-folder", "v2-types", "v2-updated-folder"])
def test_sizes_of_released_indexes(name):
    tree = kdstore.open(SAMPLES / f"{name}.kds")
    assert_sizes_add_up(tree)
    assert tree.sizes["columns"] > 0
