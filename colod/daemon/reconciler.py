"""One pass that brings cgroups and standing values in line with the config."""

from collections.abc import Sequence
from functools import reduce

from colod.cgroups.listings import Listings
from colod.config import Config
from colod.cores.reserver import Reserver
from colod.drivers.base import Driver
from colod.feature import Context, Feature
from colod.members.adoption import Adoptions
from colod.members.anchors import Anchors
from colod.members.builder import Builder
from colod.members.jobs import Jobs
from colod.members.misplaced import Misplaced
from colod.members.presets import highest_ceiling, presets
from colod.members.sessions import Sessions
from colod.members.survey import Surveyor
from colod.members.timers import Timers
from colod.memory.lowering import Lowering
from colod.model.layout import Cgroup, JobKind, Layout, World
from colod.model.standing import Controllers, Standing
from colod.sense import describe_host


class Reconciler:
    """For the keeper's thread. Others read `world`, `controllers` and `problems`, which are replaced whole."""

    def __init__(
        self, config: Config, context: Context, driver: Driver, jobs: Jobs, features: Sequence[Feature]
    ) -> None:
        self.world = World(config)
        self.controllers = Controllers()
        self.problems: list[str] = []
        self.timers = Timers(context.systemd)
        # The loop's word that BE has no CPU ceiling, though its threshold is fixed.
        self.ceiling_lifted = False
        self._context = context
        self._features = features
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
        self._lowering = Lowering(context.cgroups, context.journal)
        self.moved = False  # the last pass moved processes, so its layout is out of date
        self._standing = Standing()
        self._misplaced: list[str] = []

    def reconcile(self, config: Config, thorough: bool = False) -> None:
        """A `thorough` pass also checks every hierarchy, and every process's place in it."""
        cgroups, before, acting = self._context.cgroups, self.world, not self._context.dry_run
        trees = cgroups.trees
        cgroups.refresh()
        thorough = self._reserver.begin(config, thorough)
        enabled = [feature for feature in self._features if feature.switches(config).enabled]
        controllers = reduce(
            Controllers.union, (feature.controllers(config) for feature in enabled), Controllers()
        )
        if config.only_observes:  # any other controller would change how the kernel shares things out
            controllers = Controllers(controllers.be & {"cpuacct"}, controllers.ls & {"cpuacct"})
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
        layout = self._surveyor.survey(config)
        for feature in enabled:
            layout = feature.amend(config, layout)
        self._listings.prune()
        # On v2, what the kernel lacks shows only once the first round has enabled a controller.
        for _ in range(2):
            host, seating = describe_host(config, cgroups, layout), self._reserver.survey(config, layout)
            world = World(config, layout, host, seating)
            changed = world != self.world
            if changed or config is not self.world.config:
                self.world = world  # Each feature works through a new world, on the loop.
            if changed or thorough:
                self._decide(world, enabled)
            if acting:
                self._reserver.apply(world)
                bound = Standing() if self.ceiling_lifted else highest_ceiling(world)
                self._context.actuator.stand(self._lowering.safe(self._standing, config).union(bound))
                self._context.deferred[:] = list(self._lowering.deferred.values())
            if world.host == before.host and not thorough:
                break
        if acting:
            if thorough or _units(layout) != _units(before.layout):
                self._misplaced = self._builder.align(layout, controllers)
            elif host.controllers.get("cpuset") == 1 and "cpuset" in controllers.ls:
                problems += self._builder.align_units(layout, controllers, seating.seats)
            strays = self._builder.strays(layout)
            problems += self._follow_units(world, strays) if self._has_units else []
            self._builder.take_down(strays)
            self._reserver.finish(world, thorough)
            self._note_drift()
        self.problems = problems + self._misplaced + list(filter(None, [self.timers.problem]))

    def _follow_units(self, world: World, strays: list[Cgroup]) -> list[str]:
        """Deals with the places that systemd has put work in, where those are not its group's."""
        returned, problems = self._sessions.follow(world, self.controllers.be)
        released, more = self._wrong_slices.release(world, strays, self.controllers.ls)
        self.moved = returned or released
        return problems + more + self._anchors.keep(world.layout, self.controllers.be)

    def _decide(self, world: World, enabled: list[Feature]) -> None:
        before = {*self._standing.wants, *self._standing.presets}
        # The real world comes last, since a feature may remember what it was asked about.
        ahead = presets(world, lambda awake: _ask(awake, enabled))
        standing = self._standing = _ask(world, enabled).union(ahead)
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


def _ask(world: World, enabled: list[Feature]) -> Standing:
    standing = Standing()
    for feature in enabled:
        asked = feature.standing(world)
        if not world.config.only_observes:
            acts = feature.switches(world.config).acts
            standing = standing.union(asked if acts else Standing((), asked.accounting))
    return standing


def _units(layout: Layout) -> set[int]:
    return {
        job.cgroup.inode for group in layout.groups.values() for job in group.jobs if job.kind is JobKind.UNIT
    }
