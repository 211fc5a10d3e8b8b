"""Ends trials, holds and promotions the moment that the daemon dies, since those must not last."""

import os
import shlex
import subprocess
from collections.abc import Iterable

from colod.host.kernel.syscalls import syscall

_CLOSE_ON_EXEC = 1
# The pipe ends with the daemon, however that comes about. The script is then read from memory.
_WAIT = 'trap "" HUP INT TERM; read -r _; . "/proc/self/fd/$0"'


class Guard:
    """A shell that sleeps, from its first use on. For one thread."""

    def __init__(self) -> None:
        self._script = syscall("memfd_create", b"colod guard", _CLOSE_ON_EXEC)
        self._text = b""
        self._shell: subprocess.Popen[bytes] | None = None

    def arm(self, writes: Iterable[tuple[str, str]]) -> None:
        """Replaces the files that it would write, and their texts."""
        text = os.fsencode(
            "".join(f"echo {shlex.quote(text)} >{shlex.quote(file)}\n" for file, text in writes)
        )
        if text != self._text:
            os.pwrite(self._script, text.ljust(len(self._text)), 0)  # one call, so that a kill cannot tear it
            self._text = text
        if text and (self._shell is None or self._shell.poll() is not None):
            self._shell = subprocess.Popen(
                ["/bin/sh", "-c", _WAIT, str(self._script)],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                pass_fds=[self._script],
                start_new_session=True,
                env={},
            )

    def close(self) -> None:
        if self._shell:
            self._shell.communicate()
