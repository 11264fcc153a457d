"""Releases locks, descriptors and temporary files, wherever an interrupt lands.

`with` is not enough. Ctrl-C can fall between acquiring something and entering the block, or within
the release itself, and a kept exception then keeps every frame alive. So each such thing also
registers its release before it acquires anything, and the outermost call runs those if it fails.
"""

import _thread
import functools
import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")


class _Scope(_thread._local):
    releases: list[Callable[[], object]] | None = None


_scope = _Scope()


def on_failure(release: Callable[[], object]) -> None:
    """Have the call under way run this if it fails. Running it twice must be harmless."""
    if _scope.releases is not None:
        _scope.releases.append(release)


def releases_on_failure(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """Make a function run all that was given to `on_failure` during it, before it raises."""

    @functools.wraps(call)
    def guarded(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        outer, releases = _scope.releases, list[Callable[[], object]]()
        try:
            _scope.releases = releases
            return call(*arguments, **options)
        except BaseException:
            try:
                _run(releases)
            finally:
                _run(releases)  # what is left, if an interrupt cut that short
            raise
        finally:
            _scope.releases = outer

    return guarded


def _run(releases: list[Callable[[], object]]) -> None:
    while releases:
        last = len(releases) - 1
        with suppress(OSError):
            releases[last]()
        del releases[last]


def open_file(file: str | int, mode: str, **options: Any) -> Any:
    """Open a file as `open` does, and have it closed if the call under way fails."""
    opened: list[Any] = []
    on_failure(lambda: [own.close() for own in opened])
    opened.extend(map(functools.partial(open, mode=mode, **options), [file]))
    return opened[0]


def open_into(descriptors: list[int], path: str, flags: int, mode: int = 0o666) -> None:
    """Open a file, and add its descriptor to the list in one step that no interrupt can split."""
    descriptors.extend(map(os.open, [path], [flags], [mode]))


def with_descriptor(
    path: str, flags: int, use: Callable[[int], Result], mode: int = 0o666
) -> Result:
    """Return what `use` makes of a file's descriptor, which is then closed."""
    descriptors: list[int] = []
    try:
        open_into(descriptors, path, flags, mode)
        return use(descriptors[0])
    finally:
        if descriptors:
            os.close(descriptors[0])
