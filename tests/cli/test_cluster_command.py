"""kdstore cluster against the library and brute force, and the picture of what it stores."""

import io

import numpy as np
import pandas as pd
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

import kdstore
from kdstore import col


def lines(output):
    return pd.read_csv(io.StringIO(output))


@pytest.fixture
def cloud(rng, command):
    """The live points of a folder that has two segments, deleted rows and a skipped one."""
    frame = pd.DataFrame({"x": rng.random(500), "y": rng.random(500), "n": rng.integers(0, 9, 500)})
    frame.loc[7, "x"] = np.nan
    frame["id"] = np.arange(500)
    options = {"axes": ["x", "y"], "columns": "all", "key": "id", "invalid": "skip"}
    kdstore.build(frame[:400], "cloud", folder=True, **options)
    kdstore.update("cloud", append=frame[400:], delete=[0, 30])
    return frame.drop([0, 7, 30])


@pytest.mark.parametrize(("least", "p"), [(0, 2), (4, 2), (0, 1), (9, 2)])
def test_friends_of_friends_are_the_connected_points(command, cloud, monkeypatch, least, p):
    monkeypatch.setattr("kdstore.cli.cluster.DEFAULT_PIECE_LINES", 64)
    line = f"cluster cloud --radius 0.04 -p {p} --coordinates --columns n"
    output, messages = command(line + f" --where n>={least}" * bool(least))
    found, own = lines(output), cloud[cloud.n >= least]
    points = own[["x", "y"]].to_numpy()
    count, labels = connected_components(cdist(points, points, "minkowski", p=p) <= 0.04)
    assert list(found) == ["index", "cluster", "x", "y", "n"]
    assert found["index"].tolist() == own.index.tolist()
    assert found["cluster"].tolist() == labels.tolist()
    assert np.allclose(found[["x", "y", "n"]].astype(float), own[["x", "y", "n"]])
    assert f"found {count} cluster(s) in {len(own)} point(s), with 0 as noise" in messages


@pytest.mark.parametrize("name", ["a.csv", "a.parquet", "a.jsonl"])
def test_dbscan_is_the_librarys(command, cloud, name):
    line = f"cluster cloud --radius 0.045 --min-samples 4 --min-size 6 --workers 2 -o {name}"
    messages = command(line)[1]
    labels = kdstore.open("cloud").cluster(0.045, min_samples=4, min_size=6)[cloud.index]
    read = {"csv": pd.read_csv, "parquet": pd.read_parquet}.get(name[2:])
    found = read(name) if read else pd.read_json(name, lines=True)
    assert found.to_dict("list") == {"index": list(cloud.index), "cluster": list(labels)}
    assert f"found {labels.max() + 1} cluster(s)" in messages
    assert f"with {(labels < 0).sum()} as noise" in messages


def test_stored_labels_tell_noise_from_rows_that_were_left_out(command, cloud):
    labels = kdstore.open("cloud").where(col("n") > 2).cluster(0.05, min_samples=3)
    output, _ = command("cluster cloud --radius 0.05 --min-samples 3 --where n>2 --store cluster")
    stored = kdstore.open("cloud").columns["cluster"][:]
    assert not output
    assert np.flatnonzero(~stored.mask).tolist() == cloud.index[cloud.n > 2].tolist()
    assert stored.filled(-1).tolist() == labels.tolist()
    assert "--replace" in command("cluster cloud --radius 2 --store Cluster", 1)[1]
    command("cluster cloud --radius 2 --store Cluster --replace")
    found = lines(command("cluster cloud --radius 0 --columns all")[0])
    assert list(found) == ["index", "cluster", "n", "id", "kept_cluster"]
    assert not found["kept_cluster"].any()


def test_an_append_meanwhile_stores_nothing(command, cloud, monkeypatch):
    update = kdstore.update

    def racing(*arguments, **options):
        update("cloud", append=cloud[:1].assign(id=1000))
        return update(*arguments, **options)

    monkeypatch.setattr(kdstore, "update", racing)
    assert "run this again" in command("cluster cloud --radius 0.1 --store c", 1)[1]
    assert list(kdstore.open("cloud").columns) == ["n", "id"]


def test_a_radius_has_a_unit_and_reaches_across_the_date_line(command):
    kdstore.build([[0, 179.99], [0, -179.99], [0, 0]], "places", coords="latlon")
    for radius, labels in (("3km", [0, 0, 1]), ("2000", [0, 1, 2]), ("0.03deg", [0, 0, 1])):
        assert lines(command(f"cluster places --radius {radius}")[0]).cluster.tolist() == labels


def test_an_empty_index_has_no_clusters(command):
    kdstore.build(np.empty((0, 2)), "empty")
    assert command("cluster empty --radius 1")[0] == "index,cluster\n"
    assert "found 0 cluster(s)" in command("cluster empty --radius 1 --store c")[1]


@pytest.mark.parametrize(
    ("options", "status", "cause"),
    [
        ("", 2, "--radius"),
        ("--radius=-1", 2, "from 0 up"),
        ("--radius n", 2, "from 0 up"),
        ("--radius 1 --min-samples 0", 2, "from 1 up"),
        ("--radius 1km", 1, "no unit"),
        ("--radius 1 --columns size", 1, "no column 'size'"),
        ("--radius 1 --where n==query.n", 1, "query files"),
        ("--radius 1 -o a.png", 1, "must end in"),
        ("--radius 1 --store c -o a.csv", 1, "writes no table"),
        ("--radius 1 --store ''", 1, "needs a name"),
        ("--radius 1 --store x", 1, "is an axis"),
        ("--radius 1 --store id --replace", 1, "key"),
        ("--radius 1 --replace", 1, "--store"),
    ],
)
def test_mistakes_are_found_before_the_work(command, cloud, monkeypatch, options, status, cause):
    monkeypatch.delattr("kdstore.results.neighbourhoods.cluster")
    assert cause in command(f"cluster cloud {options}", status)[1]


@pytest.fixture
def drawn(command, monkeypatch):
    """Plots, and gives the panels in place of a file."""
    figures = []
    figure = pytest.importorskip("matplotlib.figure").Figure
    monkeypatch.setattr(figure, "savefig", lambda self, *_, **__: figures.append(self))

    def draw(options):
        command(f"plot cloud -o a.png {options}")
        return figures[-1].axes

    return draw


def test_clusters_get_their_own_colours_over_grey_noise(command, cloud, drawn):
    command("cluster cloud --radius 0.035 --min-samples 3 --store part")
    labels = np.asarray(kdstore.open("cloud").columns["part"][cloud.index.to_numpy()])
    (panel,) = drawn("--color part")
    *_, noise, members = panel.collections
    assert len(noise.get_offsets()) == (labels < 0).sum()
    assert len(set(noise.get_facecolors()[0, :3])) == 1
    colours = list(map(tuple, members.get_facecolors()))
    count = labels.max() + 1
    label_at = dict(zip(cloud.x, labels, strict=True))
    own = [label_at[x] for x in members.get_offsets()[:, 0].tolist()]
    assert len(set(zip(own, colours, strict=True))) == len(set(colours)) == count
    key = [x.get_text() for x in panel.get_legend().get_texts()]
    assert key[0] == str(np.bincount(labels[labels >= 0]).argmax())
    assert key[9:] == [f"{count - 9} smaller", "noise"]


def test_labels_are_told_from_amounts(command, cloud, drawn):
    command("cluster cloud --radius 0.035 --store halo")
    has_scale = {"halo": False, "halo --no-labels": True, "id": True, "id --labels": False}
    assert {x: len(drawn(f"--color {x}")) == 2 for x in has_scale} == has_scale
    assert len(drawn("--color halo --where n>99")) == 1
    assert "integers" in command("plot cloud -o a.png --color x --labels", 1)[1]
    assert "--color" in command("plot cloud -o a.png --labels", 1)[1]


def test_a_column_that_was_stored_meanwhile_is_kept(command, monkeypatch):
    kdstore.build([[0], [1]], "a.kds")
    cluster = kdstore.KDTree.cluster

    def overtaken(*arguments, **options):
        kdstore.update("a.kds", set_columns={"c": [7, 8]})
        return cluster(*arguments, **options)

    monkeypatch.setattr(kdstore.KDTree, "cluster", overtaken)
    assert "--replace" in command("cluster a.kds --radius 1 --store c", 1)[1]
    assert list(kdstore.open("a.kds").columns["c"]) == [7, 8]
