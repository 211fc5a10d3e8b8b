"""What replies say about cron's jobs and about timers."""

from collections import Counter
from collections.abc import Iterator
from fnmatch import fnmatchcase
from typing import Any

from colod.apply.journal import JobRecord, Journal, PropertyRecord
from colod.config import Group
from colod.groups.members.rules import services
from colod.model.layout import GroupLayout, HostState, JobKind
from colod.model.settings import UINT64_MAX
from colod.model.timers import Timer
from colod.text import printable, size_text

_MOST_TIMERS = 100


def scheduled(group: GroupLayout, config: Group, journal: Journal) -> dict[str, Any]:
    """Two fields of a group's entry in status."""
    running = {job.cgroup.unit for job in group.jobs} if group.timers else set()
    matched = (job for job in group.jobs if job.kind is JobKind.MATCH) if config.take_from else ()
    sources = Counter(source_service(journal, job.cgroup.path) for job in matched)
    return {
        "timers": [
            {
                "timer": timer.name,
                "unit": timer.unit,
                "started": timer.started,
                "running": timer.unit in running,
            }
            for timer in group.timers[:_MOST_TIMERS]
        ],
        "taken_from": {printable(service): count for service, count in sources.items() if service},
    }


def source_service(journal: Journal, job_path: str) -> str | None:
    """The service that a job was taken from."""
    record = journal.get(JobRecord, job_path)
    return next(
        (name for path in (record.origin.values() if record else ()) for name in services(path)), None
    )


def find_timer(host: HostState, word: str) -> tuple[GroupLayout, Timer] | None:
    """By its own name, or its service's."""
    timers = ((group, timer) for group in host.layout.groups.values() for timer in group.timers)
    return next((each for each in timers if {word, f"{word}.service"} & {each[1].name, each[1].unit}), None)


def entry_of(config: Group, timer: Timer) -> int | None:
    """Which entry of the group's `units` names the timer or its service."""
    for index, pattern in enumerate(config.units):
        name = timer.name if pattern.endswith(".timer") else timer.unit
        if name == pattern or fnmatchcase(name, pattern):
            return index
    return None


def timer_facts(timer: Timer, running: bool, journal: Journal) -> Iterator[str]:
    if running:
        yield f"{timer.name} starts it"
    else:
        yield f"it is not running, and waits for {timer.name}{'' if timer.started else ', which is not started'}"
    records = (record for record in journal.all(PropertyRecord) if record.cgroup.unit == timer.unit)
    if limits := sorted(filter(None, (_directive(record.name, record.ours[-1]) for record in records))):
        yield f"each run starts with {', '.join(limits)}, which colod has set on the unit"


def _directive(name: str, value: Any) -> str | None:
    if name.endswith("Accounting") or not isinstance(value, int) or value == UINT64_MAX:
        return None
    if name == "CPUQuotaPerSecUSec":
        return f"CPUQuota={value / 1e4:g}%"
    if name.startswith("Memory"):
        return f"{name}={size_text(value)}"
    return f"{name}={'idle' if (name, value) == ('CPUWeight', 0) else value}"
