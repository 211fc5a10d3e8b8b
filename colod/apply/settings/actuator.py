"""Applies standing values through every means that they need, and undoes them."""

from collections.abc import Callable
from contextlib import ExitStack

from colod.apply.evict.failures import Failures
from colod.apply.journal import Journal, PropertyRecord, ScoreRecord, TasksRecord, ValueRecord
from colod.apply.settings.bursts import Bursts
from colod.apply.settings.channel import STANDING
from colod.apply.settings.containers import ContainerCgroups
from colod.apply.settings.edits import Edits
from colod.apply.settings.properties import Properties
from colod.apply.settings.values import Values
from colod.apply.tasks.idle import IdleTasks
from colod.apply.tasks.scores import OomScores
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel.affinity import pinning_kept
from colod.host.systemd.bus import BusError, Systemd
from colod.model.layout import Cgroup
from colod.model.settings import CPU_IDLE, Manager, Property, Want, named
from colod.model.standing import Standing

_FLUSH_SECONDS = 10.0


class Actuator:
    """Moving ceilings go straight to `values`, from any thread. The methods here block."""

    def __init__(self, cgroups: Cgroups, journal: Journal, systemd: Systemd) -> None:
        self.values = Values(cgroups, journal)
        self.tasks = IdleTasks(cgroups, journal)
        self.scores = OomScores(cgroups, journal)
        self.containers = ContainerCgroups(cgroups, journal, systemd)
        self.properties = Properties(systemd, journal, cgroups, self.containers.note)
        self.bursts = Bursts(cgroups, journal, systemd, self.values)
        self.edits = Edits(systemd, journal)
        self.failures = Failures(cgroups, journal, systemd)
        self._cgroups = cgroups
        self._journal = journal
        self.systemd = systemd
        self._standing = Standing()
        self._inherited = bool(journal.all(ValueRecord))  # from a daemon that crashed
        self._mirrored: list[tuple[Cgroup, Property]] | None = None

    def stand(self, standing: Standing) -> None:
        """Brings the standing values into force. It is cheap when nothing has changed."""
        if standing != self._standing:
            self._standing, self._mirrored = standing, None
            idle = (want.cgroup for want in standing.wants if want.setting is CPU_IDLE)
            self.properties.note_weights(cgroup for cgroup in idle if not cgroup.owned)
            self.values.want(STANDING, standing.wants)
        if self._inherited:
            # Values go back before properties do: systemd cannot write a unit's weight while it is still idle.
            self._inherited = False
            self.values.verify_all(count=False)
        self.tasks.sync(standing.idle_tasks, standing.idle_io)
        self.scores.sync(standing.oom_scores)
        self.bursts.sync()
        self.failures.sweep()
        try:
            if self._mirrored is None:
                self._mirrored = self._mirror(standing)
        except BusError as error:
            self.properties.problems = [str(error)]
            return
        with self._cpuset_switch(any(item.name == "AllowedCPUs" for _, item in self._mirrored)):
            changed = self.properties.sync(self._mirrored)
            self.containers.mend()
            if changed:
                # systemd has just rewritten every file of those units, moving ceilings included.
                self.values.verify_all(count=False)
        self.values.retry()

    def release(self, pid: int, path: str) -> None:
        """Gives a process that is leaving the cgroup at `path` its own values back.

        Call it before the move: after a kill, nothing would lead to a process that had already left.
        """
        self.tasks.release(pid, path)
        self.scores.release(pid, path)

    def _mirror(self, standing: Standing) -> list[tuple[Cgroup, Property]]:
        found = list(standing.accounting)
        for want in (*standing.wants, *standing.presets):
            if want.cgroup.unit and (tree := self._cgroups.tree(want.setting.controller)):
                manager = Manager(self.systemd.version(), tree.v1)
                if item := want.setting.property(want.value, manager):
                    found.append((want.cgroup, item))
        return found

    def _cpuset_switch(self, wanted: bool) -> ExitStack:
        """Guards threads' own affinity if systemd is about to switch the cpuset controller on or off."""
        stack = ExitStack()
        if wanted != any(record.name == "AllowedCPUs" for record in self._journal.all(PropertyRecord)):
            stack.enter_context(pinning_kept())
            # systemd applies the change to the parent after it has replied, but before its next reply.
            stack.callback(self.systemd.ping)
        return stack

    def undo(self, stays: Callable[[Cgroup], bool]) -> list[str]:
        """Undoes all that the journal holds, but for the standing values of cgroups that `stays` picks.

        Call it on a new Actuator, of which nothing is wanted yet. Returns what could not be undone.
        """
        problems = self.bursts.undo()
        self.failures.sweep(everything=True)
        self.values.want(STANDING, self._kept(stays))
        self.values.verify_all(count=False)
        self.values.flush(_FLUSH_SECONDS)
        for tasks in self._journal.all(TasksRecord):
            if not stays(tasks.cgroup):
                self.tasks.restore(tasks)
        for scores in self._journal.all(ScoreRecord):
            if not stays(scores.cgroup):
                self.scores.restore(scores)
        records = self.properties.records()
        with self._cpuset_switch(any(r.name == "AllowedCPUs" and stays(r.cgroup) for r in records)):
            for record in records:
                try:
                    if not stays(record.cgroup):
                        self.properties.restore(record)
                except BusError as error:
                    problems.append(f"{record.cgroup.unit}: {error}")
        self.containers.mend()
        self.values.verify_all(count=False)
        self.values.flush(_FLUSH_SECONDS)
        return problems + self.values.problems()

    def _kept(self, stays: Callable[[Cgroup], bool]) -> list[Want]:
        kept = []
        for record in self._journal.all(ValueRecord):
            setting = named(record.name)
            tree = self._cgroups.tree(setting.controller) if setting else None
            if not (setting and tree and record.standing is not None):
                continue
            if stays(record.cgroup) and self.values.intact(setting, record):
                value = setting.codec.parse(record.standing, tree.v1)
                kept.append(Want(record.cgroup, setting, value, "it still holds processes"))
        return kept

    def problems(self, controllers: frozenset[str]) -> list[str]:
        """Why values of these controllers, or any property, are not in force."""
        tasks = self.tasks.problems if controllers & {"cpu", "io"} else []
        scores = self.scores.problems if "memory" in controllers else []
        return self.properties.problems + self.values.problems(controllers) + tasks + scores
