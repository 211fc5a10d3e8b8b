"""Decides whether a job may start now, and says what it waits for if not."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from colod.config import Priority
from colod.control.memory import standing
from colod.control.memory.controller import MemoryController
from colod.control.memory.room import most_ever, room_left
from colod.core.engine import View
from colod.model.layout import HostState, Job, JobKind
from colod.text import size_text

# A retry waits for room for this much of what the lost run held. A job that took all there was has to fit again.
HINT_SHARE = 0.8


class Ticket(NamedTuple):
    group: str
    since: float  # when it began to wait, by any clock that all share
    memory: int | None = None
    nested: bool = False  # the caller is part of a job that came into the group without waiting

    def place(self, host: HostState) -> tuple[int, float]:
        return (host.config.groups[self.group].effective_priority or Priority.BATCH).rank, self.since


def never_fits(host: HostState, view: View, group: str, memory: int) -> str | None:
    limit, use = host.config.groups[group].memory_limit, view.snapshot.memory
    bounds = {"this host has only {} for a job": most_ever(use) if use else host.machine.usable_memory}
    if host.config.memory.acts:
        bounds["all batch jobs together may have only {}"] = standing.backstop(host)
        bounds |= {f"groups.{group}.memory_limit is {{}}": limit.of(host.machine.memory)} if limit else {}
    words = min(bounds, key=lambda each: bounds[each])
    return words.format(size_text(bounds[words])) if memory > bounds[words] else None


def obstacle(
    host: HostState, view: View, promised: Mapping[Job, int], ticket: Ticket, ahead: Sequence[Ticket]
) -> str | None:
    """`promised` is the memory that running jobs have asked for. Those `ahead` have their turn first."""
    if ticket.nested:  # the others may be waiting for the job that it is part of
        ahead = [each for each in ahead if each.nested]
        if not any(job.kind is JobKind.RUN for group in host.layout.be_groups() for job in group.jobs):
            ticket = ticket._replace(memory=None)  # that job may hold the very memory that it would wait for
    free = {
        name: _free_places(host, name, ticket.nested)
        for name in {ticket.group, *(each.group for each in ahead)}
    }
    starting = []
    for each in ahead:
        if free[each.group] > 0:
            starting.append(each)
        free[each.group] -= 1
    if free[ticket.group] <= 0:
        before = sum(each.group == ticket.group for each in ahead)
        most = host.config.groups[ticket.group].max_jobs
        return f"a place among the {most} of group {ticket.group}{_behind(before)}"
    if ticket.memory is None or not view.outcomes[MemoryController.name].applied:
        return None
    return _memory_obstacle(host, view, promised, ticket, starting)


def _free_places(host: HostState, name: str, nested: bool) -> float:
    """A nested caller waits only for jobs of `colodctl run`. The others may all be waiting, as its own is."""
    most = host.config.groups[name].max_jobs
    if most is None or host.config.only_observes:
        return float("inf")
    jobs = host.layout.groups[name].jobs
    return most - sum(job.kind is JobKind.RUN if nested else not job.part_of for job in jobs)


def _behind(count: int) -> str:
    return f", behind {count} other {'job' if count == 1 else 'jobs'}" if count else ""


def _memory_obstacle(
    host: HostState, view: View, promised: Mapping[Job, int], ticket: Ticket, ahead: Sequence[Ticket]
) -> str | None:
    assert ticket.memory is not None
    if (use := view.snapshot.memory) is None:
        return None
    jobs, uses = (
        view.state_of(MemoryController).allowances,
        view.snapshot.jobs.jobs if view.snapshot.jobs else {},
    )
    sizes = {
        job: uses[job].fixed if job in uses else 0 for group in host.layout.be_groups() for job in group.jobs
    }
    coming = {job: max(0, promised.get(job, 0) - size) for job, size in sizes.items()}
    usual, last, _ = room_left(host.config.memory, use, host.layout.has_services)
    room = usual - sum(coming.values()) if sizes or host.layout.has_services else last
    # A job that starts into the room that services are about to take would only be evicted.
    rise = view.state_of(MemoryController).rise
    room -= rise.size if rise and host.layout.has_services else 0.0
    alone = usual + sum(sizes.values())
    # One that has to wait for services to shrink does not keep the others waiting.
    ahead = [each for each in ahead if each.memory and each.memory <= max(alone, room)]
    needs = f"{size_text(ticket.memory)} of memory"
    if limit := host.config.groups[ticket.group].memory_limit:
        taken = sum(size + coming[job] for job, size in sizes.items() if job.group == ticket.group)
        left = limit.of(host.machine.memory) - taken
        if ticket.memory + sum(each.memory or 0 for each in ahead if each.group == ticket.group) > left:
            return (
                f"{needs}; the group's memory_limit leaves {size_text(max(0.0, left))}{_behind(len(ahead))}"
            )
    if ticket.memory + sum(each.memory or 0 for each in ahead) > room:
        if ticket.memory > max(alone, room):
            return f"{needs}; services and the system leave only {size_text(max(0.0, alone))}"
        return f"{needs}; there is room for {size_text(max(0.0, room))}{_behind(len(ahead))}"
    if any(jobs.turns[job].owed < alone for job in jobs.held):
        return f"{needs}, after the running jobs that wait for some"
    return None
