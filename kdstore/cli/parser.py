"""The command line."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

import kdstore
from kdstore.cli.terminal import say
from kdstore.inputs.units import Measured, known_unit

_EXAMPLES = {
    "build": [
        "cities.csv -o cities.kds --axes latitude,longitude --keep name,countrycode",
        "tile1.laz tile2.laz -o survey.kds --memory 1GB",
    ],
    "query": [
        "cities.kds --point -33.87,151.21 -k 3",
        "cities.kds visits.csv --radius 5000 -o near.parquet",
        "cities.kds --box -34,151,-33,152",
    ],
    "info": ["cities.kds --json"],
    "verify": ["cities.kds"],
    "plot": ["cities.kds -o tree.png", "cities.kds -o paris.png --point 48.86,2.35 -k 10"],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    # argparse would take "-33.87,151.21" for an option.
    joined: list[str] = []
    for argument in arguments:
        if joined and joined[-1] in ("--point", "--box") and not argument.startswith("--"):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    parser, commands = _parsers()
    if joined and joined[0] in commands:  # lets files come after options as well as before
        return commands[joined[0]].parse_intermixed_args(
            joined[1:], argparse.Namespace(command=joined[0])
        )
    return parser.parse_args(joined)


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    def examples(*names: str) -> str:
        return "examples:" + "".join(
            f"\n  kdstore {name} {x}" for name in names for x in _EXAMPLES[name]
        )

    layout = argparse.RawDescriptionHelpFormatter
    parser = _Parser(
        "kdstore",
        description="An exact k-d tree that lives in one file.",
        epilog=examples(*_EXAMPLES),
        formatter_class=layout,
    )
    parser.add_argument("--version", action="version", version=f"kdstore {kdstore.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    commands = {}
    for name, summary, add_arguments in (
        ("build", "make an index from files of points", _build),
        ("query", "find the nearest points, or all within a radius or a box", _query),
        ("info", "describe an index", _info),
        ("verify", "check every byte of an index, and its tree", _index),
        ("plot", "draw the points and the top cells", _plot),
    ):
        commands[name] = subparsers.add_parser(
            name, help=summary, description=summary, epilog=examples(name), formatter_class=layout
        )
        add_arguments(commands[name])
    return parser, commands


def _build(parser: _Parser) -> None:
    add = parser.add_argument
    add(
        "inputs",
        nargs="+",
        metavar="FILE",
        help="text, NPY, Parquet, LAS, LAZ, PLY, FITS, ECSV, VOTable or IPAC; - is standard input",
    )
    add("-o", "--output", required=True, metavar="INDEX", help="the index file to write")
    add("--keep", type=_names, default=[], metavar="NAMES", help="columns to store, with commas")
    add(
        "--coords",
        choices=["cartesian", "latlon", "lonlat", "radec"],
        help="default: by the axes' names",
    )
    add("--boxsize", type=_numbers, metavar="SIZES", help="periods: one, or one an axis; 0 is open")
    add("--dtype", choices=["float32", "float64"], help="storage; default: as the input")
    add("--leafsize", type=_count, metavar="N", help="the most points in a leaf")
    add(
        "--split",
        choices=["variance", "cycle"],
        default="variance",
        help="how nodes choose an axis",
    )
    add(
        "--memory",
        metavar="SIZE",
        help="a budget such as 512MB; default: up to half of what is free",
    )
    _reading(parser)


def _query(parser: _Parser) -> None:
    _index(parser)
    add = parser.add_argument
    add(
        "inputs",
        nargs="*",
        default=[],
        metavar="FILE",
        help="files of query points; - is standard input",
    )
    _neighbours(parser)
    add(
        "--radius",
        type=_distance,
        metavar="R",
        help="all within R, or with -k the nearest of them; may have a unit, as 5km or 2arcsec",
    )
    add(
        "--box",
        type=_point,
        action="append",
        default=[],
        metavar="LO,HI",
        help="all in a box: one corner's coordinates, then the other's",
    )
    add("-p", type=float, default=2, help="the Minkowski norm, from 1 to inf (default: 2)")
    add("-o", "--output", metavar="FILE", help="write a .csv, .jsonl or .parquet file")
    add("--raw", action="store_true", help="write CSV with text exactly as stored, unguarded")
    _reading(parser)


def _info(parser: _Parser) -> None:
    _index(parser)
    parser.add_argument("--json", action="store_true", help="print JSON")


def _plot(parser: _Parser) -> None:
    _index(parser)
    add = parser.add_argument
    add("-o", "--output", required=True, metavar="IMAGE", help="a .png, .svg or .pdf file")
    add(
        "--depth",
        type=int,
        choices=range(11),
        default=5,
        metavar="N",
        help="levels of cells, up to 10 (default: 5)",
    )
    _neighbours(parser)


def _index(parser: _Parser) -> None:
    parser.add_argument("index", metavar="INDEX", help="an index file, or a folder of shards")


def _neighbours(parser: _Parser) -> None:
    add = parser.add_argument
    add(
        "--point",
        type=_point,
        action="append",
        default=[],
        metavar="X,Y",
        help="a query, in the index's order of axes, or sexagesimal; may be repeated",
    )
    add("-k", type=_count, metavar="N", help="how many neighbours (default: 1)")


def _reading(parser: _Parser) -> None:
    parser.add_argument(
        "--workers", type=int, default=-1, metavar="N", help="threads; default: every CPU"
    )
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--axes",
        type=_names,
        metavar="NAMES",
        help="the coordinate columns, by name or number from 1",
    )
    add("--skip-invalid", action="store_true", help="skip and count rows without valid coordinates")
    add("--encoding", default="utf-8-sig", metavar="NAME", help="of text (default: UTF-8)")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where text leaves it open")
    add(
        "--header",
        action=argparse.BooleanOptionalAction,
        help="whether text has one, where that is unclear",
    )
    add(
        "--quotes",
        action=argparse.BooleanOptionalAction,
        help="whether quotes in text enclose fields, where that is unclear",
    )
    add("--table", metavar="NAME", help="which of a FITS or VOTable file's, or its number from 1")
    add("--withheld", action="store_true", help="keep the points that LAS marks as withheld")
    add(
        "--ignore-crs",
        action="store_true",
        help="disregard the files' coordinate systems and units, except a sphere's angles",
    )


def _names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return names


def _numbers(text: str) -> list[float]:
    try:
        return [
            float(part)
            for part in re.split(r"\s*,\s*|\s+", text.strip().replace("\N{MINUS SIGN}", "-"))
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers separated by commas") from None


def _point(text: str) -> str:
    """Only the index can tell what it means, so this checks just that it may mean something."""
    if not re.search(r"\d|inf", text, re.IGNORECASE):
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers separated by commas")
    return text


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def _distance(text: str) -> Measured:
    match = re.fullmatch(
        r"\s*\+?((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?|inf(?:inity)?)\s*(\D*)", text, re.IGNORECASE
    )
    if not match:
        raise argparse.ArgumentTypeError(f"{text!r} is not one number from 0 up")
    if match[2] and not known_unit(match[2]):
        raise argparse.ArgumentTypeError(
            f"{match[2]!r} is not a unit such as m, km, ft, mi, pc, deg, arcmin, arcsec or mas"
        )
    return Measured(float(match[1]), match[2] or None)
