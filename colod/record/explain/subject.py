"""Finds what a word names: a group, a job, a unit, a container or a process."""

import difflib
import os
from collections.abc import Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

from colod.config import Qos
from colod.enums import StrEnum
from colod.errors import DeniedError, UsageError
from colod.groups.drivers.base import Driver
from colod.host.kernel import process
from colod.model.containers import Container
from colod.model.layout import GroupLayout, HostState, Job, is_within
from colod.record.explain.scheduled import find_timer


class Kind(StrEnum):
    GROUP = "group"
    UNIT = "unit"  # or a container, or any other job
    PID = "pid"


class Subject(NamedTuple):
    kind: Kind
    name: str
    group: GroupLayout | None
    paths: tuple[str, ...]  # its cgroups in the primary hierarchy
    job: Job | None = None
    running: process.Process | None = None
    places: dict[str, str] | None = None  # a process's cgroup in each hierarchy
    container: Container | None = None  # the one that it is, or is in


def find(
    host: HostState,
    driver: Driver,
    word: str,
    kind: Kind | None,
    uid: int,
    containers: Sequence[Container] = (),
) -> Subject:
    """Without a `kind`, a group's name comes first. `uid` is who asks."""
    groups = host.layout.groups
    if kind in (None, Kind.GROUP) and word in groups:
        return Subject(Kind.GROUP, word, groups[word], paths_in_use(groups[word]))
    if kind is Kind.PID or (kind is None and word.isascii() and word.isdecimal()):
        return _with_container(_process(host, driver, word, uid), containers)
    if kind is not Kind.GROUP and (timed := find_timer(host, word)):
        group, timer = timed
        job = next((job for job in group.jobs if job.cgroup.unit == timer.unit), None)
        return Subject(Kind.UNIT, timer.unit, group, (job.cgroup.path if job else timer.path,), job)
    if kind is not Kind.GROUP and (path := _unit(host, driver, word)):
        holder, job = _holder(host, path)
        return _with_container(Subject(Kind.UNIT, os.path.basename(path), holder, (path,), job), containers)
    meant = {each.job_name: each for each in containers if kind is not Kind.GROUP and each.answers_to(word)}
    if len(meant) > 1:
        raise UsageError(f"{word} could be {' or '.join(sorted(meant)[:3])}", "give the whole name")
    if meant:
        return _container(host, driver, *meant.values())
    raise _unknown(host, word, kind)


def _container(host: HostState, driver: Driver, container: Container) -> Subject:
    if container.flaw:
        return Subject(Kind.UNIT, container.job_name, None, (), container=container)
    group, job = _holder(host, container.path)
    places = None
    with suppress(OSError, ValueError):  # its own limits may be on a cgroup below
        places = driver.cgroups.locate(min(driver.cgroups.primary.pids(container.path)))
    return Subject(Kind.UNIT, container.job_name, group, (container.path,), job, None, places, container)


def _with_container(subject: Subject, containers: Sequence[Container]) -> Subject:
    holders = (each for each in containers if each.path and is_within(subject.paths[0], each.path))
    return subject._replace(container=next(holders, None))


def paths_in_use(group: GroupLayout) -> tuple[str, ...]:
    """Where all of a group's jobs are in place, its own cgroup is empty, and its limits bind nothing."""
    in_place_only = group.jobs and not group.has_jobs_inside
    return tuple(cgroup.path for cgroup in (group.in_place if in_place_only else group.cgroups))


def _process(host: HostState, driver: Driver, word: str, uid: int) -> Subject:
    try:
        found = process.identify(int(word))
        if uid != 0 and uid not in process.uids(found.pid):
            raise DeniedError(f"process {word} is another user's", "use sudo, or name its group or unit")
        places = driver.cgroups.locate(found.pid)
    except (OSError, ValueError):
        raise UsageError(f"there is no process {word}", "give a PID as this host's `ps` shows it") from None
    path = places.get(driver.cgroups.primary.key, "/")
    group, job = _holder(host, path)
    return Subject(Kind.PID, str(found.pid), group, (path,), job, found, places)


def _unit(host: HostState, driver: Driver, word: str) -> str | None:
    jobs = (job for group in host.layout.groups.values() for job in group.jobs)
    paths = {name: job.cgroup.path for job in jobs if not job.container for name in (job.label, job.name)}
    paths |= {name: cgroup.path for name, cgroup in driver.units().items()}
    names = (word, f"{word}.service")
    if known := next((name for name in names if name in paths), None):
        return paths[known]
    return paths.get(driver.alias_of(_service(word))) if word.isascii() and word.isprintable() else None


def _service(word: str) -> str:
    return word if word.endswith((".service", ".scope", ".slice")) else f"{word}.service"


def _holder(host: HostState, path: str) -> tuple[GroupLayout | None, Job | None]:
    groups = host.layout.groups.values()
    for group in (group for group in groups if group.qos is not Qos.BE):
        if any(is_within(path, unit.path) and _is_in_be(host, path) for unit in group.misplaced):
            return group, None
    for group in groups:
        if any(is_within(path, cgroup.path) for cgroup in group.cgroups):
            job = next((job for job in group.jobs if is_within(path, job.cgroup.path)), None)
            return group, next((each for each in group.jobs if job and each.cgroup.path == job.part_of), job)
    return None, None


def _is_in_be(host: HostState, path: str) -> bool:
    return host.layout.be is not None and is_within(path, host.layout.be.path)


def _unknown(host: HostState, word: str, kind: Kind | None) -> UsageError:
    for name, group in host.config.ranked_groups() if kind is not Kind.GROUP else ():
        if any(_service(word) == unit or fnmatchcase(_service(word), unit) for unit in group.units):
            return UsageError(
                f"{_service(word)} is not running", f"groups.{name}.units will take it when it starts"
            )
    what = {Kind.GROUP: "group", Kind.UNIT: "running unit or job", None: "group, running unit or job"}[kind]
    near = difflib.get_close_matches(word, host.layout.groups, n=1) if kind is not Kind.UNIT else []
    return UsageError(
        f"there is no {what} named {word}", f"did you mean {near[0]}?" if near else "see `colodctl groups`"
    )
