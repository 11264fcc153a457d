"""build --key, add --upsert, remove --key and find."""

import io
import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import kdstore


def frame_of(rng, ids):
    count = len(ids)
    points = {axis: rng.integers(0, 800, count) / 8 for axis in "xy"}
    return pd.DataFrame({**points, "id": ids, "size": rng.integers(0, 9, count)})


def lines(output, **options):
    return pd.read_csv(io.StringIO(output), **options)


@pytest.fixture
def places(command):
    Path("a.csv").write_text("x,y,id,name\n0.5,1,7,Oslo\n,,8,Nowhere\n2,2,-9,Rome\n")
    command("build a.csv -o places --folder --skip-invalid --key id:int --keep name")
    command("build a.csv -o named --skip-invalid --key name")
    command("build a.csv -o plain --skip-invalid")


@pytest.mark.parametrize("layout", ["", "--folder"])
@pytest.mark.parametrize(("key", "spell"), [("id:int", int), ("id", "poi, {}".format)])
def test_changes_by_key_agree_with_pandas(rng, command, layout, key, spell):
    everything = [spell(x) for x in range(-50, 250)]
    model = frame_of(rng, everything[::2])
    model.to_csv("a.csv", index=False)
    command(f"build a.csv -o index --key {key} --keep size:int {layout}")
    for _ in range(3):
        changed = frame_of(rng, rng.choice(everything, 40, replace=False))
        changed.to_csv("b.csv", index=False)
        is_replaced = model["id"].isin(changed["id"])
        assert f"replaced {is_replaced.sum()} row" in command("add index b.csv --upsert")[1]
        model = pd.concat([model[~is_replaced], changed])

        gone = rng.choice(everything, 30, replace=False).tolist()
        Path("gone.txt").write_text("".join(f"{x}\r\n" for x in gone[2:]) + "\n")
        is_gone = model["id"].isin(gone) & (model["size"] > 2)
        keys = f"--key '{gone[0]}' '{gone[1]}' --key-file gone.txt"
        messages = command(f"remove index {keys} --where 'size>2'")[1]
        assert f"removed {is_gone.sum()} row" in messages
        assert f"{30 - model['id'].isin(gone).sum()} of 30 key(s) not found" in messages
        model = model[~is_gone]

    asked = pd.DataFrame({"id": rng.choice(everything, 400)})
    Path("asked.txt").write_text("\n".join(map(str, asked["id"])))
    expected = asked.rename_axis("query").reset_index().merge(model).sort_values("query")
    found = lines(command("find index --key-file asked.txt")[0])
    assert set(found) == {"index", *expected}
    assert found[list(expected)].to_dict("records") == expected.to_dict("records")
    left = lines(command("find index --key-file asked.txt --how left")[0])
    assert left["key"].tolist() == asked["id"].tolist()
    assert left["index"].notna().tolist() == asked["id"].isin(model["id"]).tolist()
    command("verify index")


def test_find_gives_rows_in_the_order_asked_and_names_absent_keys(places, command):
    output, messages = command(f"find places -9 5 8 7 {2**70} 5")
    assert output.splitlines() == [
        "query,index,x,y,name,id",
        "0,2,2.0,2.0,Rome,-9",
        "2,1,,,Nowhere,8",
        "3,0,0.5,1.0,Oslo,7",
    ]
    assert messages == f"kdstore: 2 of 5 key(s) not found: '5', '{2**70}'\n"
    assert command("find places 7 --columns ''") == ("query,index,x,y\n0,0,0.5,1.0\n", "")
    assert command("find named rome")[0] == "query,index,x,y,name\n"
    many = " ".join(map(str, [*range(100, 130), 2**70, -(2**70)]))
    assert "'119' and 12 more" in command(f"find places {many}")[1]
    assert "removed 0" in command(f"remove places --key {many}")[1]


def test_find_has_the_outputs_of_query(places, command, monkeypatch):
    Path("keys.csv").write_text("7\n")
    assert "is an input" in command("find places --key-file keys.csv -o keys.csv", 1)[1]
    command("find places 7 1 --how left -o o.parquet")
    assert pd.read_parquet("o.parquet")["key"].tolist() == ["7", "1"]
    command("find places 7 -o o.jsonl")
    assert json.loads(Path("o.jsonl").read_text())["name"] == "Oslo"
    command("find places 7 -o o.csv")
    assert "replaced 1 row" in command("add places o.csv --upsert")[1]
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"\xef\xbb\xbfRome\n")))
    monkeypatch.setattr(sys.stdout, "isatty", lambda: True)
    assert command("find named --key-file -")[0].split()[5:] == ["0", "2", "2.0", "2.0", "Rome"]


def test_find_numbers_its_lines_across_pieces(places, command, monkeypatch):
    monkeypatch.setattr("kdstore.cli.find.DEFAULT_PIECE_LINES", 2)
    assert lines(command("find places 1 2 3 7 -9")[0])["query"].tolist() == [3, 4]


def test_an_empty_file_of_keys_removes_nothing(places, command):
    Path("none.txt").write_text("")
    assert "removed 0" in command("remove places --key-file none.txt --where 'id>0'")[1]
    assert command("find named --key-file none.txt") == ("query,index,x,y,name\n", "")


def test_binary_keys_are_base64(command):
    kdstore.build(np.eye(2), "a.kds", columns={"id": [b"\xff\0", b"a"]}, key="id")
    assert command("find a.kds YQ==")[0].endswith("0,1,0.0,1.0,YQ==\n")
    assert "takes base64" in command("find a.kds a", 1)[1]
    assert "removed 1" in command("remove a.kds --key /wA=")[1]


def test_a_name_may_have_a_colon_and_a_key_a_dash(command):
    Path("a.csv").write_text("x,y,osm:id\n0.5,1,-a\n1,1,007\n")
    command("build a.csv -o a.kds --key osm:id")
    assert kdstore.open("a.kds").key == "osm:id"
    assert command("find a.kds --raw -- -a")[0].endswith(",-a\n")
    assert "not found" in command("find a.kds 7")[1]
    assert "removed 1" in command("remove a.kds --key=-a")[1]


def test_info_shows_the_key(places, command):
    assert "\nkey        id\n" in command("info places")[0]
    assert "\nkey " not in command("info plain")[0]
    keys = [json.loads(command(f"info {x} --json")[0])["key"] for x in ("places", "plain")]
    assert keys == ["id", None]


@pytest.mark.parametrize("option", ["--key 7", "--where name==Oslo"])
def test_a_removal_meets_the_row_that_another_writer_has_just_upserted(
    places, command, monkeypatch, option
):
    update = kdstore.update

    def after_another(*arguments, **options):
        update("places", upsert=[{"x": 3, "y": 3, "id": 7, "name": "Oslo"}])
        return update(*arguments, **options)

    monkeypatch.setattr(kdstore, "update", after_another)
    assert "removed at most 2 row" in command(f"remove places {option}")[1]
    assert list(kdstore.open("places").columns["name"]) == [None, "Nowhere", "Rome", None]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("build twice.csv -o places --key id:int", "'id' is 7 in both rows 0 and 1"),
        ("build twice.csv -o places --key name:int", "line 2: column 'name'"),
        ("build gap.csv -o places --key id:int", "'id' is missing in row 0"),
        ("build twice.csv -o places --key size", "no column 'size'"),
        ("build twice.csv -o places --key id:float", "must hold integers, text or binary"),
        ("build twice.csv -o places --key id:whole", "'whole' after 'id' is no type"),
        ("build twice.csv -o places --key ID --keep all", "--key is 'ID', but the columns are"),
        ("add places a.csv --skip-invalid", "of the index; --upsert replaces such rows"),
        ("add places twice.csv --upsert", "in both rows 0 and 1"),
        ("add places gap.csv --upsert", "missing in row 0"),
        ("add plain twice.csv --upsert", "--upsert needs an index that has a key; build it with"),
        ("remove plain --key 7", "--key needs an index that has a key"),
        ("remove places --key 7 seven", "takes whole numbers, not 'seven'"),
        ("remove places --key 7,8", "put spaces between keys"),
        ("remove places --key 7 --rows 0", "does not mix"),
        ("remove places --key-file a.csv", "a.csv, line 1: the key 'id' takes whole numbers"),
        ("remove places --key-file plain", "takes text in UTF-8"),
        ("remove places --key-file nowhere", "nowhere: No such file"),
        ("find plain 7", "build it with --key NAME"),
        ("find places", "say which keys"),
        ("find places 7.5", "whole numbers"),
        ("find places 7 --columns size", "--columns: the index has no column 'size'"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(places, command, line, message):
    Path("twice.csv").write_text("x,y,id,name\n0.5,1,7,a\n1,1,7,b\n")
    Path("gap.csv").write_text("x,y,id,name\n0.5,1,,a\n")
    before = kdstore.open("places")
    assert message in command(line, 1)[1]
    assert not before.is_stale()
