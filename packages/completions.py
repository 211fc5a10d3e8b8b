"""Shell completions, made from each program's parser."""

import argparse
from typing import Any

import shtab

from packages.programs import commands, parser_of

PLACES = {
    "bash": "usr/share/bash-completion/completions/{}",
    "zsh": "usr/share/zsh/{zsh}/_{}",
    "fish": "usr/share/fish/vendor_completions.d/{}.fish",
}
_LIST_GROUPS = "colodctl groups --names 2>/dev/null"
# In braces, zsh runs it at each completion instead of when it loads the script.
_GROUPS = shtab.cmd(_LIST_GROUPS) | {"zsh": f"{{compadd -- \\$({_LIST_GROUPS})}}"}
_COMMAND = {
    "bash": "_colod_commands",
    "zsh": "_normal",
    "fish": "(__fish_complete_command)",
    "preamble": {"bash": '_colod_commands() { compgen -c -- "$1"; }'},
}


def _values(action: argparse.Action) -> Any:
    if action.dest in ("group", "target"):
        return _GROUPS
    if action.nargs == argparse.REMAINDER:
        return _COMMAND
    return {"FILE": shtab.FILE, "PATH": shtab.FILE, "DIR": shtab.DIRECTORY}.get(str(action.metavar))


def script(program: str, shell: str) -> str:
    parser = parser_of(program)
    for _, command in commands(parser):
        for action in command._actions:
            if values := _values(action):
                vars(action)["complete"] = values
    return f"{shtab.complete(parser, shell)}\n"
