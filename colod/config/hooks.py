"""Checks that the kernel could start each hook that a config names."""

import os
import re
import stat
from collections.abc import Iterator

from colod.config.keys import InvalidError
from colod.config.schema import Config

_HEAD_BYTES = 256  # what the kernel reads to tell a program's format


def unusable_hooks(config: Config) -> Iterator[InvalidError]:
    hooks: dict[tuple[str, ...], tuple[str, ...] | None] = {("evict", "hook"): config.evict.hook}
    hooks |= {("groups", name, "evict_hook"): group.evict_hook for name, group in config.groups.items()}
    for key, command in hooks.items():
        if command and (flaw := _flaw(command[0])):
            yield InvalidError(key, f"{command[0]} {flaw[0]}", flaw[1])


def _flaw(path: str, is_interpreter: bool = False) -> tuple[str, str] | None:
    """The cause and the remedy. Hooks run as root, so what this user may not look at is no flaw."""
    try:
        mode = os.stat(path).st_mode
        if not stat.S_ISREG(mode):
            return "is not a file", "name a program"
        if not mode & 0o111:
            return "is not executable", "run `chmod +x` on it"
        if os.statvfs(path).f_flag & os.ST_NOEXEC:
            return "is on a file system that is mounted noexec", "move it to /usr/local/bin"
        with open(path, "rb") as program:
            head = program.read(_HEAD_BYTES)
    except PermissionError:
        return None
    except FileNotFoundError:
        return "does not exist", "install it, or correct the path"
    except OSError as error:
        return f"cannot be opened: {error.strerror}", "correct the path"
    return None if is_interpreter or head.startswith(b"\x7fELF") else _script_flaw(head)


def _script_flaw(head: bytes) -> tuple[str, str] | None:
    if not (line := re.match(rb"#![ \t]*([^ \t\n\0]+)([^\n]*)", head)):
        # binfmt_misc may know a binary format, but no shell stands in for a missing line.
        return None if b"\0" in head else ("does not start with a #! line", "add one, such as #!/bin/sh")
    if line[0].endswith(b"\r"):
        return "has Windows line endings", "convert it with dos2unix"
    interpreter = os.path.join("/", os.fsdecode(line[1]))
    if flaw := _flaw(interpreter, is_interpreter=True):
        return f"needs {interpreter}, which {flaw[0]}", "install that, or correct the #! line"
    return None
