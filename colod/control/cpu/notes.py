"""Tells of the CPU controller's decisions, each with its numbers, at a rate that can be stored."""

import math
from collections import Counter
from collections.abc import Sequence

from colod.control.cpu.ceiling import CpuCeiling
from colod.control.cpu.feedback import Cut, HoldOff
from colod.control.cpu.relief import Relief
from colod.core.controller import Note, act_note
from colod.core.readings.cpu import CpuUse

# A change of the fixed threshold's ceiling is an event once it adds up to this share of the host.
_EVENT_SHARE = 0.05
_EVENT_SECONDS = 1.0
# Cuts on an alarm can come many times a second. Those within this time of the last event share the next.
CUTS_SECONDS = 10.0
_MOST_NAMED = 10


def fixed_ceiling(
    told: tuple[float, float] | None, state: CpuCeiling, use: CpuUse, cpus: int, percent: float, where: str
) -> Note | None:
    """`told` holds when the ceiling was last told of, and its cores."""
    then, before = told or (-math.inf, float(cpus))
    if told and (use.time - then < _EVENT_SECONDS or abs(state.cores - before) < cpus * _EVENT_SHARE):
        return None
    verb, past = ("cut", "cut") if state.cores < before else ("raise", "raised")
    return act_note(
        f"cpu.{verb}",
        verb,
        past,
        f"BE's ceiling from {before:.2f} to {state.cores:.2f} cores{where}: "
        f"{cpus} CPUs x {percent:g}% less {state.others_used:.2f} used by services and the system",
        level="debug" if told else "info",
        ceiling=round(state.cores, 3),
        before=round(before, 3),
        threshold_percent=percent,
        others_used=round(state.others_used, 3),
        be_used=round(use.be_used, 3),
    )


def mode(blind: str | None, percent: float) -> Note:
    message = f"the threshold is fixed at {percent:g}%: {blind}" if blind else "probes move the threshold"
    return Note("cpu.mode", message, {"fixed": blind is not None})


def alarm_cuts(cuts: Sequence[Cut], now: float, floor: float) -> Note:
    worst = max((cut.alarm for cut in cuts), key=lambda alarm: alarm.waited_us / alarm.target_us)
    often = f" {len(cuts)} times in {now - cuts[0].at:.1f} s; at worst" if len(cuts) > 1 else ":"
    waited = f"{worst.waited_us / 1e3:.1f} ms"
    harm = f"BE made {worst.group} wait {waited} in {worst.waits} waits"
    if not worst.attributed:
        harm = f"{worst.group} had waits of about {waited}, perhaps behind BE"
    return act_note(
        "cpu.alarm",
        "cut",
        "cut",
        f"BE to its floor of {floor:.2f} cores{often} {harm}, against a target of {worst.target_us / 1e3:g} ms",
        ceiling=round(floor, 3),
        cuts=len(cuts),
        cuts_by_service=dict(Counter(cut.alarm.group for cut in cuts).most_common(_MOST_NAMED)),
        cut_seconds=round(sum(cut.span for cut in cuts), 3),
        service=worst.group,
        waits=worst.waits,
        waited_us=round(worst.waited_us),
        target_us=worst.target_us,
        attributed=worst.attributed,
    )


def held_off(held: HoldOff) -> Note:
    alarm = held.alarm
    return Note(
        "cpu.excuse",
        f"{alarm.group} still waits about {alarm.waited_us / 1e3:.1f} ms with BE at its floor, so BE is not "
        f"the cause; its waits will not cut BE for {held.seconds:g} s",
        {"service": alarm.group, "waited_us": round(alarm.waited_us), "seconds": held.seconds},
    )


def relief(granted: Relief) -> Note:
    alarm = granted.alarm
    return act_note(
        "cpu.relief",
        "lift",
        "lifted",
        f"BE's quotas for {granted.seconds:g} s: {alarm.group} waited {alarm.waited_us / 1e3:.0f} ms "
        "for a kernel lock, which a throttled job may have held",
        level="info",
        service=alarm.group,
        waited_us=round(alarm.waited_us),
        seconds=granted.seconds,
    )
