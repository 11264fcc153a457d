"""The command's options and help."""

import argparse
from collections.abc import Sequence
from typing import NoReturn

import kdstore
from kdstore.cli import values
from kdstore.cli.terminal import say

_EXAMPLES = {
    "build": [
        "cities.csv -o cities.kds --axes latitude,longitude --keep name,population:int",
        "tile1.laz tile2.laz -o survey.kds --memory 1GB",
        "cities.csv -o places --folder --keep all,-geonameid",
    ],
    "add": ["places towns.csv"],
    "remove": [
        "places --rows 17,40,100-199",
        "places --box -34,151,-33,152",
        "places --source towns.csv",
        'places --where "name==Springfield"',
    ],
    "compact": ["places"],
    "query": [
        "cities.kds --point -33.87,151.21 -k 3",
        "cities.kds visits.csv --radius 5000 -o near.parquet",
        "cities.kds visits.csv --carry all --coordinates --how left -o joined.csv",
        'cities.kds --box -34,151,-33,152 --where "population>=1e5"',
    ],
    "info": ["cities.kds --json"],
    "verify": ["cities.kds"],
    "plot": [
        "cities.kds -o tree.png --color population",
        "cities.kds -o paris.png --point 48.86,2.35 --radius 5km",
    ],
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        say(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the command line. A mistake or a request for help ends the process."""
    # argparse would take "-33.87,151.21", or the "-id" of "--keep all --keep -id", for an option.
    joined: list[str] = []
    for argument in arguments:
        if joined and _is_value_of(joined[-1], argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    parser, commands = _parsers()
    if not joined:
        parser.print_help()
        parser.exit()
    if joined[0] in commands:  # lets files come after options as well as before
        return commands[joined[0]].parse_intermixed_args(
            joined[1:], argparse.Namespace(command=joined[0])
        )
    return parser.parse_args(joined)


def _is_value_of(option: str, argument: str) -> bool:
    if option in ("--keep", "--carry") and argument in ("-o", "-h"):
        return False
    return option in ("--point", "--box", "--keep", "--carry") and not argument.startswith("--")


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
        ("add", "append files of points to an index", _add),
        ("remove", "delete rows: by number, box, source file or value", _remove),
        ("compact", "merge a folder, and take what was deleted off the disk", _compact),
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
    _inputs(parser)
    add("-o", "--output", required=True, metavar="INDEX", help="the index file or folder to write")
    add(
        "--folder",
        action="store_true",
        help="write a folder, which is cheap to add to and remove from",
    )
    add(
        "--keep",
        type=values.names,
        action="extend",
        default=[],
        metavar="NAMES",
        help="columns to store, with commas: NAME, NAME:TYPE (int, float, bool, time, date or "
        "text), all (all,-NAME leaves one out), or source and source_row for where each row came "
        "from",
    )
    add(
        "--coords",
        choices=["cartesian", "latlon", "lonlat", "radec"],
        help="default: by the axes' names",
    )
    add(
        "--boxsize",
        type=values.numbers,
        metavar="SIZES",
        help="periods: one, or one an axis; 0 is open",
    )
    add("--dtype", choices=["float32", "float64"], help="storage; default: as the input")
    add("--leafsize", type=values.count, metavar="N", help="the most points in a leaf")
    add(
        "--split",
        choices=["variance", "cycle"],
        default="variance",
        help="how nodes choose an axis",
    )
    _memory(parser)
    _reading(parser)


def _add(parser: _Parser) -> None:
    _index(parser)
    _inputs(parser)
    parser.add_argument(
        "--dtype", choices=["float32", "float64"], help="the index's own, to allow rounding to it"
    )
    _memory(parser)
    _reading(parser)


def _remove(parser: _Parser) -> None:
    _index(parser)
    add = parser.add_argument
    add(
        "--rows",
        type=values.rows,
        action="extend",
        default=[],
        metavar="ROWS",
        help="numbers and inclusive ranges, as 17,40,100-199",
    )
    _box(parser)
    add(
        "--source",
        nargs="+",
        action="extend",
        default=[],
        metavar="FILE",
        help="all that came from files, by their names as info shows them",
    )
    _where(parser)
    _memory(parser)
    _workers(parser)


def _compact(parser: _Parser) -> None:
    _index(parser)
    _memory(parser)
    _workers(parser)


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
    _box(parser)
    add("-p", type=float, default=2, help="the Minkowski norm, from 1 to inf (default: 2)")
    _where(parser)
    add(
        "--carry",
        type=values.names,
        action="extend",
        default=[],
        metavar="NAMES",
        help="columns of the query files to add to each line, or all; as for build --keep",
    )
    add("--coordinates", action="store_true", help="add those of the neighbours")
    add(
        "--how",
        choices=["inner", "left"],
        default="inner",
        help="left keeps a line for a query with no neighbour",
    )
    add("--count", action="store_true", help="for each query, only how many points it finds")
    add("-o", "--output", metavar="FILE", help="write a .csv, .jsonl, .parquet or .fits file")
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
    add("--color", metavar="COLUMN", help="colour the points by a stored column, or an axis")
    _where(parser)
    _neighbours(parser)


def _where(parser: _Parser) -> None:
    parser.add_argument(
        "--where",
        action="append",
        default=[],
        metavar="CONDITION",
        help='only the rows that meet it, as "population>=1e6"; may be repeated',
    )


def _index(parser: _Parser) -> None:
    parser.add_argument("index", metavar="INDEX", help="an index file or folder")


def _neighbours(parser: _Parser) -> None:
    add = parser.add_argument
    add(
        "--point",
        type=values.point,
        action="append",
        default=[],
        metavar="X,Y",
        help="a query, in the index's order of axes, or sexagesimal; may be repeated",
    )
    add("-k", type=values.count, metavar="N", help="how many neighbours (default: 1)")
    add(
        "--radius",
        type=values.distance,
        metavar="R",
        help="all within R, or with -k the nearest of them; may have a unit, as 5km or 2arcsec",
    )


def _inputs(parser: _Parser) -> None:
    parser.add_argument(
        "inputs",
        nargs="+",
        metavar="FILE",
        help="text (also as gzip, bz2, xz or zstd), NPY, Parquet, Feather, JSON Lines, GeoJSON, "
        "GeoPackage, shapefile, FlatGeobuf, Excel, LAS, LAZ, PLY, FITS, ECSV, VOTable or IPAC; "
        "- is standard input",
    )


def _box(parser: _Parser) -> None:
    parser.add_argument(
        "--box",
        type=values.point,
        action="append",
        default=[],
        metavar="LO,HI",
        help="all in a box: one corner's coordinates, then the other's",
    )


def _memory(parser: _Parser) -> None:
    parser.add_argument(
        "--memory",
        metavar="SIZE",
        help="a budget such as 512MB; default: up to half of what is free",
    )


def _workers(parser: _Parser) -> None:
    parser.add_argument(
        "--workers", type=int, default=-1, metavar="N", help="threads; default: every CPU"
    )


def _reading(parser: _Parser) -> None:
    _workers(parser)
    add = parser.add_argument_group("reading files").add_argument
    add(
        "--axes",
        type=values.names,
        metavar="NAMES",
        help="the coordinate columns, or one column of points, by name or number from 1",
    )
    add("--skip-invalid", action="store_true", help="skip and count rows without valid coordinates")
    add("--encoding", default="utf-8-sig", metavar="NAME", help="of text (default: UTF-8)")
    add("--decimal", choices=["point", "comma"], help="the decimal mark, where text leaves it open")
    add(
        "--date-order",
        choices=["dmy", "mdy"],
        help="whether the day or the month is first, where dates such as 01/02/2019 fit both",
    )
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
    add(
        "--table",
        metavar="NAME",
        help="which table, layer or sheet of a file: its name, or its number from 1",
    )
    add("--withheld", action="store_true", help="keep the points that LAS marks as withheld")
    add(
        "--ignore-crs",
        action="store_true",
        help="disregard the files' coordinate systems and units, except a sphere's angles",
    )
