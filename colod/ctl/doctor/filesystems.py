"""Advises on the mount options that let batch work stall a service, and on what quotas need."""

import os
from collections.abc import Iterator

from colod.config import Config
from colod.ctl.doctor.findings import Finding, Verdict
from colod.ctl.doctor.host import Host
from colod.host.kernel import mounts
from colod.host.space.filesystems import points
from colod.model.status import NO_LXCFS

# What each option does to a service, and what to do instead.
_OPTIONS = {
    "data=journal": (
        "all data goes through the journal, so a job's writes delay every fsync and escape its disk ceiling",
        "mount it with data=ordered",
    ),
    "nodelalloc": (
        "a commit of the journal waits for the data that any job has written",
        "remove nodelalloc",
    ),
    "dioread_lock": (
        "a commit of the journal waits for the data that is being written back, even a throttled job's",
        "mount it with dioread_nolock",
    ),
    "discard": (
        "a job that deletes large files makes the drive trim them at once, which no ceiling limits",
        "remove discard, and enable fstrim.timer",
    ),
    "sync": ("every write of a job waits for the drive and commits the journal", "remove sync"),
    "strictatime": (
        "a job that only reads still writes to the journal for each file",
        "mount it with relatime",
    ),
}
_QUOTAS = {"prjquota", "pquota"}


def mount_options(host: Host, config: Config) -> Iterator[Finding]:
    table = mounts.parse(host.read("/proc/self/mountinfo"))
    watched, advised = [mounts.holding(table, point) for point in points(table).values()], False
    for mount in filter(None, watched):
        options = {*mount.options, *(() if {"relatime", "noatime"} & {*mount.flags} else ["strictatime"])}
        for option in sorted(options & _OPTIONS.keys()):
            effect, remedy = _OPTIONS[option]
            advised = True
            yield Finding(
                "space", "mount", Verdict.NOTE, f"{mount.point} is mounted with {option}: {effect}", remedy
            )
    if not advised:
        yield Finding(
            "space", "mount", Verdict.OK, "no filesystem has a mount option that is known to hurt services"
        )
    for folder in (quota.folder for group in config.groups.values() for quota in group.disk_quotas):
        found = mounts.holding(table, os.path.realpath(folder))
        if found and _QUOTAS & {*found.options}:
            yield Finding("space", "quota", Verdict.OK, f"project quotas on {found.point}, for {folder}")
        else:
            text = f"{folder} is on a filesystem without project quotas, so it has no limit"
            yield Finding("space", "quota", Verdict.GAP, text, "use XFS or ext4, and mount it with prjquota")


def lxcfs(host: Host, config: Config) -> Iterator[Finding]:
    if any(group.own_proc for group in config.groups.values()):
        if " - fuse.lxcfs " in host.read("/proc/self/mountinfo"):
            yield Finding("own_proc", "lxcfs", Verdict.OK, "lxcfs")
        else:
            yield Finding("own_proc", "lxcfs", Verdict.GAP, *NO_LXCFS)
