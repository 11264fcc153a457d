"""The keys that `find` and `remove` are given, on the command line and in files."""

import argparse
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import kdstore
from kdstore.cli.terminal import say
from kdstore.columns.cells import bytes_in, number_in
from kdstore.support.arrays import Ints

_MOST_NAMED = 20


class Keys(NamedTuple):
    typed: list[str]
    values: list[Any]
    rows: Ints  # `n` for one that is absent

    @classmethod
    def of(cls, tree: kdstore.KDTree, options: argparse.Namespace, user: str) -> "Keys":
        """Read the keys in the type of the index's, and find their rows."""
        column = tree.columns[key_of(tree, user)]
        typed = list(options.keys)
        values = [_value(text, column) for text in typed]
        for path in options.key_files:
            for number, line in enumerate(_lines(path), 1):
                if line:
                    typed.append(line)
                    values.append(_value(line, column, f"{path}, line {number}: "))
        return cls(typed, values, tree.find(values))

    def note_absent(self, n: int) -> None:
        if absent := list(dict.fromkeys(self.typed[i] for i in np.flatnonzero(self.rows == n))):
            named = ", ".join(f"{x!r:.80}" for x in absent[:_MOST_NAMED])
            if (more := len(absent) - _MOST_NAMED) > 0:
                named += f" and {more:,} more; find --how left has a line for each"
            say(f"{len(absent):,} of {len(set(self.typed)):,} key(s) not found: {named}")


def key_of(tree: kdstore.KDTree, user: str) -> str:
    if tree.key is None:
        raise ValueError(f"{user} needs an index that has a key; build it with --key NAME")
    return tree.key


def _lines(path: str) -> list[str]:
    data = sys.stdin.buffer.read() if path == "-" else Path(path).read_bytes()
    with suppress(UnicodeDecodeError):
        if b"\0" not in data:
            return [x.removesuffix("\r") for x in data.decode("utf-8-sig").split("\n")]
    raise ValueError(f"--key-file takes text in UTF-8 with a key on each line, which {path} is not")


def _value(text: str, column: kdstore.Column, place: str = "") -> Any:
    if (kind := column.column_type.name) == "text":
        return text
    with suppress(ValueError):
        if kind == "binary":
            return bytes_in(text.strip())
        if isinstance(number := number_in(text.strip()), int):
            return number
    wanted = "base64" if kind == "binary" else "whole numbers"
    advice = "; put spaces between keys" * ("," in text and not place)
    raise ValueError(f"{place}the key {column.name!r} takes {wanted}, not {text!r:.80}{advice}")
