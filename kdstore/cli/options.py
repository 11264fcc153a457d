"""Each command's summary, options and examples."""

from argparse import BooleanOptionalAction
from functools import partial
from typing import Any, NamedTuple

from kdstore.cli import values


class Option:
    """The arguments of argparse's `add_argument`, from a usage such as "-o --output FILE"."""

    def __init__(self, usage: str, help: str, **settings: Any) -> None:
        self.names, self.settings = usage.split(), {"help": help, **settings}
        if self.names[-1].isupper():
            self.settings["metavar"] = self.names.pop()
        if settings.get("action") in ("append", "extend"):
            self.settings.setdefault("default", [])


class Command(NamedTuple):
    summary: str
    options: list[Option]
    examples: list[str]


_DTYPES = ["float32", "float64"]

_INDEX = Option("index INDEX", "an index file or folder, or its URL")
_LOCAL_INDEX = Option("index INDEX", "an index file or folder")
_INPUTS = Option(
    "inputs FILE",
    "text (also as gzip, bz2, xz or zstd), NPY, Parquet, Feather, JSON Lines, GeoJSON, GeoPackage, "
    "shapefile, FlatGeobuf, Excel, LAS, LAZ, PLY, FITS, ECSV, VOTable or IPAC; - is standard input",
    nargs="+",
)
_MEMORY = Option("--memory SIZE", "a budget such as 512MB; default: up to half of what is free")
_WORKERS = Option("--workers N", "threads; default: every CPU", type=int, default=-1)
_BOX = Option(
    "--box LO,HI",
    "all in a box: one corner's coordinates, then the other's",
    type=values.point,
    action="append",
)
_CONDITIONS = (
    'only the rows that meet it, by a column or an axis: "population>=1e6", "kind in cafe,bar", '
    '"kind not in cafe,bar", "name is missing" or "name is not missing"; may be repeated'
)
_WHERE = Option("--where CONDITION", _CONDITIONS, action="append")
_KEY_FILE = Option(
    "--key-file FILE",
    "text with a key on each line; - is standard input",
    action="append",
    dest="key_files",
)
_COLUMNS = Option(
    "--columns NAMES",
    'the only stored columns to give, with commas, or all,-NAME; "" gives none',
    type=lambda text: values.names(text) if text else [],
    action="extend",
    default=None,
)
_JOINS: dict[str, Any] = {"choices": ["inner", "left"], "default": "inner"}
_OUTPUT = [
    Option("-o --output FILE", "write a .csv, .jsonl, .parquet or .fits file", default="-"),
    Option("--raw", "write CSV with text exactly as stored, unguarded", action="store_true"),
]
_NEIGHBOURS = [
    Option(
        "--point X,Y",
        "a query, in the index's order of axes, or sexagesimal; may be repeated",
        type=values.point,
        action="append",
    ),
    Option("-k N", "how many neighbours (default: 1)", type=values.count),
]
_RADIUS = "all within R, or with -k the nearest of them; may have a unit, as 5km or 2arcsec"
_NORM = Option("-p", "the Minkowski norm, from 1 to inf (default: 2)", type=float, default=2)
READING = [
    Option(
        "--axes NAMES",
        "the coordinate columns, or one column of points, by name or number from 1",
        type=values.names,
    ),
    Option("--skip-invalid", "skip and count rows without valid coordinates", action="store_true"),
    Option("--encoding NAME", "of text (default: UTF-8)", default="utf-8-sig"),
    Option("--decimal", "the decimal mark, where text leaves it open", choices=["point", "comma"]),
    Option(
        "--date-order",
        "whether the day or the month is first, where dates such as 01/02/2019 fit both",
        choices=["dmy", "mdy"],
    ),
    Option("--header", "whether text has one, where that is unclear", action=BooleanOptionalAction),
    Option(
        "--quotes",
        "whether quotes in text enclose fields, where that is unclear",
        action=BooleanOptionalAction,
    ),
    Option("--table NAME", "which table, layer or sheet of a file: its name, or its number from 1"),
    Option("--withheld", "keep the points that LAS marks as withheld", action="store_true"),
    Option(
        "--ignore-crs",
        "disregard the files' coordinate systems and units, except a sphere's angles",
        action="store_true",
    ),
]

_BUILD = [
    Option("-o --output INDEX", "the index file or folder to write", required=True),
    Option(
        "--folder", "write a folder, which is cheap to add to and remove from", action="store_true"
    ),
    Option(
        "--keep NAMES",
        "columns to store, with commas: NAME, NAME:TYPE (int, float, bool, time, date, text or "
        "binary), all (all,-NAME leaves one out), or source and source_row for where each "
        "row came from",
        type=values.names,
        action="extend",
    ),
    Option(
        "--key NAME",
        "a column with an id for each row, as NAME or NAME:int; it is stored without --keep, and "
        "find, add --upsert and remove --key go by it",
    ),
    Option(
        "--coords",
        "default: by the axes' names",
        choices=["cartesian", "latlon", "lonlat", "radec"],
    ),
    Option("--crs SYSTEM", "the coordinate system, such as EPSG:27700, if the files declare none"),
    Option("--boxsize SIZES", "periods: one, or one an axis; 0 is open", type=values.numbers),
    Option("--dtype", "storage; default: as the input", choices=_DTYPES),
    Option("--leafsize N", "the most points in a leaf", type=values.count),
    Option(
        "--split", "how nodes choose an axis", choices=["variance", "cycle"], default="variance"
    ),
    Option(
        "--compress",
        "pack the values, losslessly (the default); plain ones give the quickest warm queries",
        action=BooleanOptionalAction,
        default=True,
    ),
]
_RECOMPRESS = Option(
    "--compress",
    "rewrite it all with packed values, or plain ones; default: as it is",
    action=BooleanOptionalAction,
)
_ADDED_DTYPE = Option("--dtype", "the index's own, to allow rounding to it", choices=_DTYPES)
_UPSERT = Option(
    "--upsert", "replace the rows that have the same keys, instead of failing", action="store_true"
)
_REMOVE = [
    Option("--key KEY", "the rows that have these keys", nargs="+", action="extend", dest="keys"),
    _KEY_FILE,
    Option(
        "--rows ROWS",
        "numbers and inclusive ranges, as 17,40,100-199",
        type=values.rows,
        action="extend",
    ),
    _BOX,
    Option(
        "--source FILE",
        "all that came from files, by their names as info shows them",
        nargs="+",
        action="extend",
    ),
    _WHERE,
]
_QUERY = [
    Option("inputs FILE", "files of query points; - is standard input", nargs="*", default=[]),
    *_NEIGHBOURS,
    Option(
        "--radius R",
        f"{_RADIUS}. Or the name of a column of the query files, which has each query's own",
        type=values.distance_or_column,
    ),
    Option(
        "--unique",
        "match each query and each row at most once, taking the nearest pairs in --radius first",
        action="store_true",
    ),
    _BOX,
    _NORM,
    Option(
        "--where CONDITION",
        f"{_CONDITIONS}. query.NAME is a column of the query files, as in "
        '"band==query.band" or "mag<query.mag+0.5"',
        action="append",
    ),
    Option(
        "--carry NAMES",
        "columns of the query files to add to each line, or all; as for build --keep",
        type=values.names,
        action="extend",
        dest="keep",
    ),
    _COLUMNS,
    Option("--coordinates", "add those of the neighbours", action="store_true"),
    Option("--how", "left keeps a line for a query with no neighbour", **_JOINS),
    Option("--count", "for each query, only how many points it finds", action="store_true"),
    *(
        Option(
            f"--{how} NAMES",
            f"for each query, the {word} of these columns, axes or distance over its neighbours",
            type=partial(values.aggregates, how),
            action="extend",
            dest="aggregates",
        )
        for how, word in {"sum": "sum", "mean": "mean", "min": "least", "max": "greatest"}.items()
    ),
    Option("--power P", "weight each --mean by 1 / distance ** P", type=values.power),
    *_OUTPUT,
]
_CLUSTER = [
    Option(
        "--radius R",
        "the greatest distance between neighbours; may have a unit, as 50cm or 2arcsec",
        type=values.distance,
        required=True,
    ),
    Option(
        "--min-samples N",
        "a core point has N within R, itself included, as in DBSCAN; the default of 1 gives "
        "friends-of-friends",
        type=values.count,
        default=1,
    ),
    Option("--min-size N", "a cluster of fewer points is noise", type=values.count, default=1),
    _NORM,
    _WHERE,
    Option("--store NAME", "store the labels in the index as this column, and write no table"),
    Option("--replace", "let --store replace a column that the index has", action="store_true"),
    Option(
        "--columns NAMES",
        "stored columns to add to the table, with commas, or all, or all,-NAME",
        type=values.names,
        action="extend",
    ),
    Option("--coordinates", "add those to the table", action="store_true"),
    *_OUTPUT,
]
_FIND = [
    Option("keys KEY", "values of the column that build --key named", nargs="*", default=[]),
    _KEY_FILE,
    _COLUMNS,
    Option("--how", "left keeps a line for a key that is absent", **_JOINS),
    *_OUTPUT,
]
_EXPORT = [
    Option(
        "-o --output FILE",
        "a .csv, .jsonl, .parquet, .fits, .las, .laz or .kds file; - is CSV on standard output",
        required=True,
    ),
    *_OUTPUT[1:],
    Option("--scale STEP", "for LAS and LAZ, round the coordinates to such steps", type=float),
    Option("--memory SIZE", "a budget such as 512MB; default: 1GB, or half of what is free"),
]
_PLOT = [
    Option("-o --output IMAGE", "a .png, .svg or .pdf file", required=True),
    Option(
        "--depth N",
        "levels of cells, up to 10 (default: 5)",
        type=int,
        choices=range(11),
        default=5,
    ),
    Option("--color COLUMN", "colour the points by a stored column, or an axis"),
    Option(
        "--labels",
        "whether the integers of --color are labels of clusters, with -1 for noise, or amounts; "
        "default: as they seem",
        action=BooleanOptionalAction,
    ),
    _WHERE,
    *_NEIGHBOURS,
    Option("--radius R", _RADIUS, type=values.distance),
]

COMMANDS = {
    "build": Command(
        "make an index from files of points",
        [_INPUTS, *_BUILD, _MEMORY, _WORKERS, *READING],
        [
            "cities.csv -o cities.kds --axes latitude,longitude --keep name,population:int",
            "tile1.laz tile2.laz -o survey.kds --memory 1GB",
            "cities.csv -o places --folder --keep all,-geonameid",
            "cities.csv -o places --folder --keep all --key geonameid:int",
        ],
    ),
    "add": Command(
        "append files of points to an index",
        [_LOCAL_INDEX, _INPUTS, _UPSERT, _ADDED_DTYPE, _MEMORY, _WORKERS, *READING],
        ["places towns.csv", "places changed.csv --upsert"],
    ),
    "remove": Command(
        "delete rows: by key, number, box, source file or value",
        [_LOCAL_INDEX, *_REMOVE, _MEMORY, _WORKERS],
        [
            "places --key 2988507 2147714",
            "places --rows 17,40,100-199",
            "places --box -34,151,-33,152",
            "places --source towns.csv",
            'places --where "name==Springfield"',
        ],
    ),
    "compact": Command(
        "merge a folder, and take what was deleted off the disk",
        [_LOCAL_INDEX, _RECOMPRESS, _MEMORY, _WORKERS],
        ["places", "places --no-compress"],
    ),
    "query": Command(
        "find the nearest points, or all within a radius or a box",
        [_INDEX, *_QUERY, _WORKERS, *READING],
        [
            "cities.kds --point -33.87,151.21 -k 3",
            "cities.kds --point -33.87,151.21 --columns name",
            "cities.kds visits.csv --radius 5000 -o near.parquet",
            "cities.kds visits.csv --carry all --coordinates --how left -o joined.csv",
            'cities.kds --box -34,151,-33,152 --where "population>=1e5"',
            'stars.kds seen.csv --radius 2arcsec --where "band==query.band"',
            "stars.kds seen.csv --radius error --unique",
            "cities.kds visits.csv --radius 25km --count --sum population",
        ],
    ),
    "cluster": Command(
        "group the points that lie near each other, by DBSCAN or friends-of-friends",
        [_INDEX, *_CLUSTER, _MEMORY, _WORKERS],
        [
            "cities.kds --radius 10km --min-size 5 --columns name -o groups.csv",
            "survey.kds --radius 0.5 --min-samples 10 --store cluster",
        ],
    ),
    "find": Command(
        "look rows up by their keys",
        [_INDEX, *_FIND],
        ["places 2988507 2147714", "places --key-file ids.txt -o found.parquet"],
    ),
    "export": Command(
        "write the rows to a table, a point cloud or a new index",
        [_INDEX, *_EXPORT, _WHERE, _BOX, _COLUMNS, _WORKERS],
        [
            'cities.kds -o large.parquet --where "population>=1e6"',
            "cities.kds -o sydney.kds --box -34,151,-33,152 --columns name",
            "survey.kds -o cleaned.laz",
        ],
    ),
    "info": Command(
        "describe an index, and what each part of it takes",
        [_INDEX, Option("--json", "print JSON", action="store_true")],
        ["cities.kds --json"],
    ),
    "verify": Command("check every byte of an index, and its tree", [_INDEX], ["cities.kds"]),
    "plot": Command(
        "draw the points and the top cells",
        [_INDEX, *_PLOT],
        [
            "cities.kds -o tree.png --color population",
            "cities.kds -o paris.png --point 48.86,2.35 --radius 5km",
        ],
    ),
}
