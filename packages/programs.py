"""The console scripts, and the parsers that they really use."""

import argparse
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from unittest import mock

import tomli

from packages import BuildError

CHECKOUT = Path(__file__).resolve().parents[1]
PROJECT = tomli.loads((CHECKOUT / "pyproject.toml").read_text())["project"]
PROGRAMS: dict[str, str] = PROJECT["scripts"]


class _Parsing(BaseException):
    """Stops a program as it starts to read its arguments, past any handler of its own."""


def parser_of(program: str) -> argparse.ArgumentParser:
    module, function = PROGRAMS[program].split(":")

    def stop(parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        raise _Parsing(parser)

    try:
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", stop):
            getattr(import_module(module), function)()
    except _Parsing as stopped:
        parser: argparse.ArgumentParser = stopped.args[0]
        return parser
    raise BuildError(f"{program} does not read its arguments with argparse")


def commands(
    parser: argparse.ArgumentParser, words: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], argparse.ArgumentParser]]:
    """The parser and each one below it, with the words that lead there."""
    yield words, parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for word, below in action.choices.items():
                yield from commands(below, (*words, word))
