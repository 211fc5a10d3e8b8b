"""Keeps the probes loaded while there is a service to watch, and tells which back end is in use."""

from typing import Any

from colod.config import Config
from colod.config.probes import BackendName
from colod.control.probes.figures import figures
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.readings.probes import Probed
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.layout import HostState
from colod.model.status import FeatureStatus, State

_REMEDY = "install libbpf; on a kernel without BTF, install python3-bpfcc and the kernel's headers"
# The back end and the failures that the last event told of.
Announced = tuple[str | None, dict[str, str]] | None


def why_blind(config: Config, probed: Probed | None) -> str | None:
    """Why no controller can count on an alarm."""
    if not config.probes.acts:
        return "the probes only observe" if config.probes.enabled else "the probes are disabled"
    return probed.blind if probed else "the probes have not started"


class ProbesController(Controller[Announced]):
    name = "probes"

    def start(self) -> Announced:
        return None

    def needs(self, state: Announced, host: HostState, snapshot: Snapshot) -> Needs:
        return {Source.PROBES: AT_REST}

    def step(self, state: Announced, inputs: Inputs) -> Decision[Announced]:
        probed = inputs.snapshot.probes
        if probed is None or probed.loading or not probed.running:
            return Decision(None)
        if state == (probed.backend, probed.failures):
            return Decision(state)
        status = _status(probed)
        level = "debug" if status.state is State.ACTIVE else "warning"
        note = Note("probes.backend", status.reason, {"backend": probed.backend}, level)
        return Decision((probed.backend, probed.failures), notes=[note])

    def rest(self, state: Announced, host: HostState, now: float) -> Decision[Announced]:
        return Decision(state if host.config.probes.enabled else None)

    def status(self, state: Announced, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        if snapshot.probes and snapshot.probes.running:
            return _status(snapshot.probes)
        return FeatureStatus(State.ACTIVE, "there is no service to watch", figures={"backend": None})

    def group_figures(
        self, state: Announced, host: HostState, snapshot: Snapshot, group: str
    ) -> dict[str, Any]:
        return figures(snapshot.probes.recent.get(group, ()) if snapshot.probes else ())


def _status(probed: Probed) -> FeatureStatus:
    backend, failures, absent = probed.backend, probed.failures, probed.counters_absent
    shown = {"backend": backend, "loading": probed.loading, "failures": failures, "cpi_absent": absent}
    why = "; ".join(f"{name}: {reason}" for name, reason in failures.items())
    if probed.loading:
        return FeatureStatus(State.ACTIVE, "loading the eBPF probes", figures=shown)
    if backend is None:
        return FeatureStatus(State.DEGRADED, f"no back end works ({why})", _REMEDY, shown)
    if backend == BackendName.SCHEDSTAT and failures:
        reason = f"using schedstat and PSI, which give no percentiles or culprits ({why})"
        return FeatureStatus(State.DEGRADED, reason, _REMEDY, shown)
    reason = f"using {backend}" + (f" ({why})" if why else "") + (f"; no CPI: {absent}" if absent else "")
    return FeatureStatus(State.ACTIVE, reason, figures=shown)
