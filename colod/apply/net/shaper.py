"""Keeps the hooks on the links in line with what is desired."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from colod.apply.context import Context
from colod.apply.net.classifier import Classifier
from colod.apply.net.managed import ManagedLink, needs
from colod.apply.net.veths import hooked, is_veth_hook
from colod.control.net.desired import LinkLimits
from colod.control.net.kinds import Kind, kind_of
from colod.control.net.plan import LinkPlan
from colod.core.readings.links import Hooked, Side
from colod.errors import ColodError
from colod.host.net.links import Changes
from colod.model.layout import HostState, Layout
from colod.model.status import KEEPS_TRYING, Problem

if TYPE_CHECKING:
    from colod.apply.net.rtnl import Rtnl

# A survey follows each change that the kernel announces, but no faster than the first of these.
_SOONEST_SECONDS, _SURVEY_SECONDS = 1.0, 20.0
_RETRY_SECONDS = 10.0


class Orders(NamedTuple):
    plans: dict[int, LinkPlan] = {}  # by index
    marks: dict[Kind, int] | None = None  # None: the links get no queues, and traffic is only counted
    limits: LinkLimits | None = None

    @property
    def queued(self) -> bool:
        return self.marks is not None

    @property
    def adds(self) -> bool:
        """Whether a link may be given a clsact qdisc, which stops it for a moment."""
        return self.limits is not None


def problem_of(error: ColodError | OSError) -> Problem:
    if isinstance(error, ColodError):
        return Problem(error.message, error.hint or KEEPS_TRYING)
    return Problem(error.strerror or str(error), KEEPS_TRYING)


class Shaper:
    """For one thread, since netlink can block. Others read `report`, `engaged` and `classifier`, and call `counts`."""

    def __init__(self, context: Context) -> None:
        self.report = Hooked()
        self.classifier: Classifier | None = None
        self.engaged = bool(hooked(context.journal))
        self._context = context
        self._links: dict[int, ManagedLink] = {}
        self._problems: list[Problem] = []
        self._failed: dict[int, tuple[LinkPlan, float, Problem]] = {}
        self._rtnl: Rtnl | None = None
        self._changes: Changes | None = None
        self._orders = Orders()
        self._named: tuple[Layout | None, frozenset[int]] = None, frozenset()
        self._surveyed_at = 0.0
        self._stale = False

    def step(self, host: HostState, orders: Orders) -> None:
        before, self._orders = self._orders, orders
        failures = self._enforce()  # first, so that a survey never delays a cut
        try:
            self._stale |= bool(self._changes and self._changes.happened())
            age = time.monotonic() - self._surveyed_at
            same = (orders.plans, orders.queued, orders.adds) == (before.plans, before.queued, before.adds)
            if not same or age >= (_SOONEST_SECONDS if self._stale else _SURVEY_SECONDS):
                self._stale, self._surveyed_at = False, time.monotonic()
                self._changes = self._changes or (Changes() if orders.plans else None)
                self._problems = self._follow(host, orders.plans)
                self.engaged, failures = bool(hooked(self._context.journal)), self._enforce()
            self._name_cgroups(host)
        except (ColodError, OSError) as error:
            self._problems, self.engaged = [problem_of(error)], True
        self.report = Hooked(
            {index: link.queues() for index, link in self._links.items()},
            frozenset(orders.plans.keys() - self._links.keys() - self._failed.keys()),
            (*self._problems, *failures),
        )

    def counts(self) -> dict[Side, tuple[int, int]]:
        """The bytes so far of BE, and of all others."""
        found: dict[Side, tuple[int, int]] = {}
        for each in list(self._links.values()):
            with suppress(FileNotFoundError):  # it has just been let go of
                usage = self._load().usage(each.plan.link)
                found |= {Side(each.plan.link.index, way): usage[way] for way in each.plan.bands}
        return found

    def _enforce(self) -> list[Problem]:
        failures = []
        for link in self._links.values():
            try:
                link.enforce(self._orders.limits, self._orders.marks or {})
            except (ColodError, OSError) as error:
                failures.append(problem_of(error))
                self._stale = True
        return failures

    def _follow(self, host: HostState, plans: dict[int, LinkPlan]) -> list[Problem]:
        problems = []
        for index, link in list(self._links.items()):
            name = link.plan.link.name
            if index not in plans or not link.fits(plans[index], self._orders.queued):
                self._release(index, f"let go of {name}, since it or the config has changed")
            elif not link.hooks.intact():
                self._release(index, f"something else changed the filters or queues of {name}; building anew")
            else:
                link.plan = plans[index]
                problems += link.bypasses()
        problems += self._undo_strays(host, plans)
        self._failed = {
            index: failure
            for index, failure in self._failed.items()
            if failure[0] == plans.get(index) and time.monotonic() < failure[1]
        }
        for index in plans.keys() - self._links.keys() - self._failed.keys():
            try:
                self._hook(host, plans[index])
            except (ColodError, OSError) as error:
                self._failed[index] = plans[index], time.monotonic() + _RETRY_SECONDS, problem_of(error)
        return problems + [problem for _, _, problem in self._failed.values()]

    def _hook(self, host: HostState, plan: LinkPlan) -> None:
        context, link, queued = self._context, plan.link, self._orders.queued
        from colod.apply.net.hooks import Hooks, has_clsact

        if not (self._orders.adds or has_clsact(self._socket(), link.index)):
            return
        classifier = self._load()
        self._name_cgroups(host)  # or BE's first packets would count as the services'
        hooks = Hooks(self._socket(), context.journal, host.config.daemon.prefix, link.name, link.index)
        try:
            classifier.add(link)
            hooks.attach(needs(plan, queued), link.mtu, classifier.programs)
            # Count first: the first ceiling comes from a measurement.
            classifier.direct(link, 0, (), bool(plan.bands), {})
            self._links[link.index] = ManagedLink(plan, queued, hooks, classifier)
        except (ColodError, OSError):
            classifier.remove(link)
            with suppress(ColodError):  # the next attempt tries again
                hooks.clear()
            raise
        context.events.record(
            "net.link", f"{'managing' if queued else 'observing'} {link.name}", link=link.name
        )

    def _release(self, index: int, why: str) -> None:
        link = self._links.pop(index)
        self._load().remove(link.plan.link)
        self._context.events.record("net.link", why, link=link.plan.link.name)

    def _undo_strays(self, host: HostState, plans: dict[int, LinkPlan]) -> list[Problem]:
        """Undoes the records of links that were let go of, by this daemon or by one that crashed."""
        journal, problems = self._context.journal, []
        for record in hooked(journal):
            from colod.apply.net.hooks import is_for, undo

            try:
                if not (is_for(record, plans) or is_veth_hook(record, host.config.daemon.prefix)):
                    undo(self._socket(), journal, record)
            except ColodError as error:
                problems.append(problem_of(error))
        return problems

    def _name_cgroups(self, host: HostState) -> None:
        held = self._orders.limits.held if self._orders.limits else frozenset()
        named = host.layout is self._named[0] and held == self._named[1]
        if self.classifier and self.classifier.cgroups and not named:
            kinds = ((group, kind_of(group)) for group in host.layout.groups.values())
            self.classifier.cgroups.replace(
                {
                    (each.inode,): kind
                    for group, kind in kinds
                    if kind
                    for each in (*group.cgroups, *group.manager)
                    if each.inode
                }
                | {(inode,): Kind.HELD for inode in held}
            )
            self._named = host.layout, held

    def _load(self) -> Classifier:
        if self.classifier is None:
            try:
                self.classifier = Classifier(v2=self._context.cgroups.unified is not None)
            except OSError as error:
                raise ColodError(
                    f"the packet classifier does not load: {error.strerror}",
                    "it needs libbpf, Linux 5.10 or newer, and the right to call bpf()",
                ) from None
        return self.classifier

    def _socket(self) -> "Rtnl":
        from colod.apply.net.rtnl import Rtnl

        self._rtnl = self._rtnl or Rtnl()
        return self._rtnl

    def close(self) -> None:
        """Lifts every ceiling. The hooks are left to the journal."""
        for link in self._links.values():
            self._load().remove(link.plan.link)
        if self._rtnl:
            self._rtnl.close()
        if self._changes:
            self._changes.close()
