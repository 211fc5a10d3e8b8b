"""Connects the cache and bandwidth shares to the daemon. Whatever touches resctrl runs in a thread of its own."""

import time
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from colod.apply.journal import ResctrlRecord
from colod.apply.resctrl import Allocation
from colod.apply.resctrl import Outcome
from colod.apply.resctrl import ResctrlGroups
from colod.config import Config, Qos
from colod.config.resctrl import Resctrl, Share, ShareMode
from colod.errors import ColodError
from colod.apply.context import Context
from colod.apply.context import Feature
from colod.host.kernel import files
from colod.model.layout import HostState
from colod.model.schemata import format_schemata
from colod.model.settings import Want
from colod.core.readings.cpu import CpuUse
from colod.model.status import FeatureStatus, State
from colod.control.probes.controller import ProbesFeature
from colod.control.resctrl import classes
from colod.control.resctrl import feedback
from colod.control.resctrl import shares
from colod.control.resctrl.classes import Claim
from colod.control.resctrl.feedback import Feedback
from colod.control.resctrl.feedback import Move
from colod.control.resctrl.feedback import ShareVerdict
from colod.host.resctrl import read_hardware
from colod.control.resctrl.shares import Hardware
from colod.worker import Worker

_SWEEP_SECONDS = 10.0
# After a change, a second sweep finds the threads that were forked during the first.
_AGAIN_SECONDS = 1.0
# A sweep waits this many times the cost of the last, so that churn cannot fill a CPU.
_REST_FACTOR = 50
_STOP_SECONDS = 5.0
_CAUSES = {
    ShareVerdict.CUT: "{service}'s CPI is {rise} above its usual",
    ShareVerdict.HELPED: "the cut brought {service}'s CPI to {rise} above its usual",
    ShareVerdict.NO_HELP: "the cuts did not bring {service}'s CPI down",
    ShareVerdict.CALM: "the services are calm",
}


class _Swept(NamedTuple):
    hardware: Hardware | None = None
    outcomes: dict[str, Outcome] = {}
    problems: Sequence[ColodError] = ()


def _spelled(share: Share) -> str:
    return f"{share.cache_percent:g}% of the cache and {share.bandwidth_percent:g}% of the bandwidth"


def _has_smt(host: HostState) -> bool:
    return any(len(core) > 1 for core in host.machine.cores)


class ResctrlFeature(Feature):
    name = "resctrl"

    def __init__(self, context: Context, probes: ProbesFeature) -> None:
        super().__init__(context)
        self._probes = probes
        self._groups = ResctrlGroups(context.cgroups, context.journal)
        self._worker = Worker("resctrl")
        self._host: HostState | None = None
        self._fixed: list[Claim] = []
        self._claims: list[Claim] = []  # the same, with BE's share as it has moved
        self._feedback: Feedback | None = None
        self._swept = _Swept()
        self._changed = bool(context.journal.all(ResctrlRecord))  # a daemon that crashed left groups
        self._due = self._rested_at = 0.0

    def switches(self, config: Config) -> Resctrl:
        return config.resctrl

    def tick(self, host: HostState, snapshot: CpuUse, paused: bool) -> Sequence[Want]:
        now = snapshot.time
        if host is not self._host:
            self._host, self._fixed = host, classes.claims(host)
            self._changed |= bool(self._fixed or self._claims)
            if self._feedback:
                self._feedback = feedback.forget(
                    self._feedback, {g.name for g in host.layout.service_groups()}
                )
        self._steer(host, snapshot, paused)
        moved, before = self._feedback, self._claims
        self._claims = [
            c._replace(share=moved.share) if moved and c.qos is Qos.BE else c for c in self._fixed
        ]
        self._changed |= self._claims != before
        unfinished = self._claims or self._swept.problems
        # A new share does not wait out the rest, because the feedback is about to judge it.
        reshared = [claim.share for claim in self._claims] != [claim.share for claim in before]
        if reshared or (now >= self._rested_at and (self._changed or (unfinished and now >= self._due))):
            self._due, self._changed = now + (_AGAIN_SECONDS if self._changed else _SWEEP_SECONDS), False
            self._worker.submit(partial(self._sweep, host.config, self._claims), "sweep")
        return ()

    def _steer(self, host: HostState, snapshot: CpuUse, paused: bool) -> None:
        config, hardware, groups = host.config.resctrl, self._swept.hardware, host.layout.groups
        if paused or not (hardware and self._fixed and host.layout.be) or config.mode is ShareMode.FIXED:
            self._feedback = None
            return
        counted = {n: c for n, c in self._probes.counted.items() if n in groups and groups[n].qos.is_service}
        self._feedback, move = feedback.step(
            self._feedback or Feedback(config.be),
            classes.band(config, hardware, _has_smt(host)),
            snapshot.time,
            {} if host.config.probes.observe else counted,
            snapshot.be_used,
        )
        if move:
            self._record(move, self._feedback.share, self.acts(host.config))

    def _record(self, move: Move, share: Share, applied: bool) -> None:
        cause = _CAUSES[move.verdict].format(service=move.service, rise=f"{move.rise or 0:.0%}")
        self.context.events.record(
            f"resctrl.{move.verdict}",
            f"BE {'has' if applied else 'would have'} {_spelled(share)}: {cause}",
            level="debug" if move.verdict is ShareVerdict.CALM else "info",
            service=move.service,
            rise=None if move.rise is None else round(move.rise, 3),
            cache_percent=share.cache_percent,
            bandwidth_percent=share.bandwidth_percent,
            applied=applied,
        )

    def _sweep(self, config: Config, claims: list[Claim]) -> None:
        cost, table, hardware, problems = time.thread_time(), config.resctrl, None, []
        try:
            if claims:
                hardware = read_hardware(
                    table.path, files.read("/proc/mounts"), files.read("/proc/filesystems")
                )
        except ColodError as error:
            problems.append(error)
        wanted = {
            c.path: Allocation(
                shares.schemata(hardware, c.share, table.bandwidth, c.qos is Qos.BE), c.cgroups
            )
            for c in claims
            if hardware and self.acts(config)
        }
        outcomes, refusals = self._groups.sync(wanted)
        self._swept = _Swept(hardware, outcomes, problems + refusals)
        self._rested_at = time.monotonic() + min(_SWEEP_SECONDS, (time.thread_time() - cost) * _REST_FACTOR)

    def status(self, host: HostState) -> FeatureStatus:
        config, claims, (hardware, outcomes, problems) = host.config.resctrl, self._claims, self._swept
        figures = {
            "mode": config.mode,
            "classes": {c.qos.value: _figures(c, outcomes.get(c.path)) for c in claims},
        }
        if problem := next(iter(problems), None) or (
            hardware and classes.shortfall(config, hardware, claims)
        ):
            return FeatureStatus(State.DEGRADED, problem.message, problem.hint, figures)
        if not claims:
            return FeatureStatus(State.OFF, "no class has a share of the cache or of memory bandwidth")
        if hardware is None:
            return FeatureStatus(State.ACTIVE, "looking for resctrl", figures=figures)
        reason = "; ".join(f"{claim.qos} has {_spelled(claim.share)}" for claim in claims)
        if foreign := sum(outcome.foreign for outcome in outcomes.values()):
            reason += f"; threads that stay in others' resctrl groups: {foreign}"
        if (
            _has_smt(host)
            and hardware.throttles_core
            and any(claim.share.bandwidth_percent < 100 for claim in claims)
        ):
            reason += "; on this CPU, a bandwidth limit also slows whatever runs on the SMT sibling"
        if config.mode is ShareMode.FEEDBACK and host.layout.be and (blind := self._blind(host)):
            remedy = 'let the probes read counters, or set mode = "fixed"'
            return FeatureStatus(
                State.DEGRADED, f"{reason}; BE's share is fixed, because {blind}", remedy, figures
            )
        return FeatureStatus(State.ACTIVE, reason, figures=figures)

    def _blind(self, host: HostState) -> str | None:
        if not host.config.probes.acts:
            return "the probes are disabled or only observe"
        absent: str | None = self._probes.status(host).figures.get("cpi_absent")
        return absent

    def close(self) -> None:
        self._worker.wait(_STOP_SECONDS)


def _figures(claim: Claim, outcome: Outcome | None) -> dict[str, Any]:
    return {
        "cache_percent": claim.share.cache_percent,
        "bandwidth_percent": claim.share.bandwidth_percent,
        "schemata": format_schemata(outcome.schemata).split() if outcome else None,
        "threads": outcome.threads if outcome else None,
        "foreign_threads": outcome.foreign if outcome else None,
    }
