"""Works out how much batch work the host has room for, and how loaded it is. It only measures."""

import math
from array import array
from collections.abc import Mapping
from itertools import takewhile
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from colod.config.groups import Qos
from colod.control.capacity import forecast, load, smoothing
from colod.control.capacity.forecast import NOTHING, Forecast, Peaks
from colod.control.capacity.load import SERVICES, Judgement, LoadVerdict, Use
from colod.control.capacity.replies import Measured, Usage, capacity_reply, is_news
from colod.control.capacity.smoothing import Peak, Span
from colod.control.cores.standing import held
from colod.core.controller import Controller, Decision, Inputs, Note
from colod.core.laws import remembered
from colod.core.readings.cpu import CpuUse
from colod.core.readings.memory import CgroupMemory, MemoryUse
from colod.core.snapshot import AT_REST, Needs, Snapshot, Source
from colod.model.layout import Cgroup, HostState
from colod.model.status import FeatureStatus, State
from colod.text import size_text

_SAMPLE_SECONDS = 0.9  # so that a tick which is a little early does not put the sample off
_KEPT_SAMPLES = int(max(load.WINDOWS.values()) / _SAMPLE_SECONDS)
# The first seconds hold colod's own start, which says nothing about the host.
_START_SECONDS = 3.0


class SaveForecast(NamedTuple):
    peaks: Peaks


class CapacityState(msgspec.Struct, frozen=True):
    peaks: Peaks = NOTHING
    forecast: Forecast | None = None
    period: tuple[float, float, float] | None = None  # when it began, and its peaks of CPU and memory so far
    started: float = math.inf
    spans: tuple[Span, ...] = ()
    cpu_peak: Peak = ()
    memory_peak: Peak = ()
    memory: Usage = Usage(None, 0.0, 0.0)
    history: tuple[Use, ...] = ()
    judgement: Judgement | None = None
    measured: Measured | None = None
    streamed: Measured | None = None  # the last that differed enough to be sent on the stream


class CapacityController(Controller[CapacityState]):
    name = "capacity"
    passive = True

    def start(self) -> CapacityState:
        return CapacityState()

    def needs(self, state: CapacityState, host: HostState, snapshot: Snapshot) -> Needs:
        return {Source.CPU: AT_REST, Source.MEMORY: AT_REST}

    def step(self, state: CapacityState, inputs: Inputs) -> Decision[CapacityState]:
        host, snapshot, config, before = (
            inputs.host,
            inputs.snapshot,
            inputs.host.config.capacity,
            state.measured,
        )
        if (use := snapshot.cpu) is None or snapshot.memory is None:
            return Decision(state)
        if before is None or before.host.config is not host.config:
            state = replace(state, forecast=forecast.forecast(state.peaks, config))
        elif Source.CPU not in snapshot.fresh:
            return Decision(state)
        now, started, (share, exclusive) = use.time, min(state.started, use.time), _exclusive(host)
        calm = config.calm if now - started >= _START_SECONDS else 0.0
        spans = smoothing.slid(
            state.spans, Span(now, use.interval, use.be_used, use.busy, use.used_by(exclusive))
        )
        mean = smoothing.mean(spans)
        others = max(0.0, mean.busy - mean.be)
        taken = others + max(0.0, share - mean.exclusive)
        state = replace(
            state,
            started=started,
            spans=spans,
            cpu_peak=smoothing.with_value(state.cpu_peak, now, taken, calm),
        )

        told: list[Note] = []
        if not state.history or now - state.history[-1].time >= _SAMPLE_SECONDS:
            state = _judge(_sample(state, host, use, snapshot.memory, mean, calm), host, told)
        peaks = state.peaks
        if now - started >= _START_SECONDS:
            state = _learn(state, host, now, taken)
        cpu = Usage(mean.be, others, state.cpu_peak[0][1])
        measured = Measured(host, cpu, state.memory, state.forecast, state.peaks.seconds)
        streamed = state.streamed if state.streamed and not is_news(state.streamed, measured) else measured
        saves = [] if state.peaks is peaks else [SaveForecast(state.peaks)]
        return Decision(replace(state, measured=measured, streamed=streamed), actions=saves, notes=told)

    def status(self, state: CapacityState, host: HostState, snapshot: Snapshot) -> FeatureStatus:
        if state.measured is None or state.judgement is None:
            return FeatureStatus(State.DEGRADED, "nothing has been measured yet", "see the log")
        reply, verdict = capacity_reply(state.measured), state.judgement.verdict
        figures = {name: reply[name] for name in ("batch_cpu", "batch_memory", "mid_cpu", "mid_memory")}
        reason = (
            f"the host is {verdict}, with room for {reply['batch_cpu']:.2f} cores "
            f"and {size_text(reply['batch_memory'])} of batch work"
        )
        return FeatureStatus(State.ACTIVE, reason, figures=figures | {"verdict": verdict})


@remembered
def _exclusive(host: HostState) -> tuple[float, list[Cgroup]]:
    """The cores that LSE groups count as using at least, since BE can never run on theirs; and their cgroups."""
    closed = held(host, Qos.LSE).intersection(host.machine.cpus) if host.config.cores.acts else ()
    groups = (host.layout.groups.get(name) for name, each in host.cores.reserved.items() if each.cpus)
    cgroups = [group.own for group in groups if group and group.own and group.qos is Qos.LSE]
    return len(closed) * host.config.capacity.cpu_percent / 100, cgroups


@remembered
def _paths(host: HostState) -> list[list[str]]:
    """Of each class of service, then of BE."""
    groups = host.layout.service_groups()
    services = [[c.path for group in groups if group.qos is qos for c in group.occupied] for qos in SERVICES]
    inside = any(group.has_jobs_inside for group in host.layout.be_groups())
    return [*services, [top.path for top in host.layout.be_tops() if inside or top is not host.layout.be]]


def _working_set(uses: Mapping[str, CgroupMemory], paths: list[str]) -> float:
    """NaN if a cgroup has no account of its own."""
    return sum(max(0, uses[path].used - uses[path].cold) if path in uses else math.nan for path in paths)


def _sample(
    state: CapacityState, host: HostState, cpu: CpuUse, memory: MemoryUse, mean: Span, calm: float
) -> CapacityState:
    *services, be = _paths(host)
    sets = [*(_working_set(memory.services, paths) for paths in services), _working_set(memory.be, be)]
    cores = [*(sum(cpu.used.get(path, math.nan) for path in paths) for paths in services), mean.be]
    used = max(0, host.machine.memory - memory.available)
    rest = max(
        0, used - memory.be_fixed
    )  # what is not known to be BE's counts as the system's, the safe side
    peak = smoothing.with_value(state.memory_peak, cpu.time, rest, calm)
    use = Use(
        cpu.time,
        array("f", load.columns(cores, max(mean.busy, mean.be))),
        array("d", load.columns(sets, used)),
    )
    usage = Usage(None if math.isnan(sets[-1]) else sets[-1], rest, peak[0][1])
    return replace(state, memory=usage, memory_peak=peak, history=(*state.history[-_KEPT_SAMPLES:], use))


def _judge(state: CapacityState, host: HostState, told: list[Note]) -> CapacityState:
    config, before, now = host.config.load, state.judgement, state.history[-1].time
    recent = list(takewhile(lambda use: use.time > now - config.window, reversed(state.history)))
    after = load.judge(config, recent, len(host.machine.cpus), host.machine.memory)
    if before and after.verdict is not before.verdict and LoadVerdict.HOT in (before.verdict, after.verdict):
        told.append(
            Note(
                "load",
                f"the host is {after.verdict}: {load.explain(config, after)}",
                {"verdict": after.verdict},
            )
        )
    return replace(state, judgement=after)


def _learn(state: CapacityState, host: HostState, now: float, taken: float) -> CapacityState:
    config, (began, cpu, memory) = host.config.capacity, state.period or (now, 0.0, 0.0)
    cpu, memory = max(cpu, taken), max(memory, state.memory.others)
    if now - began < config.peak_period:
        return replace(state, period=(began, cpu, memory))
    peaks = forecast.learn(state.peaks, config, now - began, cpu, memory)
    return replace(state, peaks=peaks, forecast=forecast.forecast(peaks, config), period=(now, 0.0, 0.0))
