"""Ends one job: notice, a request to stop, grace, SIGKILL, and the wait for its memory. All of it blocks."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from colod.apply.context import Context
from colod.apply.evict.freezer import Freezer
from colod.apply.evict.hook import start_hook
from colod.apply.evict.identity import Identities, Identity, fields, in_words
from colod.apply.evict.notice import tell_units
from colod.apply.evict.parts import parts_of
from colod.apply.evict.processes import Processes
from colod.apply.evict.signals import Signals
from colod.apply.evict.units import UnitStop
from colod.apply.journal import JobRecord
from colod.config import Config
from colod.control.evict.choice import Candidate, order_of
from colod.control.evict.needs import Need, Trigger, used_percent
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.jobs.measure import memory_held
from colod.host.kernel import memory
from colod.host.systemd.bus import TIMEOUT
from colod.model.layout import Job
from colod.text import printable, size_text

if TYPE_CHECKING:
    from colod.apply.evict.engine import Stop

_POLL_SECONDS = 0.05
# How long systemd or an engine has to take a stop request: as a rule, and when memory is critical.
_BUS_SECONDS, _BUS_CRITICAL_SECONDS = 5.0, 0.5
# After this long, the next eviction may start though a killed job still holds memory.
_SETTLE_SECONDS = 10.0
_PIDS_LISTED = 32
_FULL_PERCENT = 99.9
_FOR_HOOKS = ("job", "group", "name", "user", "program", "cgroup", "trigger", "reason")


def measured(cgroups: Cgroups, config: Config, job: Job) -> Candidate:
    """For a job that a person or a manager has chosen."""
    return Candidate(
        job, order_of(config, job), memory_held(cgroups, job), cgroups.cpu_seconds(job.cgroup.path) or 0.0
    )


def describe(victim: Candidate, identity: Identity, need: Need, config: Config) -> dict[str, Any]:
    """The fields that every event about a chosen job has."""
    job = victim.job
    return {
        **fields(job, identity),
        "priority": config.groups[job.group].effective_priority,
        "cgroup": job.cgroup.path,
        "trigger": need.trigger,
        "reason": need.reason,
        "cpu_seconds": round(victim.work, 2),
        **need.figures,
    }


def ending(
    seconds: float,
    ended: bool = True,
    by_systemd: bool = False,
    termed: Sequence[int] = (),
    killed: Sequence[int] = (),
    by_manager: bool = False,
    by_engine: bool = False,
) -> dict[str, Any]:
    """The fields that `evict.end` adds."""
    return {
        "seconds": round(seconds, 2),
        "ended": ended,
        "stopped_by_systemd": by_systemd,
        "stopped_by_engine": by_engine,
        "by_manager": by_manager,
        "sigterm_count": len(termed),
        "sigterm_pids": list(termed[:_PIDS_LISTED]),
        "sigkill_count": len(killed),
        "sigkill_pids": list(killed[:_PIDS_LISTED]),
        "available_after": memory.meminfo().available,
    }


class Steps:
    def __init__(self, context: Context, freezer: Freezer, awaits: Callable[[Job], None]) -> None:
        """`awaits` is told of each job that is being killed for memory that a service needs."""
        self.stopping = threading.Event()
        # The loop sets these.
        self.held_back = True  # paused, observing or disabled
        self.memory_short = False
        self._context = context
        self._freezer = freezer
        self._awaits = awaits
        self._signals = Signals(context.cgroups)
        self.identities = Identities(context)
        self._stops: dict[str, Stop] = {}  # by container; replaced whole

    def identify(self, job: Job) -> Identity:
        return self.identities.of(job, self._parts(job))

    def _parts(self, job: Job) -> tuple[Job, ...]:
        return parts_of(self._context.cgroups, self._context.journal, job)

    def running(self, job: Job) -> bool:
        return bool(self._signals.members(job.cgroup))

    def is_stopping(self, container: str) -> bool:
        """Whether an engine is still being asked to stop the container with this id."""
        return (stop := self._stops.get(container)) is not None and not stop.over

    def called_off(self, need: Need) -> bool:
        return self.stopping.is_set() or (self.held_back and need.trigger is not Trigger.MANUAL)

    def evict(self, victim: Candidate, need: Need, config: Config, at_once: bool = False) -> bool:
        """Tells whether the job may be killed. Its unit can forbid that."""
        job, started, events = victim.job, time.monotonic(), self._context.events
        parts, group = self._parts(job), config.groups[job.group]
        held = sum(memory_held(self._context.cgroups, each) for each in (job, *parts))
        grace = config.evict.grace if group.evict_grace is None else group.evict_grace
        identity, processes = self.identify(job), Processes(self._signals, job, parts)
        facts: dict[str, Any] = describe(victim, identity, need, config) | {"memory": held}

        for part in parts:  # or it would be let go with the end of its unit
            if record := self._context.journal.get(JobRecord, part.cgroup.path):
                with suppress(ColodError):
                    self._context.journal.put(replace(record, part_of_run=0))

        def hurry() -> bool:
            return at_once or critical(config, need) or still_fills(need)

        message = f"evicting {in_words(job, identity)}, which holds {size_text(held)}: {need.reason}"
        pids = processes.members()[:_PIDS_LISTED]
        events.record("evict.start", message, level="warning", applied=True, pids=pids, **facts)
        tell_units(self._context, job, f"colod is {message}")
        for cgroup in processes.cgroups:
            self._freezer.thaw(cgroup)
        self._notify(config, facts, need, 0.0 if hurry() else grace, hurry)
        by_systemd = by_engine = False
        if not self.called_off(need):
            for cgroup in processes.cgroups:
                self._freezer.force_thaw(cgroup)
            by_systemd = self._stop_units(
                job, processes, lambda: critical(config, need) or still_fills(need), at_once
            )
            stop = self._stop_container(job, need, config, grace, hurry)
            by_engine = bool(stop and stop.taken)
            if not (hurry() and processes.may_be_killed):
                processes.terminate(parts_only=by_systemd or by_engine)
                ends = time.monotonic() + grace
                self._grace(
                    processes,
                    need,
                    config,
                    grace,
                    lambda: hurry() or bool(by_engine and stop and stop.failed),
                )
                if by_engine and stop and stop.failed:  # it answered, and then could not do it
                    by_engine = False
                    processes.terminate()
                    self._grace(processes, need, config, ends - time.monotonic(), hurry)
        overdue = "at once" if hurry() else f"after {grace:g} s of grace" if processes.members() else None
        if not self.called_off(need):
            if need.trigger.saves_service and processes.may_be_killed and processes.members():
                self._awaits(job)
            self._kill(job, processes, held)
        termed, killed = (sorted(processes.signalled[kill]) for kill in (False, True))
        events.record(
            "evict.end",
            f"{in_words(job, identity)} {self._outcome(processes, need, overdue if killed else None)}",
            **facts,
            **ending(
                time.monotonic() - started,
                not processes.members(),
                by_systemd,
                termed,
                killed,
                by_engine=by_engine,
            ),
            # It may have finished by itself before any of that.
            retry=need.retry
            and not processes.members()
            and bool(termed or killed or by_systemd or by_engine),
        )
        return processes.may_be_killed

    def _grace(
        self, processes: Processes, need: Need, config: Config, grace: float, hurry: Callable[[], bool]
    ) -> None:
        """A long grace for another cause shrinks to the usual one when memory needs this thread."""
        usual_end = time.monotonic() + config.evict.grace
        yields = not need.trigger.is_for_memory

        def over() -> bool:
            processes.hasten()
            displaced = yields and self.memory_short and time.monotonic() >= usual_end
            return displaced or self.called_off(need) or hurry() or not processes.members()

        self._wait(grace, over)

    def _outcome(self, processes: Processes, need: Need, killed: str | None) -> str:
        if not processes.members():
            return f"was killed {killed}" if killed else "has ended"
        if self.called_off(need):
            return "is still there, because its eviction was called off"
        if not processes.may_be_killed:
            return "is still there, because its unit has SendSIGKILL=no"
        return "is still there, though it was killed"

    def _notify(
        self, config: Config, facts: dict[str, Any], need: Need, grace: float, hurry: Callable[[], bool]
    ) -> None:
        job, group = facts["job"], facts["group"]
        own, timeout = config.groups[group].evict_hook, config.evict.hook_timeout
        if not (command := config.evict.hook if own is None else own):
            return
        environment = {f"COLOD_{key.upper()}": printable(str(facts[key] or "")) for key in _FOR_HOOKS}

        def failed(why: str) -> None:
            message = f"the hook {command[0]} for {job} {why}"
            self._context.events.record("evict.hook", message, level="warning", job=job, group=group)

        hook = start_hook(command, environment | {"COLOD_GRACE": f"{grace:g}"}, timeout, failed)
        self._wait(timeout, lambda: hurry() or self.called_off(need) or not hook.is_alive())

    def _stop_units(
        self, job: Job, processes: Processes, is_critical: Callable[[], bool], at_once: bool
    ) -> bool:
        """Tells whether systemd took a request to stop the job."""
        if not (job.cgroup.unit and processes.members()):
            return False

        def say(message: str) -> None:
            self._context.events.record("evict.unit", message, level="warning", job=job.name, group=job.group)

        stop = UnitStop(self._context, job, processes, at_once, is_critical(), say)
        stop.done.wait(_BUS_CRITICAL_SECONDS)
        self._wait(_BUS_SECONDS, lambda: is_critical() or stop.answered or stop.done.is_set())
        if stop.answered:
            self._wait(TIMEOUT, lambda: is_critical() or stop.done.is_set())
        return stop.taken

    def _stop_container(
        self, job: Job, need: Need, config: Config, grace: float, hurry: Callable[[], bool]
    ) -> "Stop | None":
        """Returns once the job's engine has taken the request, or has had its time. The kill needs neither."""
        container = job.container
        if container is None or not self.running(job):
            return None
        from colod.apply.evict.engine import Stop
        from colod.model.selection import fits

        def say(message: str) -> None:
            events = self._context.events
            events.record("evict.engine", message, level="warning", job=job.name, group=job.group)

        def called_off() -> bool:
            """Also by a reload after which its next run would not be BE."""
            now = self._context.host().config
            if now is not config:
                groups = {fit.group for fit in fits(now, container)} or {job.group}
                if not groups <= now.be_groups().keys() or not (fits(now, container) or inside):
                    return True
            return self.called_off(need)

        inside = not fits(config, container)  # it is a job only by its --cgroup-parent
        stop = Stop(container, 0.0 if hurry() else grace, config.containers.timeout, called_off, say)
        self._stops = {key: each for key, each in self._stops.items() if not each.over} | {container.id: stop}
        self._wait(_BUS_CRITICAL_SECONDS, lambda: stop.failed or not self.running(job))
        self._wait(_BUS_SECONDS, lambda: hurry() or stop.taken or stop.failed)
        return stop

    def gone(self, job: Job) -> bool:
        self._signals.hasten(job.cgroup)
        return not self.running(job)

    def _kill(self, job: Job, processes: Processes, held: int) -> None:
        """Returns once the job's memory is back, so that the next measurement does not blame another job."""

        def settled() -> bool:
            processes.kill()
            processes.hasten()
            if processes.members():
                return not processes.may_be_killed
            # A unit's clean-up has memory of its own.
            return self.running(job) or memory_held(self._context.cgroups, job) <= held // 10

        self._wait(_SETTLE_SECONDS, settled)

    def _wait(self, seconds: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            if self.stopping.wait(min(left, _POLL_SECONDS)):
                return


def still_fills(need: Need) -> bool:
    """A job that goes for disk space has its grace only until half of what was left is gone."""
    if need.trigger is not Trigger.DISK_SPACE:
        return False
    with suppress(OSError):
        found = os.statvfs(need.figures["filesystem"])
        free = found.f_bavail * found.f_frsize if need.figures["unit"] == "bytes" else found.f_favail
        return bool(free < need.figures["free"] / 2)
    return False


def critical(config: Config, need: Need | None = None) -> bool:
    """Where no service is at stake, a job that goes for its own growth gets its grace until nothing is left."""
    if not config.memory.acts:
        return False
    info, mark = memory.meminfo(), config.evict.critical_percent
    if need and need.trigger is Trigger.JOB_STALL and not need.figures.get("service"):
        mark = max(mark, _FULL_PERCENT)
    return used_percent(info.usable, info.available) >= mark
