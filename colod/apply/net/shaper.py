"""Keeps the hooks on the links in line with the config and with the links themselves."""

import time
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

from colod.errors import ColodError
from colod.apply.context import Context
from colod.model.layout import HostState
from colod.apply.net.classifier import Classifier
from colod.apply.net.veths import hooked
from colod.apply.net.veths import is_veth_hook
from colod.control.net.kinds import classified
from colod.control.net.kinds import kind_of
from colod.host.net.links import Changes
from colod.host.net.links import wanted_links
from colod.apply.net.managed import ManagedLink
from colod.apply.net.managed import describe
from colod.apply.net.managed import needs
from colod.control.net.plan import LinkPlan
from colod.model.status import Problem
from colod.control.net.plan import plan

if TYPE_CHECKING:
    from colod.apply.net.rtnl import Rtnl

# A survey follows each change that the kernel announces, but no faster than the first of these.
_SOONEST_SECONDS, _SURVEY_SECONDS = 1.0, 5.0
_RETRY_SECONDS = 10.0
_KEEPS_TRYING = "remove the cause; colod keeps trying"


class View(NamedTuple):
    links: tuple[dict[str, Any], ...] = ()
    problems: tuple[Problem, ...] = ()
    surveyed: bool = False
    unhooked: bool = False  # some of the links have no filter


def problem_of(error: ColodError | OSError) -> Problem:
    if isinstance(error, ColodError):
        return Problem(error.message, error.hint or _KEEPS_TRYING)
    return Problem(error.strerror or str(error), _KEEPS_TRYING)


class Shaper:
    """For one thread, since netlink can block. Others read `view`, `engaged` and `classifier`."""

    def __init__(self, context: Context) -> None:
        self.view = View()
        self.classifier: Classifier | None = None
        self._context = context
        self.engaged = bool(hooked(context.journal))
        self._links: dict[int, ManagedLink] = {}
        self._plans: list[LinkPlan] = []
        self._problems: list[Problem] = []
        self._failed: dict[int, tuple[LinkPlan, float, Problem]] = {}
        self._rtnl: Rtnl | None = None
        self._changes: Changes | None = None
        self._host: HostState | None = None
        self._surveyed_at = 0.0
        self._stale = self._paused = False

    def step(self, host: HostState, paused: bool) -> None:
        before, self._host, config = self._host, host, host.config.net
        failures = []
        if before is not None and config is before.config.net:
            failures += self._tick(host, paused)  # first, so that a survey never delays a cut
        try:
            self._stale |= bool(self._changes and self._changes.happened())
            age = time.monotonic() - self._surveyed_at
            fresh = before is None or host.config is not before.config or paused != self._paused
            self._paused = paused
            if fresh or age >= (_SOONEST_SECONDS if self._stale else _SURVEY_SECONDS):
                self._stale, self._surveyed_at = False, time.monotonic()
                self._survey(host)
                self._name_cgroups(host)
            elif before and host.layout is not before.layout:
                self._name_cgroups(host)
        except (ColodError, OSError) as error:
            self._problems = [problem_of(error)]
        unhooked = [p for p in self._plans if p.link.index not in self._links.keys() | self._failed.keys()]
        links = (*(link.figures() for link in self._links.values()), *map(describe, unhooked))
        self.engaged = bool(hooked(self._context.journal))
        self.view = View(links, (*self._problems, *failures), True, bool(unhooked))

    def _tick(self, host: HostState, paused: bool) -> list[Problem]:
        failures = []
        for link in self._links.values():
            try:
                link.tick(host.config.net, paused)
            except (ColodError, OSError) as error:
                failures.append(problem_of(error))
                self._stale = True
        return failures

    def _survey(self, host: HostState) -> None:
        config, needed = host.config.net, host.config.net.enabled and classified(host)
        if needed and not self._changes:
            self._changes = Changes()
        links = wanted_links(config) if needed else {}
        self._plans, problems = plan(config, links, bool(host.layout.be_groups()))
        if not self._context.dry_run:
            problems += self._follow(host, {each.link.index: each for each in self._plans})
        self._problems = problems

    def _follow(self, host: HostState, plans: dict[int, LinkPlan]) -> list[Problem]:
        acts, problems = host.config.net.acts, []
        for index, link in list(self._links.items()):
            name = link.plan.link.name
            if index not in plans or not link.fits(plans[index], acts):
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
        context, link, acts = self._context, plan.link, host.config.net.acts
        from colod.apply.net.hooks import Hooks
        from colod.apply.net.hooks import has_clsact

        if (self._paused or not acts) and not has_clsact(self._socket(), link.index):
            return  # adding one stops the link for a moment
        classifier = self._load()
        self._name_cgroups(host)  # or BE's first packets would count as the services'
        hooks = Hooks(self._socket(), context.journal, host.config.daemon.prefix, link.name, link.index)
        try:
            classifier.add(link)
            hooks.attach(needs(plan, acts), link.mtu, classifier.programs)
            # Count first: the first ceiling comes from a measurement.
            classifier.direct(link, 0, (), bool(plan.bands), {})
            self._links[link.index] = ManagedLink(plan, acts, hooks, classifier, context.events, context.tape)
        except (ColodError, OSError):
            classifier.remove(link)
            with suppress(ColodError):  # the next attempt tries again
                hooks.clear()
            raise
        context.events.record(
            "net.link", f"{'managing' if acts else 'observing'} {link.name}", link=link.name
        )

    def _release(self, index: int, why: str) -> None:
        link = self._links.pop(index)
        self._load().remove(link.plan.link)
        self._context.events.record("net.link", why, link=link.plan.link.name)

    def _undo_strays(self, host: HostState, plans: dict[int, LinkPlan]) -> list[Problem]:
        """Undoes the records of links that were let go of, by this daemon or by one that crashed."""
        journal, problems = self._context.journal, []
        for record in hooked(journal):
            from colod.apply.net.hooks import is_for
            from colod.apply.net.hooks import undo

            try:
                if not (is_for(record, plans) or is_veth_hook(record, host.config.daemon.prefix)):
                    undo(self._socket(), journal, record)
            except ColodError as error:
                problems.append(problem_of(error))
        return problems

    def _name_cgroups(self, host: HostState) -> None:
        if self.classifier and self.classifier.cgroups:
            kinds = ((group, kind_of(group)) for group in host.layout.groups.values())
            self.classifier.cgroups.replace(
                {(each.inode,): kind for group, kind in kinds if kind for each in group.cgroups if each.inode}
            )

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
