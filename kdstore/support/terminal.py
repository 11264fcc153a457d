"""Escapes text for display, so that nothing from a file can act as a terminal command."""

import re

# Control characters, and those that reorder the text around them.
_ACTIVE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def spelled_out(match: re.Match[str]) -> str:
    return match[0].encode("unicode_escape").decode()


def printable(text: str) -> str:
    return _ACTIVE.sub(spelled_out, text)
