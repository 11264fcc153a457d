import pytest
import sklearn.neighbors
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.cluster import DBSCAN
from sklearn.datasets import make_blobs
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from kdstore.integrations.sklearn import KNeighborsTransformer, RadiusNeighborsTransformer


@parametrize_with_checks([KNeighborsTransformer(), RadiusNeighborsTransformer()])
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("mode", ["distance", "connectivity"])
@pytest.mark.parametrize(
    "metric", [{}, {"metric": "manhattan"}, {"metric": "chebyshev"}, {"p": 3}], ids=str
)
@pytest.mark.parametrize(
    ("ours", "size"),
    [(KNeighborsTransformer, {"n_neighbors": 4}), (RadiusNeighborsTransformer, {"radius": 0.2})],
)
def test_graphs_are_scikit_learns(rng, ours, size, mode, metric):
    data, queries = rng.random((300, 3)), rng.random((40, 3))
    pair = [
        make(mode=mode, **size, **metric)
        for make in (ours, getattr(sklearn.neighbors, ours.__name__))
    ]
    for graphs in ([x.fit_transform(data) for x in pair], [x.transform(queries) for x in pair]):
        found, expected = (
            graph.sorted_indices() if mode == "connectivity" else graph for graph in graphs
        )
        assert (type(found), found.shape) == (type(expected), expected.shape)
        assert_array_equal(found.indptr, expected.indptr)
        assert_array_equal(found.indices, expected.indices)
        assert_allclose(found.data, expected.data, rtol=1e-12)


def test_pipelines_give_the_estimators_own_answers():
    points, labels = make_blobs(400, cluster_std=2, random_state=0)
    clustering = make_pipeline(
        RadiusNeighborsTransformer(radius=0.6), DBSCAN(0.6, metric="precomputed")
    )
    assert_array_equal(clustering.fit_predict(points), DBSCAN(0.6).fit_predict(points))
    vote = sklearn.neighbors.KNeighborsClassifier
    classifiers = (
        make_pipeline(KNeighborsTransformer(n_jobs=-1), vote(metric="precomputed")),
        vote(),
    )
    assert_array_equal(*(x.fit(points, labels).predict(points + 0.5) for x in classifiers))


@pytest.mark.parametrize(
    ("ours", "size"),
    [(KNeighborsTransformer, {"n_neighbors": 4}), (RadiusNeighborsTransformer, {"radius": 0.3})],
)
def test_haversine_is_scikit_learns(rng, ours, size):
    data, queries = (rng.uniform(-1, 1, (count, 2)) * [1.57, 3.14] for count in (300, 40))
    found, expected = (
        make(metric="haversine", **size).fit(data).transform(queries)
        for make in (ours, getattr(sklearn.neighbors, ours.__name__))
    )
    assert_array_equal(found.indices, expected.indices)
    assert_allclose(found.data, expected.data, rtol=1e-12)
    with pytest.raises(ValueError, match="in radians"):
        ours(metric="haversine").fit(data * 57)


def test_a_reported_distance_is_within_that_radius(rng):
    data = rng.uniform(-1, 1, (40, 2))
    graph = KNeighborsTransformer(n_neighbors=39, metric="haversine").fit_transform(data)
    for count, radius in enumerate(graph.data[:40], 1):
        within = RadiusNeighborsTransformer(radius=radius, metric="haversine").fit(data)
        assert within.transform(data[:1]).nnz == count


@pytest.mark.parametrize("interface", ["spmatrix", "sparray"])
def test_the_graph_is_of_the_kind_that_scikit_learn_is_set_to(interface):
    if "sparse_interface" not in sklearn.get_config():
        pytest.skip("this scikit-learn has only matrices")
    points = make_blobs(20, random_state=0)[0]
    with sklearn.config_context(sparse_interface=interface):
        theirs = sklearn.neighbors.KNeighborsTransformer().fit_transform(points)
        assert type(KNeighborsTransformer().fit_transform(points)) is type(theirs)
