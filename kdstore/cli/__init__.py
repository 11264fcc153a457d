"""The kdstore command."""

import importlib
import os
import signal
import sys
from collections.abc import Sequence

from kdstore import ConflictError, FormatError
from kdstore.cli.parser import parse
from kdstore.cli.terminal import say
from kdstore.support.cleanup import releases_on_failure

_ERRORS = ConflictError, FormatError, ImportError, MemoryError, OSError, TypeError, ValueError


def main(arguments: Sequence[str] | None = None) -> int:
    if sys.stderr is None:
        sys.stderr = open(os.devnull, "w")  # noqa: SIM115
    options = parse(sys.argv[1:] if arguments is None else arguments)
    try:
        if sys.stdout is None and getattr(options, "output", "-") == "-":
            raise ValueError("standard output is closed")
        # Only the command in use is imported, so that a single query starts quickly.
        command = importlib.import_module(f"kdstore.cli.{options.command}")
        releases_on_failure(command.run)(options)
        if sys.stdout is not None:
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on the way out, and would complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 128 + signal.SIGPIPE
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except _ERRORS as error:
        cause = str(error) or type(error).__name__
        if isinstance(error, OSError) and error.strerror:
            cause = f"{error.filename}: {error.strerror}" if error.filename else error.strerror
        say(f"error: {cause}")
        return 1
    return 0
