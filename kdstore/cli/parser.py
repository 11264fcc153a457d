"""Parses the command line, and gives its help."""

import argparse
import re
from collections.abc import Sequence
from typing import Any, NoReturn

import kdstore
from kdstore.cli.details import DETAILS
from kdstore.cli.options import COMMANDS, READING
from kdstore.cli.terminal import say
from kdstore.support.paths import without_secrets


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        message = re.sub(r"\w\w+:/\S*[^\s']", lambda url: without_secrets(url[0]), message)
        say(f"error: {message} (see {self.prog} --help)")
        self.exit(2)


def parse(arguments: Sequence[str]) -> argparse.Namespace:
    """Parse the command line. A mistake or a request for help ends the process."""
    # argparse would take "-33.87,151.21", or the "-id" of "--keep all --keep -id", for an option.
    joined: list[str] = []
    for argument in arguments:
        if joined and _is_value_of(joined[-1], argument):
            joined[-1] += f"={argument}"
        else:
            joined.append(argument)
    parser, commands = _parsers()
    if not joined:
        parser.print_help()
        parser.exit()
    if joined[0] in commands:  # lets files come after options as well as before
        return commands[joined[0]].parse_intermixed_args(joined[1:])
    return parser.parse_args(joined)


def _is_value_of(option: str, argument: str) -> bool:
    if option in ("--keep", "--carry") and argument in ("-o", "-h"):
        return False
    return option in ("--point", "--box", "--keep", "--carry") and not argument.startswith("--")


def _parsers() -> tuple[_Parser, dict[str, _Parser]]:
    parser = _Parser(
        "kdstore", description="An exact k-d tree that lives in one file.", **_ending("", *COMMANDS)
    )
    parser.add_argument("--version", action="version", version=f"kdstore {kdstore.__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True)
    for name, (summary, options, _) in COMMANDS.items():
        command = subparsers.add_parser(
            name, help=summary, description=summary, **_ending(DETAILS.get(name, ""), name)
        )
        command.set_defaults(command=name)
        reading = command.add_argument_group("reading files")
        for option in options:
            group = reading if option in READING else command
            group.add_argument(*option.names, **option.settings)
    return parser, subparsers.choices


def _ending(details: str, *names: str) -> dict[str, Any]:
    """Return the settings of a parser whose help ends with details and some commands' examples."""
    lines = "".join(f"\n  kdstore {name} {x}" for name in names for x in COMMANDS[name].examples)
    return {
        "epilog": f"{details}\nexamples:{lines}".lstrip(),
        "formatter_class": argparse.RawDescriptionHelpFormatter,
    }
