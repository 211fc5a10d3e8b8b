"""Says which rule put something in its group, or why none did. No reply holds a command line or a part of one."""

import json
import os
from collections.abc import Iterator
from contextlib import suppress
from fnmatch import fnmatchcase
from typing import NamedTuple

import msgspec

from colod.apply.journal import AdoptionRecord, JobRecord, Journal
from colod.config import Config, Group, Qos, Rule
from colod.config.groups import ContainerRule
from colod.groups.drivers.base import Driver
from colod.groups.members.cron import is_cron
from colod.groups.members.registry import label_of
from colod.groups.members.rules import Rules, in_container, may_take
from colod.groups.members.units import is_glob
from colod.host.kernel import process
from colod.host.kernel.cmdline import CmdlineReader
from colod.host.process_facts import LiveFacts, resolve_users
from colod.model.layout import HostState, Job, JobKind, is_within
from colod.model.timers import Timer
from colod.record.explain.scheduled import entry_of, source_service, timer_facts
from colod.record.explain.subject import Kind, Subject

# A job can have thousands of processes, and the one that matched is among the oldest.
_MOST_TRIED = 20


class Why(NamedTuple):
    rule: str | None  # its key in the config
    text: str


class Placement:
    """For one thread. It may block on /proc, on the user database and on systemd."""

    def __init__(self, driver: Driver, journal: Journal) -> None:
        self._driver = driver
        self._journal = journal
        self._cmdlines = CmdlineReader()

    def why(self, host: HostState, subject: Subject) -> list[Why]:
        job, container = subject.job, subject.container or (subject.job and subject.job.container)
        found = [] if job and job.container else self._why(host, subject)
        if container:
            from colod.record.explain.containers import reasons

            found += map(Why._make, reasons(host, container, subject.group, job))
        return found

    def _why(self, host: HostState, subject: Subject) -> list[Why]:
        config, group, job = host.config, subject.group, subject.job
        if group is None:
            misses = self._misses(host, subject)
            return [Why(None, "no group holds it, so it counts as SYSTEM and is left alone"), *misses]
        table = config.groups[group.name]
        unit = job.cgroup.unit if job else subject.name if subject.kind is Kind.UNIT else None
        if timer := next((timer for timer in group.timers if timer.unit == unit), None):
            return self._timer(group.name, table, timer, job is not None)
        if subject.kind is Kind.GROUP or job is None:
            return list(_selectors(group.name, table))
        adoption = self._journal.get(AdoptionRecord, job.cgroup.path)
        if adoption and adoption.group == group.name:
            whole = Why(
                None, f"its main process joined the group, so all of {job.name} is managed where it runs"
            )
            ran = Why(None, f"its main process was started by `colodctl run --group {group.name}`")
            return [self._match(config, job, subject) if adoption.rules else ran, whole]
        record = self._journal.get(JobRecord, job.cgroup.path)
        if record and record.whole_unit:
            moved = Why(
                None, f"the Slice= of {job.label} is still BE's, so its processes were moved out of that"
            )
            return [self._unit(group.name, table, job.label), moved]
        if job.part_of:
            return [Why(None, f"{os.path.basename(job.part_of)} started it, through a login session")]
        if job.kind is JobKind.MATCH:
            return [self._match(config, job, subject), *self._origin(job)]
        if job.kind is JobKind.CGROUP:
            key = f"groups.{group.name}.cgroups"
            return [Why(key, f"{key} names {job.cgroup.path}, which is managed where it is")]
        if job.kind is JobKind.RUN and (label := label_of(job)):
            key = f"groups.{group.name}.manager"
            return [Why(key, f"{key} registered its job, as {label}"), *self._origin(job)]
        if job.kind is JobKind.RUN:
            return [
                Why(None, f"its job was started by `colodctl run --group {group.name}`"),
                *self._origin(job),
            ]
        if group.own and is_within(job.cgroup.path, group.own.path):
            return [Why(None, f"{job.name} runs in the group's slice, by Slice={group.own.unit}")]
        return [self._unit(group.name, table, job.cgroup.unit or job.name)]

    def _origin(self, job: Job) -> list[Why]:
        record = self._journal.get(JobRecord, job.cgroup.path)
        origin = record.origin.get(self._driver.cgroups.primary.key) if record else None
        found = [Why(None, f"the job came from {origin}")] if origin else []
        if job.kind is JobKind.MATCH and (service := source_service(self._journal, job.cgroup.path)):
            key = f"groups.{job.group}.take_from"
            found.append(Why(key, f"{key} let it leave {service}"))
        return found

    def _timer(self, name: str, group: Group, timer: Timer, running: bool) -> list[Why]:
        found = [Why(None, text) for text in timer_facts(timer, running, self._journal)]
        if (index := entry_of(group, timer)) is not None:
            key = f"groups.{name}.units[{index}]"
            found.insert(0, Why(key, f"{timer.unit} is named by {key} = {json.dumps(group.units[index])}"))
        return found

    def _unit(self, name: str, group: Group, unit: str) -> Why:
        for index, pattern in enumerate(group.units):
            named = pattern == unit or fnmatchcase(unit, pattern)
            if named or (not is_glob(pattern) and self._driver.alias_of(pattern) == unit):
                key = f"groups.{name}.units[{index}]"
                return Why(
                    key, f"{unit} is named by {key} = {json.dumps(pattern)}, and managed where it runs"
                )
        return Why(None, f"{unit} is managed where it runs")

    def _match(self, config: Config, job: Job, subject: Subject) -> Why:
        rules, group = _rules(config), config.groups[job.group]
        own = [subject.running.pid] if subject.running else []
        others = sorted(self._driver.cgroups.primary.pids(job.cgroup.path))[:_MOST_TRIED]
        for pid in (*own, *others):
            if (index := self._first(rules, group.match, pid)) is not None:
                key = f"groups.{job.group}.match[{index}]"
                who = "it" if pid in own else f"process {pid}" + (", whose job it shares," if own else "")
                return Why(key, f"{who} matches {key} = {_spelled(group.match[index])}")
        key = f"groups.{job.group}.match"
        return Why(key, f"a process that matched {key} started this job, and its descendants stay in it")

    def _first(self, rules: Rules, listed: tuple[Rule, ...], pid: int) -> int | None:
        try:
            facts = LiveFacts(process.identify(pid), self._cmdlines)
            return next((n for n, rule in enumerate(listed) if rules.any_matches((rule,), facts)), None)
        except OSError:
            return None

    def _misses(self, host: HostState, subject: Subject) -> Iterator[Why]:
        """The selectors that fit it, and what stopped each."""
        if subject.running is None:
            for name, layout in host.layout.groups.items():
                notes = (note for note in layout.notes if subject.name in note.split())
                yield from (Why(None, f"group {name}: {note}") for note in notes)
            return
        rules, pid = _rules(host.config), subject.running.pid
        for name, group in host.config.ranked_groups():
            if (index := self._first(rules, group.match, pid)) is None:
                continue
            key = f"groups.{name}.match[{index}]"
            if (veto := self._first(rules, group.exclude, pid)) is not None:
                key, rule = f"groups.{name}.exclude[{veto}]", _spelled(group.exclude[veto])
                yield Why(
                    key, f"it matches groups.{name}.match[{index}], but also {key} = {rule}, which wins"
                )
            else:
                yield Why(
                    key,
                    f"it matches {key} = {_spelled(group.match[index])}, {_obstacle(name, group, subject)}",
                )


def _obstacle(name: str, group: Group, subject: Subject) -> str:
    path = subject.paths[0]
    if group.qos is Qos.SYSTEM:
        return "which shields it from other groups' rules"
    if subject.running and (subject.running.kernel_thread or subject.running.pid in (1, os.getpid())):
        return "but PID 1, kernel threads and colod never move"
    with suppress(OSError):
        if subject.running and is_cron(subject.running):
            return "but cron itself never moves, only its jobs"
    if in_container(path):
        return "but a process never leaves its container"
    for each in (path, (subject.places or {}).get("name=systemd", path)):
        if not may_take(group, each):
            return f"but it runs in {each}, which groups.{name}.take_from does not name"
    return "but it has not been moved; `colodctl events --kind match` shows any refusal"


def _selectors(name: str, group: Group) -> Iterator[Why]:
    for field in ("units", "containers", "match", "exclude"):
        for index, entry in enumerate(getattr(group, field)):
            key, verb = f"groups.{name}.{field}[{index}]", "leaves out" if field == "exclude" else "takes"
            yield Why(key, f"it {verb} {key} = {json.dumps(entry) if field == 'units' else _spelled(entry)}")
    if group.cgroups:
        yield Why(f"groups.{name}.cgroups", f"it takes the cgroups {', '.join(group.cgroups)}")
    if group.manager.user:
        yield Why(
            f"groups.{name}.manager", f"it takes the jobs that its manager, {group.manager.user}, registers"
        )
    if group.qos is not Qos.SYSTEM:
        users = ", ".join(["root", *group.allow_users])
        yield Why(None, f"it takes whatever {users} may start with `colodctl run --group {name}`")


def _rules(config: Config) -> Rules:
    rules = [rule for group in config.groups.values() for rule in (*group.match, *group.exclude)]
    uids = resolve_users(rule.user for rule in rules if rule.user)
    return Rules(config, uids, {rule.exe: os.path.realpath(rule.exe) for rule in rules if rule.exe})


def _spelled(rule: Rule | ContainerRule) -> str:
    fields = (
        f"{name} = {'...' if name == 'cmdline' else json.dumps(value, ensure_ascii=False)}"
        for name, value in msgspec.structs.asdict(rule).items()
        if value is not None
    )
    return f"{{ {', '.join(fields)} }}"
