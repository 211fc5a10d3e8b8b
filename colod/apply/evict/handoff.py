"""Lets a group's manager end a job in colod's place, for a bounded time."""

import math
import threading
import time
from dataclasses import dataclass, field
from typing import Any

from colod.apply.context import Context
from colod.apply.evict.freezer import Freezer
from colod.apply.evict.identity import Identity, in_words
from colod.apply.evict.notice import tell_units
from colod.apply.evict.signals import Signals
from colod.apply.evict.steps import Steps, critical, describe, ending, measured, still_fills
from colod.config import Config
from colod.control.evict.choice import Candidate
from colod.control.evict.needs import Need, Trigger
from colod.errors import ColodError
from colod.model.layout import HostState, Job

# A manager that has not claimed a notice by then is taken to be away.
ANSWER_SECONDS = 3.0
# A shortage of memory is over once it has not been seen for this long.
_RELIEF_SECONDS = 3.0
_POLL_SECONDS = 0.1


@dataclass
class Notice:
    id: int
    victim: Candidate
    need: Need
    eligible: dict[Job, Candidate]  # the end of any of these answers it
    limit: float  # monotonic seconds, like `until`
    until: float
    claimed: bool = False
    identities: dict[Job, Identity] = field(default_factory=dict)
    frozen: list[Job] = field(default_factory=list)  # for the manager, until the notice closes


class ManagerHandoff:
    """`offer` is for the eviction thread, `open_notice`, `claim` and `act` for the socket's."""

    def __init__(self, context: Context, steps: Steps, freezer: Freezer) -> None:
        self.kept_at: dict[str, float] = {}  # by group; replaced whole
        self._context = context
        self._steps = steps
        self._freezer = freezer
        self._signals = Signals(context.cgroups)
        self._lock = threading.Lock()
        self._notice: Notice | None = None
        self._short_at = -math.inf
        self._short_since: dict[str, float] = {}  # by group: its first notice in this shortage of memory

    def offer(self, host: HostState, victim: Candidate, need: Need) -> Job | bool:
        """The job that the manager ended; or else whether colod is to end the victim itself."""
        config, job, began = host.config, victim.job, time.monotonic()
        manager, events = config.groups[job.group].manager, self._context.events
        if manager.user is None or critical(config) or not self._steps.running(job):
            return not need.trigger.only_asks
        limit = self._counted_from(job.group, need, began) + manager.max_delay
        if limit <= began:
            return not need.trigger.only_asks
        notice = Notice(0, victim, need, {}, limit, min(limit, began + ANSWER_SECONDS))
        self._enlist(notice, host)
        with self._lock:  # so that a manager which is quick finds the notice
            number = notice.id = events.record(
                "evict.notice",
                f"asking the manager of group {job.group} to end {job.name}: {need.reason}",
                **describe(victim, self._steps.identify(job), need, config),
                max_delay=round(limit - began, 2),
            )
            self._notice = notice
        try:
            why = self._wait(config, notice)
        finally:
            with self._lock:
                self._notice = None
            for each in notice.frozen:
                self._freezer.thaw(each.cgroup)
        if gone := self._gone(notice):
            if not notice.claimed:
                return need.trigger is Trigger.MANUAL  # it ended by itself
            self._record_end(config, notice, gone, time.monotonic() - began)
            return gone
        if why is None and need.trigger is Trigger.CPU_STARVATION and not manager.kill_starved:
            why = "its manager did not end it, and kill_starved is off"
        if why is None and need.trigger.only_asks:
            why = "its manager did not end it"
        if why is None:
            return True
        if not need.trigger.only_asks:
            self.kept_at = self.kept_at | {job.group: time.monotonic()}
        message = f"{job.name} of group {job.group} stays: {why}"
        events.record("evict.kept", message, job=job.name, group=job.group, notice=number)
        return False

    def _counted_from(self, group: str, need: Need, now: float) -> float:
        """One shortage of memory gets one delay, however many small jobs end during it."""
        is_short = need.trigger.is_for_memory and not need.trigger.only_asks
        return self._short_since.setdefault(group, now) if is_short else now

    def note_memory(self, short: bool) -> None:
        """For the loop, when memory becomes short or stops being so."""
        if short and time.monotonic() - self._short_at >= _RELIEF_SECONDS:
            self._short_since = {}
        self._steps.memory_short, self._short_at = short, time.monotonic()

    def _enlist(self, notice: Notice, host: HostState) -> None:
        """Any job of the group may go in the victim's place, unless the notice is exact."""
        cgroups, job = self._context.cgroups, notice.victim.job
        group = host.layout.groups.get(job.group)
        others = group.jobs if group and not notice.need.trigger.is_exact else ()
        new = (each for each in (job, *others) if each not in notice.eligible)
        notice.eligible = notice.eligible | {
            each: measured(cgroups, host.config, each)
            for each in new
            if each == job or self._steps.running(each)
        }
        notice.identities |= {
            each: self._steps.identify(each) for each in notice.eligible.keys() - notice.identities
        }

    def _wait(self, config: Config, notice: Notice) -> str | None:
        """Returns why the job need no longer go, if that is so."""
        steps, trigger = self._steps, notice.need.trigger
        began = time.monotonic()
        while (
            (now := time.monotonic()) < notice.until
            and not self._gone(notice)
            and not still_fills(notice.need)
        ):
            if steps.called_off(notice.need):
                return "its eviction was called off"
            if steps.memory_short or critical(config):
                if trigger.can_wait:
                    return "memory needs an eviction first"
                if critical(config) or (trigger.is_exact and now - began >= config.evict.grace):
                    break
            elif trigger.is_for_memory and not notice.frozen and now - self._short_at >= _RELIEF_SECONDS:
                return "memory is no longer short"
            if notice.claimed and trigger.is_for_memory and any(map(steps.gone, notice.eligible)):
                break  # asking that also frees the memory of processes that the manager has killed
            steps.stopping.wait(_POLL_SECONDS)
            self._enlist(notice, self._context.host())
        return None

    def _gone(self, notice: Notice) -> Job | None:
        """A cgroup counts as populated for a moment after it has stopped listing a process that is dying."""
        return next((job for job in notice.eligible if not self._steps.running(job)), None)

    def _record_end(self, config: Config, notice: Notice, job: Job, seconds: float) -> None:
        ended, identity = notice.eligible[job], notice.identities[job]
        facts: dict[str, Any] = describe(ended, identity, notice.need, config) | {
            "memory": int(ended.frees),
            "notice": notice.id,
        }
        who, record = in_words(job, identity), self._context.events.record
        message = f"evicting {who} through its manager: {notice.need.reason}"
        record("evict.start", message, level="warning", applied=True, **facts)
        tell_units(self._context, job, message)
        record("evict.end", f"{who} was ended by its manager", **facts, **ending(seconds, by_manager=True))

    def open_notice(self, group: str) -> dict[str, Any] | None:
        """The notice that still awaits the end of one of the group's jobs."""
        with self._lock:
            notice, now = self._notice, time.monotonic()
        if notice is None or notice.victim.job.group != group or now >= notice.until or self._gone(notice):
            return None
        return {
            "id": notice.id,
            "job": notice.victim.job.name,
            "exact": notice.need.trigger.is_exact,
            "trigger": notice.need.trigger,
            "reason": notice.need.reason,
            "claimed": notice.claimed,
            "seconds_left": round(notice.until - now, 2),
        }

    def claim(self, group: str, number: int, seconds: float | None) -> float:
        """Returns the time granted. None asks for all that is allowed, and 0 hands the notice back."""
        with self._lock:
            notice, now = self._open(group, number), time.monotonic()
        notice.claimed = seconds != 0
        notice.until = notice.limit if seconds is None else min(notice.limit, now + seconds)
        return round(notice.until - now, 2)

    def act(self, number: int, job: Job, kill: bool) -> None:
        """Freezes a job until the notice closes, or kills it. A job that is frozen already stays so."""
        with self._lock:
            notice = self._open(job.group, number)
            if not notice.claimed:
                raise ColodError(f"notice {number} is not claimed", "POST /v1/manager/claim first")
            if kill:
                self._signals.kill(job.cgroup)
                self._freezer.thaw(job.cgroup)
            elif self._freezer.can_freeze(job.cgroup):
                self._freezer.freeze(job.cgroup)
                notice.frozen.append(job)

    def _open(self, group: str, number: int) -> Notice:
        notice, now = self._notice, time.monotonic()
        if notice is None or (notice.id, notice.victim.job.group) != (number, group) or now >= notice.until:
            raise ColodError(f"notice {number} is not open", "GET /v1/manager gives the one that is")
        return notice
