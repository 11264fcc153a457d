"""Words that choose columns: their names, a struct's name, or "all" but any -NAME."""

from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple


class Choice(NamedTuple):
    """The words by what they mean. A column's own name comes before any other meaning."""

    named: list[str]
    has_all: bool
    left_out: list[str]
    ahead_of_all: int  # how many of those named

    @classmethod
    def of(cls, words: Sequence[str], is_own: Callable[[str], bool]) -> "Choice":
        if "all" not in words or is_own("all"):
            return cls(list(words), False, [], 0)
        rules = [x for x in words if x == "all" or (x.startswith("-") and not is_own(x))]
        return cls(
            [x for x in words if x not in rules],
            True,
            [rule[1:] for rule in rules if rule != "all"],
            len(set(words[: words.index("all")]) - set(rules)),
        )

    def with_fields(self, stored: Collection[str]) -> "Choice":
        """Put a stored struct's fields in the place of its name."""

        def fields(names: list[str]) -> list[str]:
            return [x for name in names for x in stored_as(name, stored)]

        ahead = len(set(fields(self.named[: self.ahead_of_all])))
        return Choice(fields(self.named), self.has_all, fields(self.left_out), ahead)


def stored_as(name: str, stored: Collection[str]) -> list[str]:
    """Return the dotted names of a stored struct's fields, or else just the name."""
    return [name] if name in stored else [x for x in stored if x.startswith(f"{name}.")] or [name]


def among_stored(
    words: Sequence[str], stored: Collection[str], find: Callable[[str], str]
) -> tuple[str, ...]:
    """Return the stored columns that some words choose. `find` gives one's name, or raises."""
    choice = Choice.of(words, stored.__contains__).with_fields(stored)
    named, left_out = list(map(find, choice.named)), set(map(find, choice.left_out))
    others = [x for x in stored if choice.has_all and x not in left_out]
    return tuple(dict.fromkeys([*named[: choice.ahead_of_all], *others, *named]))
