import numpy as np
import pytest
from oracle import SHAPES, assert_same, random_case

from kdstore import KDTree


def test_the_textbook_tree():
    root = KDTree([(2, 3), (5, 4), (9, 6), (4, 7), (8, 1), (7, 2)], 1, split="cycle").root
    assert (root.split_dim, root.split, tuple(root.point), root.parent) == (0, 7, (7, 2), None)
    assert (root.left.split_dim, tuple(root.left.point), root.left.parent) == (1, (5, 4), root)


@pytest.mark.parametrize("shape", SHAPES)
def test_every_node_splits_at_its_median_and_has_a_tight_box(rng, shape):
    for _ in range(4):
        data, _, options = random_case(rng, shape, most=90)
        tree = KDTree(data, **options)
        nodes = [tree.root] if len(data) else []
        for node in nodes:
            points = data[node.indices]
            assert_same(
                (node.mins, node.maxes, node.data_points), (points.min(0), points.max(0), points)
            )
            assert (points == node.point).all(axis=1).any()
            if node.left is None:
                assert (len(points) <= tree.leafsize, node.split_dim) == (True, -1)
                continue
            axis = node.split_dim
            assert node.split == node.point[axis] == np.sort(points[:, axis])[len(points) // 2]
            assert node.left.maxes[axis] <= node.split <= node.right.mins[axis]
            if options["split"] == "cycle":
                assert axis == node.level % tree.m
            else:
                variances = (points - points[0]).astype(float).var(axis=0)
                assert variances[axis] >= variances.max() * 0.8  # as they are estimates
            nodes += [node.left, node.right]
        assert tree.size == max(1, len(nodes))


def test_a_big_node_splits_the_axis_of_greatest_variance(rng):
    assert KDTree(rng.normal(size=(50_000, 3)) * [1, 1.2, 1] + 1e9).root.split_dim == 1
