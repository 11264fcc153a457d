"""Lists the files that rows came from without their folders, and finds a file's rows again.

A listed file has a *mark*, which tells it from others of its name: a hash of where it lay. A
relative path in a build gets none, so that the same build gives the same bytes in any folder.
"""

import hashlib
import os
from collections import Counter
from collections.abc import Sequence

from kdstore.format.sources import NO_MARK, SourceFile, Sources


def with_files(
    sources: Sources, files: Sequence[SourceFile], *, with_columns: bool, is_append: bool
) -> Sources:
    """Add files, whose names are the paths that they were given as."""
    files = [file for file in files if file.n_indexed or (file.rows and with_columns)]
    if not files:
        return sources
    paths = [file.name for file in files]
    marks = [_mark_of(x) if is_append or os.path.isabs(x) else NO_MARK for x in paths]
    names = _listed_names(sources, paths, marks)
    renamed = [file._replace(name=name) for file, name in zip(files, names, strict=True)]
    return sources.followed_by(renamed, marks, with_columns=with_columns)


def matching(sources: Sources, path: str) -> list[tuple[range, int]]:
    """Return the rows and marks of the files that are listed by this name, or lay at this path."""
    name, wanted = os.path.normpath(path), _mark_of(path)
    listed = zip(sources.listed(), sources.marks(), strict=True)
    return [(file.rows, mark) for file, mark in listed if file.name == name or mark == wanted]


def rows_from(sources: Sources, path: str) -> list[range]:
    """Find the rows that came from a file, given its listed name or its path.

    Raises ValueError if that could mean two files.
    """
    found = matching(sources, path)
    marks = {mark for _, mark in found}
    if not os.path.isabs(path) and len(found) > 1 and (len(marks) > 1 or NO_MARK in marks):
        spans = " and ".join(f"{rows.start}-{rows.stop - 1}" for rows, _ in found)
        raise ValueError(
            f"{path!r} could mean different files, which gave the rows {spans:.200}; "
            "give the absolute path of one that was added, or the rows"
        )
    return [rows for rows, _ in found]


def _listed_names(sources: Sources, paths: list[str], marks: list[int]) -> list[str]:
    """Keep a relative path, and of an absolute one its last part, numbered if that is taken."""
    if not any(map(os.path.isabs, paths)):
        return paths
    listed = [file.name for file in sources.listed()]
    by_mark = dict(zip(sources.marks(), listed, strict=True))
    taken, clashes, names = {*listed, *paths}, Counter[str](), []
    for path, mark in zip(paths, marks, strict=True):
        if os.path.isabs(path) and mark not in by_mark:
            name = last = os.path.basename(path)
            while name in taken:
                clashes[last] += 1
                name = f"{last}#{clashes[last] + 1}"
            taken.add(name)
            by_mark[mark] = name
        names.append(by_mark[mark] if os.path.isabs(path) else path)
    return names


def _mark_of(path: str) -> int:
    digest = hashlib.sha256(os.fsencode(os.path.realpath(path))).digest()
    return int.from_bytes(digest[:8], "little", signed=True)
