"""Tells a lost job's owner in the place where they would look first."""

import os

from colod.apply.context import Context
from colod.apply.journal import JobRecord
from colod.host.systemd import log
from colod.host.systemd.bus import booted
from colod.model.layout import Job, unit_path


def tell_units(context: Context, job: Job, message: str) -> None:
    """Writes to the journal of the job's own units, and of the one that it came from."""
    if not booted():
        return
    primary, record = context.cgroups.primary, context.journal.get(JobRecord, job.cgroup.path)
    paths = [*primary.walk(job.cgroup.path), *([record.origin.get(primary.key, "/")] if record else [])]
    for path in set(filter(None, map(unit_path, paths))):
        log.warn(os.path.basename(path).removeprefix("_"), message)
