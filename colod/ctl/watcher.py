"""Tells the user of `colodctl run` why a job was evicted, since no colodctl is left to do that by then."""

import os
import select
import signal
from contextlib import suppress
from typing import NoReturn

from colod.text import printable

# The watcher holds the job's standard error open, so it must not wait long for a colod that hangs.
_ASK_SECONDS = 5


def start_watcher(socket: str) -> int | None:
    """Forks a process that stays outside the job and is no child of it.

    Returns a pipe on which it expects the job's name; closing that without one dismisses it.
    """
    if os.getpid() == 1:
        return None  # every orphan would be the command's child
    try:
        pidfd = os.pidfd_open(os.getpid())
        names, to_watcher = os.pipe()
        child = os.fork()
    except (OSError, AttributeError):  # Python may have been built without pidfds
        return None
    if child == 0:
        _detach(socket, pidfd, names)
    os.close(pidfd)
    os.close(names)
    with suppress(ChildProcessError):
        os.waitpid(child, 0)
    return to_watcher


def _detach(socket: str, pidfd: int, names: int) -> NoReturn:
    try:
        os.setsid()
        if os.fork() == 0:
            _watch(socket, pidfd, names)
    finally:
        os._exit(0)


def _watch(socket: str, pidfd: int, names: int) -> None:
    # The unit that started the job may end because the job has. Otherwise its stop must not wait for the watcher.
    signal.signal(signal.SIGTERM, lambda *_: select.select([pidfd], [], [], 0)[0] or os._exit(0))
    for fd in set(map(int, os.listdir("/proc/self/fd"))) - {2, pidfd, names}:
        with suppress(OSError):
            os.close(fd)
    socket = os.path.abspath(socket)
    os.chdir("/")
    if not (job := os.read(names, 4096).decode()):
        return
    from colod.ctl.evict import events_about  # only now, so that the job does not wait for it

    ending = select.poll()
    ending.register(pidfd, select.POLLIN)
    ending.poll()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(_ASK_SECONDS)
    if event := events_about(socket, job).get("evict.start"):
        os.write(2, printable(f"colodctl: this job was evicted: {event['data']['reason']}").encode() + b"\n")
