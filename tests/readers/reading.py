"""Shorthands for the readers' tests."""

import kdstore
from kdstore import KDTree


def tree_of(paths, **options):
    return KDTree(kdstore.read(paths, **options))


def columns_of(tree):
    return {name: list(column) for name, column in tree.columns.items()}
