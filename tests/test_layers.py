"""Each folder uses only those below it, as docs/architecture.md shows them."""

import ast
import re
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "kdstore"

LAYERS = [
    ["__main__"],
    ["cli", "integrations"],
    ["writers"],
    ["__init__"],
    ["operations", "shard_writer"],
    ["tree"],
    ["point_queries", "pair_queries"],
    ["handle"],
    ["results"],
    ["changes"],
    ["building"],
    ["index"],
    ["readers", "ingest", "arguments", "columns"],
    ["format"],
    ["storage"],
    ["support"],
    ["_native"],
]
TABLES = ["readers", "ingest", "arguments", "columns"]
NATIVE_LAYERS = [["bind"], ["search", "build"], ["tree"], ["base"]]


def part_of(file, root):
    return file.relative_to(root).parts[0].removesuffix(".py")


def allowed_for(part, layers):
    (level,) = (i for i, layer in enumerate(layers) if part in layer)
    return {part}.union(*layers[level + (part not in TABLES) :])


def imported_parts(file):
    parts = set().union(*LAYERS)
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0)
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for package, *rest in (f"{prefix}{x.name}".split(".") for x in node.names):
                if package == "kdstore":
                    yield rest[0] if rest and rest[0] in parts else "__init__"


@pytest.mark.parametrize("part", [part for layer in LAYERS for part in layer])
def test_python_imports_only_from_below(part):
    files = [x for x in PACKAGE.rglob("*.py") if part_of(x, PACKAGE) == part]
    assert files
    for file in files:
        assert set(imported_parts(file)) <= allowed_for(part, LAYERS), file


def test_every_module_has_a_layer():
    assert {part_of(x, PACKAGE) for x in PACKAGE.rglob("*.py")} == set().union(*LAYERS)


def test_kernels_include_only_from_below_and_only_the_bindings_know_python():
    root = PACKAGE / "_native"
    files = list(root.rglob("*.[ch]pp"))
    assert files
    for file in files:
        part, text = part_of(file, root), file.read_text()
        assert set(re.findall(r'#include "(\w+)', text)) <= allowed_for(part, NATIVE_LAYERS), file
        assert part == "bind" or not re.search("#include <(nanobind|numpy|Python)", text), file
