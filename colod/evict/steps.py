"""Ends one job: notice, a request to stop, grace, SIGKILL, and the wait for its memory. All of it blocks."""

import os
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from colod.actuator.freezer import Freezer
from colod.actuator.signals import Signals
from colod.config import Config
from colod.evict.choice import Candidate
from colod.evict.hook import start_hook
from colod.evict.measure import memory_held
from colod.evict.needs import Need, Trigger, used_percent
from colod.feature import Context
from colod.kernel import memory
from colod.model.layout import Job, JobKind
from colod.systemd.bus import BusError
from colod.text import size_text

if TYPE_CHECKING:
    from colod.evict.engine import Stop

_POLL_SECONDS = 0.05
# How long systemd or an engine has to take a stop request: as a rule, and when memory is critical.
_BUS_SECONDS, _BUS_CRITICAL_SECONDS = 5.0, 0.5
# After this long, the next eviction may start though a killed job still holds memory.
_SETTLE_SECONDS = 10.0
_PIDS_LISTED = 32


def describe(victim: Candidate, need: Need, config: Config) -> dict[str, Any]:
    """The fields that every event about a chosen job has."""
    job = victim.job
    return {
        "job": job.name,
        "group": job.group,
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
    def __init__(self, context: Context, freezer: Freezer) -> None:
        self.stopping = threading.Event()
        # The loop sets these.
        self.held_back = False  # paused, observing or disabled
        self.memory_short = False
        self._context = context
        self._freezer = freezer
        self._signals = Signals(context.cgroups)

    def running(self, job: Job) -> bool:
        return bool(self._signals.members(job.cgroup))

    def called_off(self, need: Need) -> bool:
        return self.stopping.is_set() or (self.held_back and need.trigger is not Trigger.MANUAL)

    def evict(self, victim: Candidate, need: Need, config: Config, at_once: bool = False) -> None:
        job, started = victim.job, time.monotonic()
        group, held = config.groups[job.group], memory_held(self._context.cgroups, job)
        grace = config.evict.grace if group.evict_grace is None else group.evict_grace
        facts: dict[str, Any] = describe(victim, need, config) | {"memory": held}

        def hurry() -> bool:
            return at_once or critical(config)

        self._context.events.record(
            "evict.start",
            f"evicting {job.name} of group {job.group}, which holds {size_text(held)}: {need.reason}",
            level="warning",
            applied=True,
            **facts,
        )
        self._freezer.thaw(job.cgroup)
        self._notify(config, job, need, 0.0 if hurry() else grace, hurry)
        termed: list[int] = []
        killed: list[int] = []
        by_systemd = by_engine = False
        if not self.called_off(need):
            self._freezer.force_thaw(job.cgroup)
            by_systemd = job.kind is JobKind.UNIT and self._stop_units(job, hurry)
            stop = self._stop_container(job, need, config, grace, hurry)
            by_engine = bool(stop and stop.taken)
            if not hurry():
                termed = [] if by_systemd or by_engine else self._signals.terminate(job.cgroup)
                ends = time.monotonic() + grace
                self._grace(
                    job, need, config, grace, lambda: hurry() or bool(by_engine and stop and stop.failed)
                )
                if by_engine and stop and stop.failed:  # it answered, and then could not do it
                    by_engine, termed = False, self._signals.terminate(job.cgroup)
                    self._grace(job, need, config, ends - time.monotonic(), hurry)
        hurried = hurry()
        if not self.called_off(need):
            killed = self._kill(job, held)
        how = self._outcome(job, killed, hurried, grace)
        self._context.events.record(
            "evict.end",
            f"{job.name} of group {job.group} {how}",
            **facts,
            **ending(
                time.monotonic() - started,
                not self.running(job),
                by_systemd,
                termed,
                killed,
                by_engine=by_engine,
            ),
        )

    def _grace(self, job: Job, need: Need, config: Config, grace: float, hurry: Callable[[], bool]) -> None:
        """A long grace for another cause shrinks to the usual one when memory needs this thread."""
        usual_end = time.monotonic() + config.evict.grace
        yields = need.trigger in (Trigger.MANUAL, Trigger.CPU_STARVATION)

        def over() -> bool:
            displaced = yields and self.memory_short and time.monotonic() >= usual_end
            return displaced or self.called_off(need) or hurry() or self.gone(job)

        self._wait(grace, over)

    def _outcome(self, job: Job, killed: list[int], hurried: bool, grace: float) -> str:
        if self.running(job):
            return "is still there, " + (
                "because its eviction was called off" if not killed else "though it was killed"
            )
        if not killed:
            return "has ended"
        return "was killed at once" if hurried else f"was killed after {grace:g} s of grace"

    def _notify(self, config: Config, job: Job, need: Need, grace: float, hurry: Callable[[], bool]) -> None:
        own, timeout = config.groups[job.group].evict_hook, config.evict.hook_timeout
        if not (command := config.evict.hook if own is None else own):
            return
        facts = {
            "COLOD_JOB": job.name,
            "COLOD_GROUP": job.group,
            "COLOD_CGROUP": job.cgroup.path,
            "COLOD_TRIGGER": str(need.trigger),
            "COLOD_REASON": need.reason,
            "COLOD_GRACE": f"{grace:g}",
        }

        def failed(why: str) -> None:
            message = f"the hook {command[0]} for {job.name} {why}"
            self._context.events.record("evict.hook", message, level="warning", job=job.name, group=job.group)

        hook = start_hook(command, facts, timeout, failed)
        self._wait(timeout, lambda: hurry() or self.called_off(need) or not hook.is_alive())

    def _stop_units(self, job: Job, hurry: Callable[[], bool]) -> bool:
        """Tells whether systemd took the request. Once it has, `Restart=` no longer applies."""
        units = [job.cgroup.unit or job.name]
        if units[0].endswith(".slice"):
            inside = self._context.cgroups.primary.walk(job.cgroup.path)
            units = [
                os.path.basename(path).removeprefix("_")
                for path in inside
                if path.endswith((".service", ".scope")) and os.path.dirname(path).endswith(".slice")
            ]
        taken = threading.Event()

        def ask() -> None:
            try:
                for unit in units:
                    self._context.systemd.begin_stop(unit)
                taken.set()
            except BusError as error:
                message = f"cannot stop {job.name} through systemd, so it may be restarted: {error}"
                self._context.events.record(
                    "evict.unit", message, level="warning", job=job.name, group=job.group
                )

        if self.running(job):
            asking = threading.Thread(target=ask, name="stop unit", daemon=True)
            asking.start()
            asking.join(_BUS_CRITICAL_SECONDS)
            self._wait(_BUS_SECONDS, lambda: hurry() or not asking.is_alive())
        return taken.is_set()

    def _stop_container(
        self, job: Job, need: Need, config: Config, grace: float, hurry: Callable[[], bool]
    ) -> "Stop | None":
        """Returns once the job's engine has taken the request, or has had its time. The kill needs neither."""
        container = job.container
        if container is None or not self.running(job):
            return None
        from colod.containers.selection import fits
        from colod.evict.engine import Stop

        def say(message: str) -> None:
            events = self._context.events
            events.record("evict.engine", message, level="warning", job=job.name, group=job.group)

        def called_off() -> bool:
            """Also by a reload after which its next run would not be BE."""
            now = self._context.world().config
            if now is not config:
                groups = {fit.group for fit in fits(now, container)} or {job.group}
                if not groups <= now.be_groups().keys() or not (fits(now, container) or inside):
                    return True
            return self.called_off(need)

        inside = not fits(config, container)  # it is a job only by its --cgroup-parent
        stop = Stop(container, 0.0 if hurry() else grace, config.containers.timeout, called_off, say)
        self._wait(_BUS_CRITICAL_SECONDS, lambda: stop.failed or not self.running(job))
        self._wait(_BUS_SECONDS, lambda: hurry() or stop.taken or stop.failed)
        return stop

    def gone(self, job: Job) -> bool:
        self._signals.hasten(job.cgroup)
        return not self.running(job)

    def _kill(self, job: Job, held: int) -> list[int]:
        """Returns once the job's memory is back, so that the next measurement does not blame another job."""
        killed: set[int] = set()

        def settled() -> bool:
            killed.update(self._signals.kill(job.cgroup))
            return self.gone(job) and memory_held(self._context.cgroups, job) <= held // 10

        self._wait(_SETTLE_SECONDS, settled)
        return sorted(killed)

    def _wait(self, seconds: float, done: Callable[[], bool]) -> None:
        deadline = time.monotonic() + seconds
        while not done() and (left := deadline - time.monotonic()) > 0:
            if self.stopping.wait(min(left, _POLL_SECONDS)):
                return


def critical(config: Config) -> bool:
    if not config.memory.acts:
        return False
    info = memory.meminfo()
    return used_percent(info.usable, info.available) >= config.evict.critical_percent
