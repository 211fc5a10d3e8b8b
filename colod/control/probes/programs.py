"""Has the operator's own eBPF programs read, and tells which were refused."""

from colod.config import Config
from colod.config.keys import FeatureTable
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.snapshot import Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, Problem, State, degraded

_READ_SECONDS = 2.0
Told = dict[str, Problem | None]


class ProgramsController(Controller[Told]):
    name = "programs"
    passive = True

    def switches(self, config: Config) -> FeatureTable:
        return FeatureTable(config.probes.enabled)

    def start(self) -> Told:
        return {}

    def needs(self, state: Told, host: HostState, snapshot: Snapshot) -> Needs:
        return {Source.PROGRAMS: _READ_SECONDS} if host.config.probes.programs else {}

    def step(self, state: Told, inputs: Inputs) -> Decision[Told]:
        objects = inputs.snapshot.programs.objects if inputs.snapshot.programs else {}
        notes = [
            Note("programs.refused", problem.cause, {"object": path}, "warning")
            for path, problem in objects.items()
            if problem and problem != state.get(path)
        ]
        return Decision(objects, notes=notes)

    def status(self, state: Told, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        if not host.config.probes.programs:
            return FeatureStatus(State.OFF, "the config names no eBPF program of your own")
        metrics = snapshot.programs.metrics if snapshot.programs else ()
        figures = {
            "objects": {path: problem and problem.cause for path, problem in state.items()},
            "metrics": [metric.name for metric in metrics],
            "omitted": sum(metric.omitted for metric in metrics),
        }
        if problems := list(filter(None, state.values())):
            return degraded(problems, figures)
        reason = f"objects loaded: {len(state)}; metrics: {len(metrics)}"
        return FeatureStatus(State.ACTIVE, reason, figures=figures)
