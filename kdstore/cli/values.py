"""Converters from what was typed to the values of the command's options."""

import argparse
import math
import re

from kdstore.arguments.units import Measured, written_distance
from kdstore.support.unit_names import known_unit


def names(text: str) -> list[str]:
    names = [name.strip() for name in text.split(",")]
    if not all(names):
        raise argparse.ArgumentTypeError(f"{text!r} has an empty name")
    return names


def numbers(text: str) -> list[float]:
    try:
        return [
            float(part)
            for part in re.split(r"\s*,\s*|\s+", text.strip().replace("\N{MINUS SIGN}", "-"))
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers separated by commas") from None


def point(text: str) -> str:
    """Check that text may be a point. Only the index can tell what it means."""
    if not re.search(r"\d|inf", text, re.IGNORECASE):
        raise argparse.ArgumentTypeError(f"{text!r} is not numbers separated by commas")
    return text


def rows(text: str) -> list[range]:
    """Read row numbers and inclusive ranges, such as 17,100-199."""
    spans = []
    for part in re.split(r"\s*,\s*|\s+", re.sub(r"\s*[-\N{EN DASH}]\s*", "-", text.strip())):
        # 1,000 could be one number or two, so no number starts with a zero.
        match = re.fullmatch(r"(0|[1-9][0-9]{0,17})(?:-(0|[1-9][0-9]{0,17}))?", part)
        if not match or int(match[2] or match[1]) < int(match[1]):
            raise argparse.ArgumentTypeError(
                f"{part!r} is not a row such as 17, or a rising range such as 100-199"
            )
        spans.append(range(int(match[1]), int(match[2] or match[1]) + 1))
    return spans


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 up")
    return int(text)


def power(text: str) -> float:
    first, *others = numbers(text)
    if others or not 0 <= first < math.inf:
        raise argparse.ArgumentTypeError(f"{text!r} is not one finite number from 0 up")
    return first


def aggregates(how: str, text: str) -> list[tuple[str, str]]:
    return [(how, name) for name in names(text)]


def distance_or_column(text: str) -> Measured | str:
    """Read a distance if the text is one, and otherwise the name of a column of the queries."""
    try:
        return distance(text)
    except argparse.ArgumentTypeError as error:
        if re.match(r"\s*([-+.\d\N{MINUS SIGN}]|$)", text):  # more likely a slip than a name
            advice = f"; for a column, write query.{text}" * bool(re.search("[a-zA-Z]", text))
            raise argparse.ArgumentTypeError(f"{error}{advice}") from None
    return text.strip().removeprefix("query.")


def distance(text: str) -> Measured:
    """Read a number that may have a unit, such as 5km."""
    if (written := written_distance(text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not one number from 0 up")
    if written.unit and not known_unit(written.unit):
        raise argparse.ArgumentTypeError(
            f"{written.unit!r} is not a unit such as m, km, ft, mi, pc, deg, arcmin, arcsec or mas"
        )
    return written
