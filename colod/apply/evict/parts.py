"""Finds the parts of a job: work that it started through a login session."""

import os

from msgspec.structs import replace

from colod.apply.journal import JobRecord, Journal
from colod.host.cgroups.mounts import Cgroups
from colod.model.layout import Job, JobKind


def parts_of(cgroups: Cgroups, journal: Journal, job: Job) -> tuple[Job, ...]:
    """Also those that are too new to be in the layout."""
    found = (record.cgroup for record in journal.all(JobRecord) if record.part_of == job.cgroup.path)
    present = (replace(cgroup, inode=cgroups.primary.inode(cgroup.path)) for cgroup in found)
    return tuple(
        Job(os.path.basename(each.path), job.group, JobKind.RUN, each) for each in present if each.inode
    )
