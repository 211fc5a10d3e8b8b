"""Keeps a login session alive for as long as a job that left it.

Once a user's last session is empty, logind removes their runtime folder, and with `RemoveIPC=` their shared memory
and semaphores. Without colod, the job's own processes would have prevented that.
"""

import os
import re
import subprocess
from contextlib import suppress

from colod.errors import ColodError
from colod.groups.drivers.base import Driver
from colod.host.kernel import files
from colod.model.layout import Cgroup

SESSION = re.compile(r"session-(\w+)\.scope$")
_WAIT = 'while sleep 5; do [ -d "$1" ] || exit 0; done'


class Placeholders:
    """Each is a shell that ends by itself, with or without colod, once the job's cgroup is gone."""

    def __init__(self, driver: Driver) -> None:
        self._driver = driver
        self._running: list[subprocess.Popen[bytes]] = []

    def leave(self, source: str, job: Cgroup) -> None:
        if not (job.unit and SESSION.search(source)):
            return
        command = [
            "/bin/sh",
            "-c",
            _WAIT,
            "colod-placeholder",
            self._driver.cgroups.primary.directory(job.path),
        ]
        null = subprocess.DEVNULL
        with suppress(OSError, ColodError):  # the session has ended
            shell = subprocess.Popen(
                command, stdin=null, stdout=null, stderr=null, cwd="/", start_new_session=True
            )
            self._running.append(shell)
            files.write(f"/proc/{shell.pid}/oom_score_adj", "0")
            self._driver.attach(source, shell.pid)

    def includes(self, pid: int) -> bool:
        return os.getsid(pid) in (shell.pid for shell in self._running)

    def reap(self) -> None:
        self._running = [shell for shell in self._running if shell.poll() is None]
