"""`colodctl run`: joins a group, then becomes the command."""

import os
import signal
import sys
from contextlib import suppress
from typing import NoReturn

from colod.ctl.client import call
from colod.ctl.watcher import start_watcher
from colod.text import printable


def run(socket: str, group: str, command: list[str], quiet: bool, name: str | None = None) -> NoReturn:
    """The command replaces this process, so its stdio, signals and exit status need no passing on."""
    watcher = None if quiet else start_watcher(socket)
    program = printable(os.path.basename(command[0]))[:255]
    job = call(socket, "POST", "/v1/jobs", {"group": group, "name": name, "program": program})
    # A whole service that is the job has the reason for an eviction in its own journal.
    if watcher is not None and job["evictable"] and not job["job"].endswith(".service"):
        with suppress(OSError):
            os.write(watcher, job["job"].encode())
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, _environment())
    except (OSError, ValueError) as error:
        print(
            printable(f"colodctl: cannot run {command[0]!r}: {getattr(error, 'strerror', error)}"),
            file=sys.stderr,
        )
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _environment() -> dict[bytes, bytes]:
    """As this process received it: Python adds LC_CTYPE to its own in the C locale."""
    try:
        with open("/proc/self/environ", "rb") as stream:
            entries = [entry.partition(b"=") for entry in stream.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in entries if name}
