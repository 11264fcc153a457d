"""Reads --sum, --mean, --min and --max."""

import argparse

import kdstore
from kdstore.cli.fields import field_called, fields_called
from kdstore.cli.index import geometry_of, type_advice
from kdstore.results.matching import Aggregate


def aggregates_of(tree: kdstore.KDTree, options: argparse.Namespace) -> list[Aggregate]:
    """Return them in the order typed, each once."""
    found = (_aggregate(tree, how, name, options.power or 0) for how, name in options.aggregates)
    return list(dict.fromkeys(found))


def _aggregate(tree: kdstore.KDTree, how: str, name: str, power: float) -> Aggregate:
    power = power if how == "mean" else 0
    if name.casefold() == "distance" and not fields_called(tree, name):
        return Aggregate(f"{how}_distance", None, how, power, geometry_of(tree).distance_unit)
    name, own = field_called(tree, name, f"--{how}")
    if own.length or own.dtype.kind not in "biuf":
        advice = f"; if it holds numbers, {type_advice(name, 'float')}" * (own.name == "text")
        raise TypeError(
            f"--{how} needs integers, floats or booleans, and {name!r} is {own}{advice}"
        )
    return Aggregate(f"{how}_{name}", name, how, power, own.unit)
