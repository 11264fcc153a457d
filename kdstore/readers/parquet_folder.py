"""The files of a partitioned Parquet folder, as Spark, Dask, Hive, HATS and pyarrow write them."""

import glob
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from kdstore.format.kinds import MANIFEST_NAME
from kdstore.ingest.options import ReadOptions
from kdstore.readers.formats import PARQUET, InputFile, is_parquet, refusal


def files_in_folder(folder: str, options: ReadOptions) -> list[InputFile]:
    """List its files by the numbers in their paths, each with its `name=value` folders."""
    if os.path.exists(os.path.join(folder, MANIFEST_NAME)):
        raise refusal(folder, "a kdstore index")
    paths = _without_aliases(list(_data_files(folder)))
    found = sorted(filter(is_parquet, paths), key=_by_numbers)
    if not found:
        raise ValueError(
            f"{folder} is a folder with no Parquet file; for other formats, give the files"
        )
    if others := len(paths) - len(found):
        options.note(f"{folder}: passed over {others:,} file(s) that are not Parquet")
    written = [_partition_of(os.path.relpath(path, folder)) for path in found]
    texts = {name for x in written for name, value in x.items() if not _is_integer(value or "0")}
    # With their types, which a folder of missing values could not tell.
    partitions = [
        {name: (value, "string" if name in texts else "int64") for name, value in own.items()}
        for own in written
    ]
    return [InputFile(path, PARQUET, own) for path, own in zip(found, partitions, strict=True)]


def _data_files(folder: str) -> Iterator[str]:
    """Give the files that may hold rows: no hidden ones, and no summaries of a HATS catalogue."""
    catalogues = 0
    for place, folders, names in _walk_once(folder):
        has_pixels = any(x.startswith("Norder=") for x in folders)
        catalogues += has_pixels
        if catalogues > 1 or "collection.properties" in names:
            raise ValueError(
                f"{folder} holds several HATS catalogues, whose margins and indexes repeat rows; "
                "give the folder of the one that you want"
            )
        is_catalogue = "dataset" in folders and {"properties", "hats.properties"} & set(names)
        if not (has_pixels or is_catalogue):
            yield from (os.path.join(place, x) for x in names if not x.startswith((".", "_")))


def _walk_once(folder: str) -> Iterator[tuple[str, list[str], list[str]]]:
    """Walk as `os.walk` does. Links are followed last, and only to folders not yet seen."""
    tops, seen = [folder], set[str]()
    while tops:
        top = min(tops, key=lambda path: (-path.count("="), path))  # a partition before its alias
        tops.remove(top)
        _refuse_enclosing_table(top)
        for place, folders, names in os.walk(top, onerror=_raise):
            real = os.path.realpath(place)
            if real in seen or os.path.realpath(folder).startswith(real.rstrip(os.sep) + os.sep):
                folders.clear()
                continue
            seen.add(real)
            _refuse_table(place, place)
            folders[:] = [x for x in folders if not x.startswith((".", "_")) or "=" in x]
            tops += filter(os.path.islink, (os.path.join(place, x) for x in folders))
            yield place, folders, names


def _without_aliases(paths: list[str]) -> list[str]:
    """Leave out links to others of the files. Two links to one file in a cache are two files."""

    def entry(path: str) -> str:
        return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))

    targets = {
        x: entry(os.path.join(os.path.dirname(x), os.readlink(x)))
        for x in filter(os.path.islink, paths)
    }
    entries = set(map(entry, paths if targets else ()))
    return [x for x in paths if targets.get(x) not in entries]


def _refuse_enclosing_table(folder: str) -> None:
    place = os.path.realpath(folder)
    while "=" in (name := os.path.basename(place)) or name == "data":  # as Iceberg calls its own
        place = os.path.dirname(place)
        _refuse_table(place, folder)


def _refuse_table(place: str, folder: str) -> None:
    has_log = any(os.path.isdir(os.path.join(place, x)) for x in ("_delta_log", ".hoodie"))
    if has_log or glob.glob(os.path.join(glob.escape(place), "metadata", "*.metadata.json")):
        raise ValueError(
            f"{folder} is {'part of ' * (place != folder)}a Delta, Hudi or Iceberg table, which "
            "is not read: its files include deleted rows. Export it to Parquet"
        )


def _by_numbers(path: str) -> list[tuple[int, str]]:
    return [(len(x), x) if x.isdecimal() else (0, x) for x in re.split(r"(\d+)", path)]


def _partition_of(path: str) -> dict[str, str | None]:
    def text(written: str) -> str:
        return unquote_to_bytes(os.fsencode(written)).decode(errors="backslashreplace")

    pairs = (x.split("=", 1) for x in path.split(os.sep)[:-1] if "=" in x)
    return {text(name): None if x == "__HIVE_DEFAULT_PARTITION__" else text(x) for name, x in pairs}


def _is_integer(text: str) -> bool:
    """Whether it can be kept as an integer. "01234" cannot, as it would lose its zero."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text))


def _raise(error: OSError) -> None:
    raise error
