"""The units and frames that a VOParquet file declares, in a VOTable without data."""

from collections.abc import Sequence
from xml.etree import ElementTree

from kdstore.readers.declarations import declared_unit, default_frame, other_frame
from kdstore.readers.file_source import FileSource, reading
from kdstore.support.quiet import warnings_ignored


def take_votable(source: FileSource, names: Sequence[str], content: bytes) -> None:
    """Give a file's columns what the FIELDs of the document's first TABLE say of them."""
    try:  # not by astropy, which would fetch any data that the document links to
        document = ElementTree.fromstring(content)
    except ElementTree.ParseError:
        source.options.note(f"{source.path}: passed over its damaged VOTable description")
        return
    table = document.find(".//{*}TABLE")
    fields = [] if table is None else table.findall("{*}FIELD")
    by_name = {field.get("name"): field for field in fields}
    # They go by position, unless a tool has since dropped or reordered columns.
    is_in_step = len(fields) == len(names) and all(
        field.get("name") == name or name not in by_name
        for name, field in zip(names, fields, strict=True)
    )
    frames = {
        x.get("ID"): other_frame(x.get("system", ""), x.get("equinox"))
        for x in document.findall(".//{*}COOSYS")
    }
    sole = default_frame(frames, (x.get("ref", "") for x in document.findall(".//{*}FIELD")))
    with reading(source.path, "VOParquet"), warnings_ignored():
        for place, field in enumerate(fields if is_in_step else map(by_name.get, names)):
            if field is None:
                continue
            if (unit := declared_unit(field.get("unit"))) is not None:
                source.units.setdefault(place, unit)
            if frame := frames.get(field.get("ref", ""), sole):
                source.frames[place] = frame
