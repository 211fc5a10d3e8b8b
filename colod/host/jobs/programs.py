"""Names the program that a job runs, in a way that is the same for each of its runs."""

import re
import zlib
from contextlib import suppress

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel.cmdline import CmdlineReader
from colod.model.layout import Job, JobKind


def program_key(cgroups: Cgroups, cmdlines: CmdlineReader, job: Job) -> str:
    """Dates and ids differ from run to run, so long numbers are left out. Only a digest of a command is kept."""
    words = job.container.image if job.container else job.name if job.kind is JobKind.UNIT else ""
    if not words or job.name.startswith("run-"):  # systemd-run's name for any command
        with suppress(OSError, ValueError):
            words = " ".join(cmdlines.get(min(cgroups.primary.pids(job.cgroup.path))))
    digest = zlib.crc32(re.sub(r"\d[\d:/_.-]{3,}", "", words).encode(errors="replace"))
    return f"{job.group}/{digest:08x}" if words else ""
