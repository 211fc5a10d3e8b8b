"""Says why a container is in its group or in none, and what each uses. No reply holds a label's value."""

import time
from collections.abc import Iterator, Mapping
from typing import Any

from colod.groups.containers.claims import remedy
from colod.host.cgroups.mounts import Cgroups
from colod.host.process_facts import resolve_users
from colod.model.containers import Container
from colod.model.layout import GroupLayout, HostState, Job, is_within
from colod.model.selection import fits, selector_users, spelled
from colod.model.settings import CPU_MAX, CPUSET, MEMORY_HIGH, MEMORY_MAX
from colod.record.explain.limits import Reader

_MOST_SHOWN = 100
_SHORTEST_SAMPLE, _LONGEST_SAMPLE = 0.1, 60.0


def reasons(
    host: HostState, container: Container, group: GroupLayout | None, job: Job | None
) -> Iterator[tuple[str | None, str]]:
    """Each with its key in the config. `group` and `job` are those that hold the container."""
    name = container.job_name
    found = fits(host.config, container, resolve_users(selector_users(host.config)))
    own = group.own if group else None
    inside, taken = own is not None and is_within(container.path, own.path), bool(job and job.container)
    if own and inside and taken:
        yield None, f"{name} was started in the group's cgroup, by --cgroup-parent"
    for fit in found:
        table = host.config.groups[fit.group]
        text = f"{name} matches {fit.key} = {spelled(table.containers[fit.number])}"
        if fit.refusal:
            text += f", but {fit.refusal}"
        elif container.flaw:
            text += f", but {container.flaw}"
        elif group is None:
            text += ", but is not taken; the group's notes say why"
        elif fit.group != group.name:
            text += f", but group {group.name} comes first"
        elif taken and not inside:
            text += ", and is managed where it runs"
            if own and (own.be or table.cpus):
                text += f"; {remedy(own, container)}"
        yield fit.key, text
    if not (found or taken):
        yield None, f"no `containers` rule matches {name}"


class Meter:
    """The loop measures only groups, so a container's CPU use is that since the last request. For one thread."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self._readings: dict[Job, tuple[float, float, float | None]] = {}  # when, CPU seconds, cores

    def usage(self, host: HostState, reader: Reader, used: Mapping[str, float]) -> list[dict[str, Any]]:
        jobs = [job for group in host.layout.groups.values() for job in group.jobs if job.container]
        before, self._readings = self._readings, {}
        entries = []
        for job in jobs[:_MOST_SHOWN]:
            path, cores = job.cgroup.path, self._cores(job, before.get(job))
            cores = used.get(path) if cores is None else cores
            # crun puts a container's own limits on a cgroup of this name.
            innermost = [f"{path}/container"]
            limit = reader.limit([CPU_MAX, CPUSET], innermost)
            entries.append(
                {
                    "name": job.name,
                    "group": job.group,
                    "cpu_used": cores and round(cores, 3),
                    "cpu_limit": limit and round(limit, 3),
                    "memory_used": self._cgroups.working_set(path),
                    "memory_limit": reader.limit([MEMORY_MAX, MEMORY_HIGH], innermost),
                }
            )
        return entries

    def _cores(self, job: Job, last: tuple[float, float, float | None] | None) -> float | None:
        now, seconds = time.monotonic(), self._cgroups.cpu_seconds(job.cgroup.path)
        if seconds is None:
            return None
        if last and now - last[0] < _SHORTEST_SAMPLE:
            self._readings[job] = last
        elif last and now - last[0] <= _LONGEST_SAMPLE:
            self._readings[job] = now, seconds, max(0.0, seconds - last[1]) / (now - last[0])
        else:
            self._readings[job] = now, seconds, None
        return self._readings[job][2]
