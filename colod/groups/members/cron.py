"""Tells cron's own processes, and the sessions of its jobs, from the rest.

For each job, cron forks a process that stays root, waits for the job and mails its output. That one forks the
job, which starts a session, becomes the job's user and runs a shell.
"""

import os
from contextlib import suppress

from colod.host.kernel import process

PROGRAMS = frozenset({"cron", "crond", "anacron", "atd", "fcron"})
SERVICES = ("cron.service", "crond.service", "cronie.service")


def is_cron(found: process.Process) -> bool:
    """Anyone can take the name, so it counts only for root."""
    return found.comm in PROGRAMS and process.uids(found.pid)[0] == 0


def started_by_cron(pid: int) -> bool:
    """It goes by the session, which is the same wherever PAM has put the job."""
    with suppress(OSError):
        return is_cron(process.identify(process.identify(os.getsid(pid)).ppid))
    return False
