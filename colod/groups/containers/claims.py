"""Adds containers to a layout, each as one job, and says where a group gets less than it asks for. No I/O."""

import os
import shlex
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from colod.config import Config, Qos
from colod.model.containers import Container
from colod.model.layout import Cgroup, GroupLayout, Job, JobKind, Layout, is_within, lineage
from colod.model.selection import Fit, spelled

_MOST_NAMED = 3


class Running(NamedTuple):
    container: Container
    inode: int  # of its cgroup; 0 if it has a flaw
    fits: Sequence[Fit]

    @property
    def claimant(self) -> str | None:
        return next((fit.group for fit in self.fits if not fit.refusal), None)


def claim(config: Config, layout: Layout, running: Sequence[Running], vital: Sequence[str]) -> Layout:
    """No cgroup around a `vital` path can be BE."""
    claims = _Claims(config, layout, vital)
    # Root's word comes first, and an outer container before one that runs inside it.
    ordered = sorted(running, key=lambda each: (each.container.uid != 0, each.container.path))
    for each in ordered:
        claims.displace_units(each)
    for each in ordered:
        claims.place(each)
    return replace(layout, groups={name: claims.amended(group) for name, group in layout.groups.items()})


class _Claims:
    def __init__(self, config: Config, layout: Layout, vital: Sequence[str]) -> None:
        self._groups = config.groups
        self._vital = {level for path in vital for level in lineage(path)}
        self._homes = {group.own.path: name for name, group in layout.groups.items() if group.own}
        self._tops = {top.path for top in (layout.be, layout.ls) if top}
        self._units = {unit.path: name for name, group in layout.groups.items() for unit in group.in_place}
        self._displaced: dict[str, str] = {}  # the job that did it, by the unit's path
        self._taken: set[str] = set()
        self._used: set[tuple[str, int]] = set()  # the rules that fit something
        self._jobs: dict[str, list[Job]] = defaultdict(list)
        self._left: dict[str, dict[str, list[str]]] = defaultdict(
            lambda: defaultdict(list)
        )  # by group and cause

    def displace_units(self, running: Running) -> None:
        """A unit gives way to a container in it that a more protected group claims, as it does to another unit."""
        container, name = running.container, running.claimant
        for level in lineage(container.path) if name and container.uid == 0 else ():
            if name and (holder := self._units.get(level)):
                same = holder == name and level == container.path
                if same or self._groups[name].rank < self._groups[holder].rank:
                    self._displaced[level] = container.job_name

    def place(self, running: Running) -> None:
        container, name = running.container, running.claimant
        self._used |= {(fit.group, fit.number) for fit in running.fits}
        for group, cause in {fit.group: fit.refusal for fit in running.fits if fit.refusal}.items():
            self._left[group][cause].append(container.job_name)
        levels = lineage(container.path)
        if not self._taken.isdisjoint(levels):
            return  # two sockets lead to one engine, or an engine runs in a container
        home = next((self._homes[level] for level in levels if level in self._homes), None)
        if home and container.uid == 0 and not any(level.endswith(".service") for level in levels):
            self._take(home, running)
        if name is None or name == home:
            return
        if obstacle := self._obstacle(name, container, home):
            self._left[name][obstacle].append(container.job_name)
        else:
            self._take(name, running)

    def _obstacle(self, name: str, container: Container, home: str | None) -> str | None:
        if container.flaw:
            return container.flaw
        if home:
            return f"it was started in the cgroup of group {home}, and belongs to that"
        levels = lineage(container.path)
        if levels[0] in self._tops:
            return f"it was started in {os.path.dirname(container.path)}, which is no group's cgroup"
        if unit := next((level for level in levels if level in self._units.keys() - self._displaced), None):
            return f"it is part of {os.path.basename(unit)}, which group {self._units[unit]} claims"
        if container.path in self._vital and self._groups[name].qos is Qos.BE:
            return "it holds colod itself"
        return None

    def _take(self, name: str, running: Running) -> None:
        # It gets no unit, and so no property: for any of those, systemd would rewrite all of a scope's cgroup,
        # and drop what the runtime or its hooks had put there without telling it, such as a GPU's devices.
        container = running.container
        cgroup = Cgroup(container.path, be=self._groups[name].qos is Qos.BE, inode=running.inode)
        self._taken.add(container.path)
        self._jobs[name].append(Job(container.job_name, name, JobKind.CONTAINER, cgroup, container))

    def amended(self, group: GroupLayout) -> GroupLayout:
        rules, jobs = self._groups[group.name].containers, self._jobs.get(group.name, [])
        lost = [unit for unit in group.in_place if unit.path in self._displaced]
        if not (rules or jobs or lost):
            return group
        outside = [job for job in jobs if not (group.own and is_within(job.cgroup.path, group.own.path))]
        covered = {level for job in jobs if job not in outside for level in lineage(job.cgroup.path)}
        others = [j for j in group.jobs if j.cgroup not in lost and j.cgroup.path not in covered]
        notes = [note for note in group.notes if not any(note.startswith(f"{unit.unit} ") for unit in lost)]
        notes += [
            f"{unit.unit} is left alone, because it holds {self._displaced[unit.path]}"
            for unit in lost
            if unit.path not in self._taken
        ]
        notes += [
            f"no running container matches {spelled(rule)}"
            for number, rule in enumerate(rules)
            if (group.name, number) not in self._used
        ]
        notes += [f"not taken: {_listed(names)}: {cause}" for cause, names in self._left[group.name].items()]
        return replace(
            group,
            in_place=(
                *(unit for unit in group.in_place if unit not in lost),
                *(job.cgroup for job in outside),
            ),
            jobs=(*(job for job in others if not _is_monitor(job)), *jobs),
            notes=(*notes, *_gaps(self._groups[group.name].cpus is not None, group, outside)),
        )


def _is_monitor(job: Job) -> bool:
    """Podman puts conmon beside its container. It is no job: without it, Podman loses track of that."""
    name = os.path.basename(job.cgroup.path)
    return name == "conmon" or name.startswith("libpod-conmon-")


def _gaps(reserves: bool, group: GroupLayout, outside: list[Job]) -> Iterator[str]:
    if not (group.own and (group.own.be or reserves)):
        return
    by_remedy: dict[str, list[str]] = defaultdict(list)
    for job in outside:
        assert job.container
        by_remedy[remedy(group.own, job.container)].append(job.name)
    loss = "yield CPU only to the cgroups beside them" if group.own.be else "miss the group's reserved cores"
    yield from (
        f"these run outside the group's cgroup, so they {loss}: {_listed(names)}; {how}"
        for how, names in by_remedy.items()
    )


def cgroup_parent(own: Cgroup, container: Container) -> str | None:
    """What `--cgroup-parent` has to be, which depends on the engine's cgroup manager. None if nothing will do."""
    if container.uid or os.path.dirname(container.path).endswith(".service"):
        return None
    if container.path.endswith(".scope"):
        return own.unit
    # Podman's cgroupfs manager refuses a path whose last part looks like a slice.
    return f"{own.path}/." if container.engine == "podman" and own.unit else own.path


def remedy(own: Cgroup, container: Container) -> str:
    if parent := cgroup_parent(own, container):
        # A slice's name may hold backslashes, which YAML takes in the shell's quotes too.
        flag = "--cgroup-parent={0} (in Compose, cgroup_parent: {0})".format(shlex.quote(parent))
        return f"for full protection start it with {flag}"
    if container.uid:
        return "a rootless container cannot leave its user's cgroup"
    if container.path.endswith(".scope"):
        return "for full protection run colod with the systemd driver, as the engine uses systemd's slices"
    return "for full protection name the service that runs it in `units`"


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(sorted(names)[:_MOST_NAMED]) + more
