"""Drives Debian's cron. For guests only."""

import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support.units import show, systemctl
from tests.support.waiting import until

TABLE = Path("/etc/cron.d/colod-test")
UNIT = "/system.slice/cron.service"


class Cron:
    """Its jobs are found by a variable in their environment."""

    def __init__(self):
        subprocess.run(["useradd", "--system", "--home-dir", "/tmp", "etl"], check=True)

    def start(self, *entries, second=None):
        """Each entry is a name, a schedule, a user and a command. With `second`, the clock goes forward to it."""
        TABLE.write_text("".join(f"JOB={name}\n{when} {user} {line}\n" for name, when, user, line in entries))
        Path("/run/crond.reboot").unlink(missing_ok=True)  # or it would pass over @reboot
        if second is not None:
            time.clock_settime(time.CLOCK_REALTIME, time.time() + (second - time.time()) % 60)
        systemctl("restart", "cron")
        self.pid = int(show("cron", "MainPID"))

    def processes(self, name=None):
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if (job := process.environ().get("JOB")) and name in (None, job):
                    found.append(process)
        return found

    def job(self, name, *programs, timeout=30):
        """The PIDs of a job, once it runs these programs."""

        def running():
            with suppress(psutil.Error):
                found = self.processes(name)
                assert all(sum(p.name() == each for p in found) >= programs.count(each) for each in programs)
                # A shell that is not waiting is about to end or to become something else.
                assert all(p.name() != "sh" or p.status() == psutil.STATUS_SLEEPING for p in found)
                return [process.pid for process in found]
            return None

        return until(running, timeout, every=0.3)

    def own(self):
        """cron, and the processes that wait for its jobs."""
        return [self.pid, *(child.pid for child in psutil.Process(self.pid).children())]

    def end_jobs(self):
        for process in self.processes():
            with suppress(psutil.Error):
                process.kill()

    def close(self):
        TABLE.unlink(missing_ok=True)
        systemctl("stop", "cron")
        self.end_jobs()
        systemctl("reset-failed", "cron", check=False)
        subprocess.run(["userdel", "--force", "etl"], check=True)
