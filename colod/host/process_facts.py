"""The facts about one live process that rules ask for, each read at most once."""

import os
import pwd
from collections.abc import Iterable
from functools import cached_property

from colod.host.kernel import process
from colod.host.kernel.cmdline import CmdlineReader

_COMM_BYTES = 15


def resolve_users(users: Iterable[str]) -> dict[str, int]:
    """The number of each user that exists. The lookup can block on a directory service."""
    found = {}
    for user in set(users):
        try:
            found[user] = int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
        except KeyError:
            continue
    return found


class LiveFacts:
    def __init__(self, identity: process.Process, cmdlines: CmdlineReader) -> None:
        self._identity = identity
        self._cmdlines = cmdlines

    @cached_property
    def uid(self) -> int:
        return process.uids(self._identity.pid)[0]

    @cached_property
    def exe(self) -> str:
        return process.exe(self._identity.pid)

    @cached_property
    def name(self) -> str:
        """The kernel cuts a name at 15 bytes; the rest is in the program's, link's or script's file name."""
        comm = os.fsencode(self._identity.comm)
        if len(comm) == _COMM_BYTES:
            # The name that it was started by comes first: several links may lead to one program.
            for path in (*self._arguments[:3], self.exe):
                if os.fsencode(name := os.path.basename(path)).startswith(comm):
                    return name
        return self._identity.comm

    @property
    def cmdline(self) -> str:
        return " ".join(self._arguments)

    @cached_property
    def _arguments(self) -> list[str]:
        return self._cmdlines.get(self._identity.pid)
