"""Which of a table's columns go with its points: those named, or "all" but any -NAME."""

from collections.abc import Sequence

from kdstore.arguments.column_choice import Choice, stored_as
from kdstore.ingest.names import matches
from kdstore.ingest.options import Target
from kdstore.ingest.source import Axis, Kept, TableSource

TRACES = ("source", "source_row")


class Request:
    """What is to be kept of one table. A column's own name comes before any other meaning."""

    def __init__(self, source: TableSource, target: Target) -> None:
        self._source, self._target = source, target
        words = source.options.keep or self._by_default()
        if (key := target.key) and key not in (target.supplied or ()) and self._may_have(key):
            words = [*words, key]
        choice = Choice.of(words, self._is_own)
        if source.is_tree:
            choice = choice.with_fields((source.names or ())[len(source.own_axes) :])
        named, self.has_all, self._left_out, self._ahead_of_all = choice
        self._named: dict[str, Kept] = {}
        self._failure: ValueError | None = None
        for word in named:
            try:
                name, kept = self._find(word)
            except ValueError as error:  # if the coordinates are wrong too, that is said first
                self._failure = self._failure or error
                continue
            for heading, own in self._with_fields(name, kept).items():
                if own.asked or heading not in self._named:
                    self._named[heading] = own
        # The columns that are kept by name, and so are not coordinates by default.
        self.taken = {kept.column for kept in self._named.values() if kept.column is not None}

    def require_found(self) -> None:
        """Raise if a column that was named is missing or ambiguous."""
        if self._failure:
            raise self._failure

    def columns(self, axes: Sequence[Axis]) -> dict[str, Kept]:
        """Return all that is kept beside these coordinates. A frame of queries keeps everything."""
        self.require_found()
        if not (self.has_all or (self._target.use == "match" and not self._source.is_file)):
            return self._named
        others = self._all(axes)
        # A column that is also named keeps its own heading, and takes any type that was asked for.
        headings = {kept.column: name for name, kept in others.items()}
        own = [(headings.get(kept.column, name), kept) for name, kept in self._named.items()]
        return dict(own[: self._ahead_of_all]) | others | dict(own)

    def _all(self, axes: Sequence[Axis]) -> dict[str, Kept]:
        source, places = self._source, [axis.column for axis in axes]
        left_out, columns = set(map(source.column, self._left_out)), source.all_columns()
        if self._target.is_storing or source.is_file:  # a frame's structs pass through a match
            left_out |= {x for column in left_out for x in self._leaves(column)}
            leaves = [x for i in columns.values() if i not in left_out for x in self._leaves(i)]
            headings = {place: name for name, place in source.headings().items()}
            columns = {headings[place]: place for place in leaves}
        if self._target.is_storing:  # an index has its coordinates anyway, but a match's lines not
            left_out |= {*places, *source.taken_apart}
            left_out |= set(source.located if source.is_on_map(places) else ())  # heights too
        plain = {axis.column: number for number, axis in enumerate(axes) if not axis.converts}
        return {x: Kept(i, None, plain.get(i)) for x, i in columns.items() if i not in left_out}

    def _leaves(self, column: int) -> list[int]:
        """Return a struct's fields at any depth that are not structs, or else the column itself."""
        fields = self._source.fields_of(column)
        return [column] if fields is None else [x for i in fields for x in self._leaves(i)]

    def _with_fields(self, name: str, kept: Kept) -> dict[str, Kept]:
        """Put a struct's fields in its place, if it is to be stored."""
        if kept.column is None or kept.asked or self._target.use != "build":
            return {name: kept}
        if (leaves := self._leaves(kept.column)) == [kept.column]:
            return {name: kept}
        headings = {place: heading for heading, place in self._source.headings().items()}
        return {headings[place]: Kept(place) for place in leaves}

    def _by_default(self) -> Sequence[str]:
        """Return the columns of a tree that is built anew, or those that an index stores."""
        source, target = self._source, self._target
        if target.supplied is not None and (source.is_file or target.use == "build"):
            return ()
        if source.is_tree and target.use == "build":
            return (source.names or ())[len(source.own_axes) :]
        supplied = {x for name in target.supplied or () for x in stored_as(name, target.stored)}
        return [
            name
            for name, own in target.stored.items()
            if name not in supplied
            and (source.is_file or not own.traces or name in (source.names or ()))
        ]

    def _is_own(self, name: str) -> bool:
        names = self._source.names or ()
        is_alike = self._source.is_file and bool(matches(name, names))
        return name in self._target.stored or name in names or is_alike

    def _may_have(self, name: str) -> bool:
        """Return whether it is a column, or else a field of one if that is a struct."""
        return self._is_own(name) or self._is_own(name.partition(".")[0])

    def _leaves_out(self, word: str) -> bool:
        return word.startswith("-") and not self._is_own(word)

    def _find(self, name: str) -> tuple[str, Kept]:
        """Return the heading and the column that a word such as "size:int" asks for, or raise."""
        source, asked = self._source, None
        if source.is_file and ":" in name and not self._is_own(name):
            name, _, asked = (x.strip() for x in name.rpartition(":"))
        if source.is_file and self._is_trace(name):
            return name, Kept(None, asked)
        advice = f"; to keep the others, put all before {name}" * self._leaves_out(name)
        if name in self._target.stored:
            source.allow_null_struct(name)
            advice = "; the index stores that column, so give it too, with no values if need be"
        return name, Kept(source.column(name, advice), asked)

    def _is_trace(self, name: str) -> bool:
        """Whether it stands for the file, or the row of it, that each row came from."""
        if name in self._target.stored:
            return bool(self._target.stored[name].traces)
        return name in TRACES and not self._is_own(name)
