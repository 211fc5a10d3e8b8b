"""Puts the CPU controllers' decisions on record, each with its numbers, at a rate that can be stored."""

from collections import Counter

from colod.control.cpu.ceiling import CpuCeiling
from colod.control.cpu.cpi import CapChange
from colod.control.cpu.cpi import CpiVerdict
from colod.control.cpu.feedback import Cut
from colod.control.cpu.feedback import HoldOff
from colod.control.cpu.relief import Relief
from colod.events import Events
from colod.core.readings.cpu import CpuUse

# A change of the fixed threshold's ceiling is an event once it adds up to this share of the host.
_EVENT_SHARE = 0.05
_EVENT_SECONDS = 1.0
# Cuts on an alarm can come many times a second. Those within this time of the last event share the next.
CUTS_SECONDS = 10.0
_MOST_NAMED = 10


class Recorder:
    def __init__(self, events: Events) -> None:
        self.applied = True  # False while the feature only observes
        self._events = events
        self._ceiling: tuple[float, float] | None = None  # when it was last recorded, and its cores
        self._cuts: list[Cut] = []
        self._cuts_at = -CUTS_SECONDS

    def _did(self, verb: str, past: str) -> str:
        return past if self.applied else f"would {verb}"

    def no_fixed_ceiling(self) -> None:
        self._ceiling = None

    def fixed_ceiling(
        self, state: CpuCeiling, snapshot: CpuUse, cpus: int, percent: float, where: str
    ) -> None:
        first = self._ceiling is None
        then, before = self._ceiling or (-_EVENT_SECONDS, float(cpus))
        if not first and (
            snapshot.time - then < _EVENT_SECONDS or abs(state.cores - before) < cpus * _EVENT_SHARE
        ):
            return
        self._ceiling = snapshot.time, state.cores
        verb, past = ("cut", "cut") if state.cores < before else ("raise", "raised")
        self._events.record(
            f"cpu.{verb}",
            f"{self._did(verb, past)} BE's ceiling from {before:.2f} to {state.cores:.2f} cores{where}: "
            f"{cpus} CPUs x {percent:g}% less {state.others_used:.2f} used by services and the system",
            level="info" if first else "debug",
            applied=self.applied,
            ceiling=round(state.cores, 3),
            before=round(before, 3),
            threshold_percent=percent,
            others_used=round(state.others_used, 3),
            be_used=round(snapshot.be_used, 3),
        )

    def mode(self, blind: str | None, percent: float) -> None:
        message = f"the threshold is fixed at {percent:g}%: {blind}" if blind else "probes move the threshold"
        self._events.record("cpu.mode", message, level="debug", fixed=blind is not None)

    def cut(self, cut: Cut) -> None:
        """Only notes it: the kernel is waiting for the cut itself."""
        self._cuts.append(cut)

    def flush_cuts(self, now: float, floor: float, at_once: bool = False) -> None:
        if not self._cuts or (now < self._cuts_at + CUTS_SECONDS and not at_once):
            return
        cuts, self._cuts, self._cuts_at = self._cuts, [], now
        worst = max((cut.alarm for cut in cuts), key=lambda alarm: alarm.waited_us / alarm.target_us)
        seconds = sum(cut.span for cut in cuts)
        often = f" {len(cuts)} times in {now - cuts[0].at:.1f} s; at worst" if len(cuts) > 1 else ":"
        waited = f"{worst.waited_us / 1e3:.1f} ms"
        harm = f"BE made {worst.group} wait {waited} in {worst.waits} waits"
        self._events.record(
            "cpu.alarm",
            f"{self._did('cut', 'cut')} BE to its floor of {floor:.2f} cores{often} "
            f"{harm if worst.attributed else f'{worst.group} had waits of about {waited}, perhaps behind BE'}, "
            f"against a target of {worst.target_us / 1e3:g} ms",
            level="debug",
            applied=self.applied,
            ceiling=round(floor, 3),
            cuts=len(cuts),
            cuts_by_service=dict(Counter(cut.alarm.group for cut in cuts).most_common(_MOST_NAMED)),
            cut_seconds=round(seconds, 3),
            service=worst.group,
            waits=worst.waits,
            waited_us=round(worst.waited_us),
            target_us=worst.target_us,
            attributed=worst.attributed,
        )

    def hold_off(self, hold_off: HoldOff) -> None:
        alarm = hold_off.alarm
        self._events.record(
            "cpu.hold_off",
            f"{alarm.group} still has waits of about {alarm.waited_us / 1e3:.1f} ms with BE at its floor, "
            f"so they cost BE nothing for {hold_off.seconds:g} s",
            level="debug",
            service=alarm.group,
            waited_us=round(alarm.waited_us),
            seconds=hold_off.seconds,
        )

    def relief(self, relief: Relief) -> None:
        alarm = relief.alarm
        self._events.record(
            "cpu.relief",
            f"{self._did('lift', 'lifted')} BE's quotas for {relief.seconds:g} s: {alarm.group} waited "
            f"{alarm.waited_us / 1e3:.0f} ms for a kernel lock, which a throttled job may have held",
            applied=self.applied,
            service=alarm.group,
            waited_us=round(alarm.waited_us),
            seconds=relief.seconds,
        )

    def cpi(self, decision: CapChange) -> None:
        cap = decision.cap
        left = "could not be measured" if decision.rise is None else f"is {decision.rise:+.0%} from its usual"
        lifted = f"{self._did('lift', 'lifted')} the cap on {cap.group}"
        message = {
            CpiVerdict.CUT: f"{self._did('cap', 'capped')} {cap.group} from {cap.used:.2f} to {cap.cores:.2f} cores: "
            f"{cap.service}'s CPI is {cap.cpi:.2f}, usually {cap.usual:.2f}, and rises with that group's use "
            f"(correlation {cap.correlation:.2f})",
            CpiVerdict.HELPED: f"the cap on {cap.group} stays: {cap.service}'s CPI {left}",
            CpiVerdict.NO_HELP: f"{lifted}, which did not help: {cap.service}'s CPI {left}",
            CpiVerdict.EXPIRED: f"{lifted}: its time is over",
        }[decision.verdict]
        self._events.record(
            f"cpu.cpi.{decision.verdict}",
            message,
            applied=self.applied,
            group=cap.group,
            service=cap.service,
            cap=round(cap.cores, 3),
            cpi=round(cap.cpi, 3),
            usual_cpi=round(cap.usual, 3),
            correlation=round(cap.correlation, 3),
            rise_left=None if decision.rise is None else round(decision.rise, 3),
        )
