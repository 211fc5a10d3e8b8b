"""The events of the slowdown budget."""

from typing import Any

from colod.control.latency.estimate import Estimate
from colod.control.latency.holds import Hold
from colod.core.controller import Note, act_note
from colod.core.harm import Resource

_NAMES = {
    Resource.CPU: "CPU",
    Resource.DISK: "disk requests",
    Resource.NETWORK: "network traffic",
    Resource.BANDWIDTH: "memory bandwidth",
}


def subject(hold: Hold) -> str:
    who = f"job {hold.suspect.name} of {hold.suspect.group}" if hold.suspect else "BE"
    return f"the {_NAMES.get(hold.resource, hold.resource)} of {who}"


def amount(hold: Hold) -> str:
    if hold.cores:
        return f"{hold.cores:.2f} cores"
    return f"{hold.level:.0%} of {'what it used' if hold.suspect else 'the way up from its floor'}"


def facts(hold: Hold) -> dict[str, Any]:
    return {
        "service": hold.service,
        "job": hold.suspect.name if hold.suspect else None,
        "group": hold.suspect.group if hold.suspect else None,
        "resource": hold.resource,
        "kept_percent": round(hold.level * 100, 1),
        "cores": round(hold.cores, 3) if hold.cores else None,
        "slowdown_percent": round(hold.slowdown * 100, 1),
    }


def held(hold: Hold, recalled: bool = False) -> Note:
    why = f"{'another run' if recalled else 'it'} slowed {hold.service} by {hold.slowdown:.0%}"
    return act_note(
        "latency.hold", "hold", "held", f"{subject(hold)} to {amount(hold)}: {why}", "info", **facts(hold)
    )


def moved(hold: Hold, verb: str, past: str) -> Note:
    return act_note(
        f"latency.{verb}", verb, past, f"the hold on {subject(hold)} to {amount(hold)}", **facts(hold)
    )


def released(hold: Hold, why: str) -> Note:
    return act_note(
        "latency.release", "release", "released", f"{subject(hold)}: {why}", "info", **facts(hold)
    )


def nobody(service: str, found: Estimate | None, seconds: float) -> Note:
    percent = round(100 * found.mean.added / found.mean.base, 1) if found else None
    message = (
        f"{service} seemed over its budget, but holding no job helped; the next search is in {seconds:g} s"
    )
    return Note(
        "latency.no_culprit", message, {"service": service, "slowdown_percent": percent, "seconds": seconds}
    )


def stopped(service: str, seconds: float) -> Note:
    message = f"{service} stalls whenever batch work is paused, so there are no trials for {seconds:g} s"
    return Note("latency.stall", message, {"service": service, "seconds": seconds}, "warning")
