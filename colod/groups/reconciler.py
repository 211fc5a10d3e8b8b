"""One pass that brings cgroups and standing values in line with the config."""

from collections.abc import Callable

from colod.apply.context import Context
from colod.config import Config
from colod.core.engine import Engine
from colod.groups.containers.engines import Containers
from colod.groups.cores.reserver import Reserver
from colod.groups.drivers.base import Driver
from colod.groups.lowering import Lowering
from colod.groups.members import foreign
from colod.groups.members.adoption import Adoptions
from colod.groups.members.anchors import Anchors
from colod.groups.members.builder import Builder
from colod.groups.members.jobs import Jobs
from colod.groups.members.mirrors import Mirrors
from colod.groups.members.misplaced import Misplaced
from colod.groups.members.presets import highest_ceiling, presets
from colod.groups.members.sessions import Sessions
from colod.groups.members.survey import Surveyor
from colod.groups.members.timers import Timers
from colod.groups.refused_quotas import RefusedQuotas
from colod.host.cgroups.listings import Listings
from colod.host.kernel import cpus
from colod.host.machine import cgroup_support, describe_machine
from colod.model.layout import Cgroup, HostState, JobKind, Layout, Reservations
from colod.model.standing import CgroupControllers, Deferred, Standing


class Reconciler:
    """For the reconciler's thread. Others read its public attributes, which are replaced whole."""

    def __init__(
        self,
        config: Config,
        context: Context,
        driver: Driver,
        jobs: Jobs,
        engine: Engine,
        containers: Containers,
        changed: Callable[[], None],
    ) -> None:
        """`changed` is called with each new `host`."""
        self.host = HostState(config)
        self.deferred: tuple[Deferred, ...] = ()
        self.controllers = CgroupControllers()
        self.problems: list[str] = []
        self.timers = Timers(context.systemd)
        # The loop's word that BE has no CPU ceiling, though its threshold is fixed.
        self.ceiling_lifted = False
        self._context = context
        self._engine = engine
        self._containers = containers
        self._changed = changed
        self._refused = RefusedQuotas(context)
        self._jobs = jobs
        self._builder = Builder(driver, context.journal, jobs)
        self._listings = Listings(context.cgroups)
        self._surveyor = Surveyor(driver, self.timers, self._listings)
        self._reserver = Reserver(config, context, driver)
        self.adoptions = Adoptions(driver, context.journal, context.systemd)
        self._has_units = driver.name == "systemd"
        self._anchors = Anchors(driver, context.systemd)
        self._sessions = Sessions(jobs, self._listings, context.systemd)
        self._wrong_slices = Misplaced(driver, jobs, context.systemd)
        self._mirrors = Mirrors(context.cgroups, context.journal)
        self._lowering = Lowering(context.cgroups, context.journal)
        self.moved = False  # the last pass moved processes, so its layout is out of date
        self._standing = Standing()
        self._misplaced: list[str] = []

    def reconcile(self, config: Config, thorough: bool = False) -> None:
        """A `thorough` pass also checks every hierarchy, and every process's place in it."""
        cgroups, before, acting = self._context.cgroups, self.host, not self._context.dry_run
        trees = cgroups.trees
        cgroups.refresh()
        thorough = self._reserver.begin(config, thorough)
        bare = HostState(config, machine=cgroup_support(cgroups), cores=Reservations(self._reserver.topology))
        controllers = self._engine.cgroup_controllers(bare)
        thorough |= config is not before.config or trees != cgroups.trees or controllers != self.controllers
        self.controllers, problems = controllers, []
        if thorough:
            self._listings.forget()
        if acting:
            problems = self._builder.build(config, controllers, thorough or bool(self.problems))
            self._jobs.announce()
            self._listings.catch_up()
            self._jobs.reap(self._listings)
            self.adoptions.expire(set(config.groups), thorough)
            problems += self._jobs.follow_origins(thorough)
        layout = self._containers.amend(config, self._surveyor.survey(config))
        if any(foreign.named(config)):
            owners = foreign.Owners(config, layout, self._surveyor.vital())
            problems += self._mirrors.keep(config, controllers.be, owners) if acting else []
            self._listings.catch_up()
            layout = foreign.amend(config, layout, self._listings, owners)
        elif acting:
            self._mirrors.remove()
        self._listings.prune()
        # On v2, what the kernel lacks shows only once the first round has enabled a controller.
        for _ in range(2):
            machine, reservations = (
                describe_machine(config, cgroups, layout),
                self._reserver.survey(config, layout),
            )
            host = HostState(config, layout, machine, reservations)
            changed = host != self.host
            if changed or config is not self.host.config:
                self.host = host
                self._changed()
            if changed or thorough:
                self._decide(host)
            if acting:
                self._reserver.apply(host)
                bound = Standing() if self.ceiling_lifted else highest_ceiling(host)
                self._context.actuator.stand(self._lowering.safe(self._standing, config).union(bound))
                self.deferred = tuple(self._lowering.deferred.values())
            if host.machine == before.machine and not thorough:
                break
        if acting:
            if thorough or _units(layout) != _units(before.layout):
                self._misplaced = self._builder.align(layout, controllers)
            elif machine.controllers.get("cpuset") == 1 and "cpuset" in controllers.ls:
                problems += self._builder.align_units(layout, controllers, reservations.reserved)
            strays = self._builder.strays(layout)
            problems += self._follow_units(host, strays) if self._has_units else []
            self._builder.take_down(strays)
            self._reserver.finish(host, thorough)
            self._refused.complete(host)
            self._note_drift()
        self.problems = problems + self._misplaced + list(filter(None, [self.timers.problem]))

    def is_settled(self) -> bool:
        """Whether the kernel has announced no change since the last pass, and nothing is being polled for."""
        host, actuator = self.host, self._context.actuator
        self._sessions.take_births()
        failing = self.problems or actuator.properties.problems or actuator.values.problems()
        polled = self.deferred or actuator.tasks.is_due() or host.cores.reserved
        # Only the primary hierarchy announces new cgroups.
        unannounced = host.machine.cgroups != "v2" and any(foreign.named(host.config))
        if failing or polled or unannounced or any(group.cpu_burst for group in host.config.groups.values()):
            return False
        return self._listings.is_current() and cpus.online() == self._reserver.topology.online

    def _follow_units(self, host: HostState, strays: list[Cgroup]) -> list[str]:
        """Deals with the places that systemd has put work in, where those are not its group's."""
        returned, problems = self._sessions.follow(host, self.controllers.be)
        released, more = self._wrong_slices.release(host, strays, self.controllers.ls)
        self.moved = returned or released
        usable = self.controllers.be.intersection(host.machine.controllers)
        return problems + more + self._anchors.keep(host.layout, usable)

    def _decide(self, host: HostState) -> None:
        before = {*self._standing.wants, *self._standing.presets}
        standing = self._standing = self._engine.standing(host).union(presets(host, self._engine.standing))
        for want in (*standing.wants, *standing.presets) if self._context.dry_run else ():
            if want not in before:
                value = want.setting.codec.format(want.value, False)
                message = f"would set {want.setting.name} to {value} on {want.cgroup.path}: {want.reason}"
                self._context.events.record("standing", message)

    def _note_drift(self) -> None:
        drifted = self._context.actuator.values.take_drifted()
        for _, path in drifted:
            self._context.actuator.properties.doubt(path)
        if drifted:
            name, path = drifted[0]
            more = f", and {len(drifted) - 1} more" if len(drifted) > 1 else ""
            message = f"something else changed {name} on {path}{more}; put back"
            self._context.events.record("drift", message, level="debug", count=len(drifted))


def _units(layout: Layout) -> set[int]:
    return {
        job.cgroup.inode for group in layout.groups.values() for job in group.jobs if job.kind is JobKind.UNIT
    }
