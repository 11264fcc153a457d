"""The reference's signatures are those of the code, and `help()` explains every argument."""

import importlib
import inspect
import re
from pathlib import Path

import pytest

import kdstore

REFERENCE = (Path(__file__).parents[1] / "docs" / "reference.md").read_text()
OWNERS = {
    "tree": kdstore.KDTree,
    "table": kdstore.Table,
    "column": kdstore.Column,
    "writer": kdstore.ShardWriter,
    "col(name)": kdstore.col,
}
CONSTRUCTORS = ("KDTree", "ShardWriter", "Table", "col", "query_col")


def members(kind):
    inherited = {"get", "items", "keys", "values"}
    names = (x for x in dir(kind) if not x.startswith("_") and x not in inherited)
    return {x: inspect.getattr_static(kind, x) for x in names}


def public_calls():
    calls = {x: getattr(kdstore, x) for x in kdstore.__all__}
    calls = {x: y for x, y in calls.items() if inspect.isfunction(y) or x in CONSTRUCTORS}
    for owner, kind in OWNERS.items():
        calls |= {f"{owner}.{x}": y for x, y in members(kind).items() if inspect.isfunction(y)}
    for module in ("dask", "sklearn"):
        found = importlib.import_module(f"kdstore.integrations.{module}")
        calls |= {f"{module}.{x}": getattr(found, x) for x in found.__all__}
    return calls


def parameters(call):
    own = inspect.signature(call).parameters.values()
    return [x.replace(annotation=x.empty) for x in own if x.name != "self"]


def signature(name, call):
    return f"{name}{inspect.Signature(parameters(call))}".replace("'", '"')


def test_the_reference_has_each_calls_signature_and_no_other():
    blocks = re.findall(r"```text\n(.*?)```", REFERENCE, re.DOTALL)
    listed = re.sub(r"\n +", " ", "".join(blocks)).splitlines()
    assert sorted(listed) == sorted(signature(*x) for x in public_calls().items())


def test_the_reference_names_each_attribute_of_a_tree():
    for name, member in members(kdstore.KDTree).items():
        assert callable(member) or f"`{name}`" in REFERENCE, name


@pytest.mark.parametrize("name", public_calls())
def test_help_names_each_argument(name):
    call = public_calls()[name]
    text = inspect.getdoc(call) + (call.__init__.__doc__ or "" if inspect.isclass(call) else "")
    for parameter in parameters(call):
        assert re.search(rf"\b{parameter.name}\b", text), parameter.name


@pytest.mark.parametrize("kind", [*OWNERS.values(), kdstore.Node, kdstore.ShardedTree])
def test_help_describes_each_member(kind):
    for name, member in members(kind).items():
        assert inspect.ismemberdescriptor(member) or inspect.getdoc(member), name
