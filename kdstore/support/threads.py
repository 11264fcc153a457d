"""Sharing a few long steps between threads."""

import threading
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TypeVar

Result = TypeVar("Result")


def run_on_threads(steps: Sequence[Callable[[], Result]], threads: int) -> list[Result]:
    """Return each step's result. The caller's thread runs any that another failed at.

    The standard pool would need an import that a fork could interrupt, and refuses work once the
    main thread has returned.
    """
    done: dict[int, Result] = {}
    waiting = list(range(len(steps)))

    def help_out() -> None:
        with suppress(Exception):  # also when none is left
            while True:
                number = waiting.pop()
                done[number] = steps[number]()

    started = []
    try:
        with suppress(RuntimeError):  # the system allows no more
            for _ in range(min(threads, len(steps)) - 1):
                (thread := threading.Thread(target=help_out)).start()
                started.append(thread)
        help_out()
    finally:
        waiting.clear()
        for thread in started:
            thread.join()
    return [done[number] if number in done else step() for number, step in enumerate(steps)]
