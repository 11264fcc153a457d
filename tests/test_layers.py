"""Each folder uses only those below it, as docs/architecture.md shows them."""

import ast
import graphlib
import re
from pathlib import Path

import pytest
from oracle import run_python

import kdstore

PACKAGE = Path(__file__).parents[1] / "kdstore"

LAYERS = [
    ["__main__"],
    ["cli", "integrations"],
    ["__init__"],
    ["operations", "shard_writer"],
    ["tree"],
    ["point_queries", "table_queries", "pair_queries", "neighbourhood_queries", "attributes"],
    ["handle"],
    ["writers"],
    ["results"],
    ["changes"],
    ["building"],
    ["index"],
    ["readers"],
    ["ingest"],
    ["arguments"],
    ["columns"],
    ["remote"],
    ["format"],
    ["storage"],
    ["support"],
    ["_native"],
]

# The command and the integrations may use the checks of arguments, the writers and the plumbing.
# Of all else that is not public, they use only these.
OPEN_PARTS = {"cli", "integrations", "arguments", "writers", "support"}
PRIVATE_NAMES = {
    "building.partitioned": "BlockReader Cells",
    "columns.cast": "cast",
    "columns.cells": "bytes_in decimal_in number_in truth_in",
    "columns.time_text": "duration_in",
    "columns.values": "Values",
    "format.column_types": "ColumnType",
    "format.geometry": "Geometry",
    "format.schema": "Split",
    "format.sources": "NO_MARK",
    "index.contents": "Listed",
    "index.row_flags": "passing_rows",
    "index.source_files": "matching rows_from",
    "ingest.adapters": "frame_of named_columns",
    "ingest.arrays": "ArraySource",
    "ingest.batches": "as_queries",
    "ingest.crs": "name_of",
    "ingest.names": "axis_headings axis_names listing matches",
    "ingest.options": "ReadOptions Target",
    "ingest.resolve": "resolve",
    "ingest.sexagesimal": "counts_hours degrees_in",
    "ingest.source": "Batch Kept Plan TableSource TableStream",
    "neighbourhood_queries": "Aggregation",
    "point_queries": "Ranks",
    "readers.files": "Files",
    "readers.keeping": "ASKED_TYPES",
    "readers.text.numbers": "is_number",
    "results.headings": "MATCH_NAMES free_names",
    "results.lines": "Lines Wanted",
    "results.matching": "Aggregate Match summary_table",
    "results.table": "with_float32_axes",
}
NATIVE_LAYERS = [["bind"], ["search", "build"], ["tree"], ["base"]]


def part_of(file, root):
    return file.relative_to(root).parts[0].removesuffix(".py")


def allowed_for(part, layers):
    (level,) = (i for i, layer in enumerate(layers) if part in layer)
    return {part}.union(*layers[level + 1 :])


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


def test_the_command_and_the_integrations_use_few_private_names():
    used = set()
    for file in (*PACKAGE.glob("cli/*.py"), *PACKAGE.glob("integrations/**/*.py")):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("kdstore."):
                module = node.module.removeprefix("kdstore.")
                if module.partition(".")[0] not in OPEN_PARTS:
                    used |= {(module, x.name) for x in node.names}
    assert used == {(module, x) for module, names in PRIVATE_NAMES.items() for x in names.split()}


def test_no_modules_import_each_other():
    imports = {}
    for file in PACKAGE.rglob("*.py"):
        name = ".".join(file.relative_to(PACKAGE.parent).with_suffix("").parts)
        nodes = [x for x in ast.walk(ast.parse(file.read_text())) if isinstance(x, ast.ImportFrom)]
        imports[name] = {
            y for x in nodes for own in x.names for y in (x.module, f"{x.module}.{own.name}")
        }
    assert len(list(graphlib.TopologicalSorter(imports).static_order())) > len(imports)


def test_a_query_of_a_file_loads_nothing_that_writes_or_takes_tables(path):
    kdstore.build([[1, 2]], path)
    code = "kdstore.open(sys.argv[1]).query([0, 0]); print(*sys.modules)"
    loaded = {x.split(".")[1] for x in run_python(code, path).split() if x.startswith("kdstore.")}
    assert loaded >= {"storage", "index"}
    assert loaded.isdisjoint({"arguments", "building", "changes", "columns", "ingest", "readers"})


def test_the_command_answers_a_point_without_slow_imports(path):
    kdstore.build([[1, 2]], path)
    code = """
        from kdstore.cli import main
        before = set(sys.modules)  # older versions of numpy load more
        main(["query", sys.argv[1], "--point", "0,0"])
        print(*sys.modules.keys() - before)
    """
    loaded = set(run_python(code, path).split())
    assert "kdstore.cli.query" in loaded
    assert loaded.isdisjoint({"numpy.ma", "hashlib", "narwhals", "kdstore.readers"})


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
