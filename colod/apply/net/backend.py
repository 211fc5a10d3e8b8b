"""The backend for tc and the packet classifier. One thread shapes the links, and another sorts the sockets."""

import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec.structs import replace

from colod.apply.backend import Backend, failures
from colod.apply.context import Context
from colod.apply.journal import Journal, LinkRecord, NetClassRecord
from colod.apply.net import netcls
from colod.apply.net.members import Adopter, Sweeper
from colod.apply.net.shaper import Orders, Shaper, problem_of
from colod.apply.net.veths import VethHooks
from colod.control.net.desired import Counting, LinkLimits, Queueing
from colod.core.readings.links import Hooked
from colod.errors import ColodError
from colod.host.cgroups.mounts import Cgroups
from colod.host.systemd.bus import Systemd
from colod.model.layout import HostState
from colod.model.settings import NET_CLASS
from colod.model.status import Problem
from colod.worker import Worker

_STEP_SECONDS = 1.9
_MEMBERS_SECONDS, _LONGEST_REST = 3.0, 10.0
# A look at the members waits this many times the cost of the last, so that it cannot fill a CPU.
_REST_WHEN_CHANGED, _REST_OTHERWISE = 20, 500
_STOP_SECONDS = 10.0
_MEMBERS = "net members"  # a source of wants


class NetBackend(Backend):
    takes = (Counting, Queueing, LinkLimits)

    def __init__(self, context: Context, changed: Callable[[], None]) -> None:
        self.shaper = Shaper(context)
        self._context = context
        self._changed = changed
        self._orders = Orders()
        self._shaping, self._sorting = Worker("net"), Worker("net members")
        self._members: Adopter | Sweeper | None = None
        self._veths = VethHooks(context.journal)
        self._uncovered: list[Problem] = []
        self._stepped: HostState | None = None
        self._sorted: tuple[HostState | None, bool] = None, False  # with whether any link was hooked
        self._has_members = bool(context.journal.all(NetClassRecord))
        self._step_due = self._sorted_at = self._sort_cost = 0.0

    def apply(
        self, host: HostState, feature: str, desired: Sequence[Counting | Queueing | LinkLimits]
    ) -> None:
        self._orders = Orders(
            {plan.link.index: plan for each in desired if isinstance(each, Counting) for plan in each.plans},
            next((each.marks for each in desired if isinstance(each, Queueing)), None),
            next((each for each in desired if isinstance(each, LinkLimits)), None),
        )
        self._step(host, time.monotonic())

    def maintain(self, host: HostState, now: float) -> None:
        if host is not self._stepped or now >= self._step_due:
            self._step(host, now)
        hooked = bool(self.shaper.report.links)
        if host is self._sorted[0] and hooked == self._sorted[1]:
            rest = max(_MEMBERS_SECONDS, self._sort_cost * _REST_OTHERWISE)
        else:
            rest = self._sort_cost * _REST_WHEN_CHANGED
        if (self.shaper.engaged or self._has_members) and now >= self._sorted_at + min(rest, _LONGEST_REST):
            self._sorted, self._sorted_at = (host, hooked), now
            self._sorting.submit(partial(self._reporting, self._sort, host, self._orders), "sort")

    def _step(self, host: HostState, now: float) -> None:
        if self._orders.plans or self.shaper.engaged or self.shaper.report != Hooked():
            self._stepped, self._step_due = host, now + _STEP_SECONDS
            self._shaping.submit(partial(self._reporting, self.shaper.step, host, self._orders), "step")

    def _reporting(self, work: Callable[[HostState, Orders], None], host: HostState, orders: Orders) -> None:
        before = self.report()
        work(host, orders)
        if self.report() != before:
            self._changed()

    def _sort(self, host: HostState, orders: Orders) -> None:
        cgroups, journal, classifier = self._context.cgroups, self._context.journal, self.shaper.classifier
        cost, prefix, values = time.thread_time(), host.config.daemon.prefix, self._context.actuator.values
        try:
            # On v1, sorting moves processes, which an observer must not.
            if (orders.queued or cgroups.unified) and classifier and orders.plans:
                self._has_members = True
                if self._members is None and cgroups.unified and classifier.adopted:
                    self._members = Adopter(cgroups.unified, classifier.adopted)
                self._members = self._members or Sweeper(cgroups, journal)
                problems = self._members.sync(host)
                if isinstance(self._members, Sweeper):
                    values.want(_MEMBERS, self._members.wants)
                managed = [plan.link.name for plan in orders.plans.values()]
                self._uncovered = problems + self._veths.sync(
                    prefix, self._members.elsewhere, classifier, managed, orders.adds
                )
            else:
                values.want(_MEMBERS, ())
                left = [*netcls.undo_all(cgroups, journal), *self._veths.clear(prefix)]
                self._has_members, self._uncovered = bool(left), []
        except (ColodError, OSError) as error:
            cause, remedy = problem_of(error)
            self._uncovered = [Problem(f"cannot tell which sockets are BE's: {cause}", remedy)]
        self._sort_cost = time.thread_time() - cost

    def report(self) -> Hooked | None:
        if self._context.dry_run:
            return None
        hooked, refusals = self.shaper.report, self._context.actuator.values.problems_of(NET_CLASS)
        return replace(hooked, problems=(*hooked.problems, *self._uncovered, *map(Problem, refusals)))

    def problems(self, feature: str) -> list[Problem]:
        return failures(self._shaping, self._sorting)

    def close(self) -> None:
        if self._stepped:
            self._shaping.submit(self.shaper.close, "step")
        if self._has_members:
            self._sorting.submit(self._veths.close, "sort")
        for worker in (self._shaping, self._sorting):
            worker.wait(_STOP_SECONDS)

    @classmethod
    def undo(cls, cgroups: Cgroups, journal: Journal, systemd: Systemd, keep_standing: bool) -> list[str]:
        problems = []
        if any(not (keep_standing and record.stripped) for record in journal.all(LinkRecord)):
            from colod.apply.net import hooks  # It loads pyroute2.

            problems = hooks.undo_all(journal, keep_clsact=keep_standing)
        return problems + netcls.undo_all(cgroups, journal)
