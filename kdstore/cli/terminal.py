"""The command's messages."""

import sys

from kdstore.support.terminal import printable


def say(message: str) -> None:
    clear = "\r\x1b[K" if shows_progress() else ""  # of any progress line
    print(f"{clear}kdstore: {printable(message)}", file=sys.stderr)


def shows_progress() -> bool:
    return sys.stderr.isatty()
