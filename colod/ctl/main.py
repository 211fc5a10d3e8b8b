"""The `colodctl` command line."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from colod import __version__
from colod.ctl import run
from colod.errors import ColodError
from colod.paths import DEFAULT_SOCKET
from colod.text import printable

Options = argparse.Namespace


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, in which the arguments stay text."""
        self.exit(2, f"colodctl: {printable(message)} (hint: see `{self.prog} --help`)\n")


def _parser(only_run: bool = False) -> argparse.ArgumentParser:
    """Each job pays for the start of `run`, so that goes without the other commands."""
    parser = _Parser(prog="colodctl", description="Shows and steers colod.")
    parser.add_argument("--socket", default=DEFAULT_SOCKET, metavar="PATH", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.add_argument("--version", action="version", version=f"colodctl {__version__}")
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def command(
        name: str, text: str, act: Callable[[Options], Any], view: Callable[[Any], list[str]] | None = None
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.add_argument("--socket", default=argparse.SUPPRESS, metavar="PATH", help="colod's socket")
        if view:
            sub.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        sub.set_defaults(act=act, view=view)
        return sub

    run.add_command(command)
    if not only_run:
        from colod.ctl.commands import add_commands

        add_commands(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot spell
    words = list(sys.argv[1:] if argv is None else argv)
    first = 2 if words[:1] == ["--socket"] else 0
    options = _parser(only_run=words[first : first + 1] == ["run"]).parse_args(words)
    try:
        reply = options.act(options)
        if options.view:
            from colod.ctl.views import render

            print(json.dumps(reply, indent=2) if options.json else render(options.view(reply)), flush=True)
    except ColodError as error:
        for each in error.each():
            print(f"colodctl: {printable(str(each))}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
    except KeyboardInterrupt:
        return 130
    return 0
