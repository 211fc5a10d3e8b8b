"""Finds the processes of containers that the hook has missed."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

import psutil

from colod.host.kernel import process

_NODEMANAGER = "org.apache.hadoop.yarn.server.nodemanager.NodeManager"
_WRAPPER = "default_container_executor.sh"


def _commands(*names: str) -> Iterator[tuple[int, list[str]]]:
    """Only these programs' command lines are read, since reading one can hang."""
    for pid in psutil.pids():
        with suppress(OSError, psutil.Error):
            if process.identify(pid).comm in names:
                yield pid, psutil.Process(pid).cmdline()


def container_roots(containers: Collection[str]) -> Iterator[tuple[int, str]]:
    """Each container's first process: the child of its launcher, whose arguments no job can change."""
    for pid, arguments in _commands("bash", "container-execu"):
        if len(arguments) == 2 and os.path.basename(arguments[1]) == _WRAPPER:
            named = [os.path.basename(os.path.dirname(arguments[1]))]
        else:
            named = arguments if arguments and arguments[0].endswith("container-executor") else []
        if container := next((word for word in named if word in containers), None):
            yield from ((child, container) for child in process.children(pid))


def nodemanagers() -> list[int]:
    return [pid for pid, arguments in _commands("java") if _NODEMANAGER in arguments]


def java_properties() -> dict[str, str]:
    """The `-D` options on which this user's NodeManagers agree. Anyone else's process could be forged."""
    found: dict[str, set[str]] = {}
    for pid, arguments in _commands("java"):
        with suppress(OSError):
            if _NODEMANAGER in arguments and process.uids(pid)[0] == os.getuid():
                options = (
                    word[2:] for word in arguments[: arguments.index(_NODEMANAGER)] if word[:2] == "-D"
                )
                for name, value in dict(option.partition("=")[::2] for option in options).items():
                    found.setdefault(name, set()).add(value)
    return {name: values.pop() for name, values in found.items() if len(values) == 1}
