"""The files of a partitioned Parquet folder, as Spark, Dask, Hive and pyarrow write them."""

import glob
import os
import re
from urllib.parse import unquote

from kdstore.format.manifest import MANIFEST_NAME
from kdstore.ingest.options import ReadOptions
from kdstore.readers.formats import PARQUET, InputFile, is_parquet, refusal


def files_in_folder(folder: str, options: ReadOptions) -> list[InputFile]:
    """List its files by the numbers in their paths, each with its `name=value` folders."""
    if os.path.exists(os.path.join(folder, MANIFEST_NAME)):
        raise refusal(folder, "a kdstore index")
    if any(os.path.isdir(os.path.join(folder, x)) for x in ("_delta_log", ".hoodie")) or glob.glob(
        os.path.join(glob.escape(folder), "metadata", "*.metadata.json")
    ):
        raise ValueError(
            f"{folder} is a Delta, Hudi or Iceberg table, which is not read: its files include "
            "deleted rows. Export it to Parquet"
        )
    found: list[str] = []
    others = 0
    for place, folders, names in os.walk(folder, onerror=_raise, followlinks=True):
        folders[:] = [x for x in folders if not x.startswith((".", "_")) or "=" in x]
        for path in (os.path.join(place, x) for x in names if not x.startswith((".", "_"))):
            if is_parquet(path):
                found.append(path)
            else:
                others += 1
    if not found:
        raise ValueError(
            f"{folder} is a folder with no Parquet file; for other formats, give the files"
        )
    if others:
        options.note(f"{folder}: passed over {others:,} file(s) that are not Parquet")
    found.sort(
        key=lambda path: [
            (len(x), x) if x.isdecimal() else (0, x) for x in re.split(r"(\d+)", path)
        ]
    )
    written = [
        {
            unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
            for name, equals, value in (
                x.partition("=") for x in os.path.relpath(path, folder).split(os.sep)[:-1]
            )
            if equals
        }
        for path in found
    ]
    texts = {name for x in written for name, value in x.items() if not _is_integer(value or "0")}
    # With their types, which a folder of missing values could not tell.
    partitions = [
        {name: (value, "string" if name in texts else "int64") for name, value in own.items()}
        for own in written
    ]
    return [InputFile(path, PARQUET, (own,)) for path, own in zip(found, partitions, strict=True)]


def _is_integer(text: str) -> bool:
    """Not "01234", which would lose its zero."""
    return bool(re.fullmatch(r"0|-?[1-9][0-9]{0,17}", text))


def _raise(error: OSError) -> None:
    raise error
