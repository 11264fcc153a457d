"""Which of a table's columns go with its points: those named, or "all" but any -NAME."""

from collections.abc import Sequence

from kdstore.ingest.names import matches
from kdstore.ingest.options import Target
from kdstore.ingest.source import Axis, Kept, TableSource

TRACES = ("source", "source_row")


class Request:
    """What is to be kept of one table. A column's own name comes before any other meaning."""

    def __init__(self, source: TableSource, target: Target) -> None:
        self._source, self._target = source, target
        words = source.options.keep or self._by_default()
        self.has_all = "all" in words and not self._is_own("all")
        rules = [x for x in words if self.has_all and (x == "all" or self._leaves_out(x))]
        self._names = [word for word in words if word not in rules]
        self._left_out = [rule[1:] for rule in rules if rule != "all"]
        self._ahead_of_all = len(set(words[: words.index("all")]) - set(rules)) if rules else 0

    def named_columns(self) -> set[int]:
        """Return the columns that are kept by name, and so are not coordinates by default."""
        return {place for name in self._names for place in matches(name, self._source.names or ())}

    def by_name(self) -> dict[str, Kept]:
        """Find each column that is named, or raise."""
        kept: dict[str, Kept] = {}
        for name, own in map(self._find, self._names):
            kept[name] = own if own.asked else kept.get(name, own)
        return kept

    def columns(self, axes: Sequence[Axis]) -> dict[str, Kept]:
        """Return all that is kept beside these coordinates. A frame of queries keeps everything."""
        named = self.by_name()
        if not (self.has_all or (self._target.use == "match" and not self._source.is_file)):
            return named
        others = self._all(axes)
        # A column that is also named keeps its own heading, and takes any type that was asked for.
        headings = {kept.column: name for name, kept in others.items()}
        own = [(headings.get(kept.column, name), kept) for name, kept in named.items()]
        return dict(own[: self._ahead_of_all]) | others | dict(own)

    def _all(self, axes: Sequence[Axis]) -> dict[str, Kept]:
        source, places = self._source, [axis.column for axis in axes]
        left_out = set(map(source.column, self._left_out))
        if self._target.is_storing:  # an index has its coordinates anyway, but a match's lines not
            left_out |= {*places, *source.taken_apart}
            left_out |= set(source.located if source.is_on_map(places) else ())  # heights too
        plain = {axis.column: number for number, axis in enumerate(axes) if not axis.converts}
        columns = source.all_columns().items()
        return {name: Kept(i, None, plain.get(i)) for name, i in columns if i not in left_out}

    def _by_default(self) -> Sequence[str]:
        """Return the columns of a tree that is built anew, or those that an index stores."""
        source, target = self._source, self._target
        if target.supplied is not None and (source.is_file or target.use == "build"):
            return ()
        if source.is_tree and target.use == "build":
            return (source.names or ())[len(source.own_axes) :]
        return [
            name
            for name, own in target.stored.items()
            if name not in (target.supplied or ())
            and (source.is_file or not own.traces or name in (source.names or ()))
        ]

    def _is_own(self, name: str) -> bool:
        names = self._source.names or ()
        is_alike = self._source.is_file and bool(matches(name, names))
        return name in self._target.stored or name in names or is_alike

    def _leaves_out(self, word: str) -> bool:
        return word.startswith("-") and not self._is_own(word)

    def _find(self, name: str) -> tuple[str, Kept]:
        source, stored, asked = self._source, self._target.stored, None
        if source.is_file and ":" in name and not self._is_own(name):
            name, _, asked = (x.strip() for x in name.rpartition(":"))
        traces = (
            stored[name].traces if name in stored else name in TRACES and not self._is_own(name)
        )
        advice = f"; to keep the others, put all before {name}" * self._leaves_out(name)
        return name, Kept(None if traces and source.is_file else source.column(name, advice), asked)
