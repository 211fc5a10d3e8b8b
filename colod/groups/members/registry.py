"""Makes jobs of the processes that a group's manager registers."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from fnmatch import fnmatchcase

from colod.config.manager import Manager
from colod.errors import DeniedError, UsageError
from colod.groups.members.jobs import Jobs
from colod.groups.members.rules import in_container
from colod.host.kernel import process
from colod.host.kernel.process import Process
from colod.model.layout import GroupLayout, HostState, Job, JobKind, is_within

# No dash, which parts the label from the rest of a job's name.
LABEL = r"[A-Za-z0-9_.]{1,128}"
_LABELLED = re.compile(rf"(?:^|-)run-({LABEL})-\d+-\d+(?:\.scope)?$")
_GATHER_ROUNDS = 10


def label_of(job: Job) -> str | None:
    """What the manager called the job. It is part of the cgroup's name, so it outlasts colod."""
    if job.kind is JobKind.CGROUP:
        return job.name
    found = _LABELLED.search(job.name)
    return found[1] if found else None


def managed_group(host: HostState, name: str) -> GroupLayout:
    if name not in host.layout.groups:
        raise UsageError(f"there is no group {name!r}", "`colodctl groups` lists them")
    if host.config.groups[name].manager.user is None:
        raise UsageError(
            f"group {name} has no manager", f'add manager = {{ user = "NAME" }} to groups.{name}'
        )
    return host.layout.groups[name]


def require_manager(host: HostState, name: str, uid: int, uids: Mapping[str, int]) -> GroupLayout:
    group, user = managed_group(host, name), host.config.groups[name].manager.user
    if uid not in (0, uids.get(user or "")):
        raise DeniedError(f"user {uid} is not the manager of group {name}", f"run this as {user}")
    return group


def in_unit(path: str, unit: str) -> bool:
    """Only slices may lie above it: a user can give a unit of their own any name."""
    name = next((part for part in path.split("/")[1:] if not part.endswith(".slice")), "")
    return fnmatchcase(name.removeprefix("_"), unit)


class Registry:
    """For the reconciler's thread. Its methods raise OSError if the process has ended."""

    def __init__(self, jobs: Jobs, host: HostState, uids: Mapping[str, int]) -> None:
        self._jobs = jobs
        self._host = host
        self._uids = uids

    def register(self, name: str, found: Process, label: str, uid: int, controllers: frozenset[str]) -> Job:
        """Registering a process again gives its job."""
        group, manager = managed_group(self._host, name), self._host.config.groups[name].manager
        place = self._jobs.place(found.pid)
        # Whoever the unit runs a process as may register that one, since only its own can do so in time.
        if not (manager.unit and process.uids(found.pid) == (uid, uid)):
            require_manager(self._host, name, uid, self._uids)
        if job := next((job for job in group.jobs if is_within(place, job.cgroup.path)), None):
            return job
        self._admit(manager, found, place)
        places = self._jobs.origin_of(found.pid).values()
        if own := next((path for path in places if label and os.path.basename(path) == label), None):
            raise DeniedError(
                f"process {found.pid} already has the cgroup {own}, whose limits a move would lift",
                f'add cgroups = ["{os.path.dirname(own)}/*"] to groups.{name}',
            )
        job = self._jobs.start(group, JobKind.RUN, found, controllers, tag=label, label=label)
        self._gather(manager, job, place)
        return job

    def _admit(self, manager: Manager, found: Process, place: str) -> None:
        pid = found.pid
        if found.kernel_thread or found.ended or found.ppid == 0:
            raise DeniedError(f"process {pid} cannot be a job")
        if in_container(place) or not process.in_our_pid_namespace(pid):
            raise DeniedError("a process in a container may not leave it")
        if any(is_within(place, top.path) for top in self._host.layout.be_tops()):
            raise DeniedError(f"process {pid} is in another BE job", "keep the manager's unit out of BE")
        if manager.unit is None:
            if not self._is_users(manager, pid):
                raise DeniedError(f"process {pid} does not run as {manager.user}")
        elif not in_unit(place, manager.unit):
            raise DeniedError(f"process {pid} is not in {manager.unit}", "check the manager's unit")
        elif not in_unit(self._jobs.place(found.ppid), manager.unit):
            raise DeniedError(f"process {pid} was not started by a process of {manager.unit}")

    def _is_users(self, manager: Manager, pid: int) -> bool:
        return set(process.uids(pid)) == {self._uids.get(manager.user or "")}

    def _gather(self, manager: Manager, job: Job, place: str) -> None:
        """Brings along the descendants that the process had before it moved."""
        for _ in range(_GATHER_ROUNDS):
            parents, moved = self._jobs.pids(job), False
            for parent in parents:
                for pid in process.children(parent):
                    with suppress(OSError):
                        child = process.identify(pid)
                        ours = child.ppid == parent and not child.ended and self._jobs.place(pid) == place
                        if ours and (manager.unit or self._is_users(manager, pid)):
                            self._jobs.add(job.cgroup.path, child)
                            parents.append(pid)
                            moved = True
            if not moved:
                return
