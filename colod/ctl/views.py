"""Turns replies into text for people."""

import time
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from colod.ctl.scheduled import summary
from colod.text import printable, size_text

Reply = dict[str, Any]


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> list[str]:
    cells = [list(head), *(["-" if cell is None else printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(len(row[column]) for row in cells) for column in range(len(head))]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def render(lines: Iterable[str]) -> str:
    return "\n".join(map(printable, lines))


def _cores(value: float | None) -> str | None:
    return None if value is None else f"{value:.2f}"


def _size(value: float | None) -> str | None:
    return None if value is None else size_text(value)


def _clock(seconds: float) -> str:
    return time.strftime("%F %T", time.localtime(seconds))


def status(reply: Reply) -> list[str]:
    lines = [
        f"colod {reply['version']}, PID {reply['pid']}, CPUs {reply['cpus']}, "
        f"cgroup {reply['cgroups']}, {reply['driver']} driver{', dry run' if reply['dry_run'] else ''}"
    ]
    if reply["paused"]:
        lines += pause(reply)
    if window := reply["window"]:
        lines += [f"The values of windows[{window['index']}] are in force until {_clock(window['until'])}."]
    features = reply["features"].items()
    if wrong := [*_wrong(reply), *map(_harm, reply["harm"])]:
        lines += ["", *wrong]
    rows = (
        (name, each["state"], "see above" if each["state"] == "degraded" else each["reason"])
        for name, each in features
    )
    return [*lines, "", *table(("FEATURE", "STATE", "REASON"), rows), "", *groups(reply)]


def _wrong(reply: Reply) -> Iterator[str]:
    yield from (f"Problem: {problem}" for problem in reply["problems"])
    for name, feature in reply["features"].items():
        if feature["state"] == "degraded":
            yield f"{name} is degraded: {feature['reason']}"
            yield from [f"  To mend it: {feature['remedy']}"] * bool(feature["remedy"])


def _harm(harm: Reply) -> str:
    what = "CPU" if harm["resource"] == "cpu" else harm["resource"]
    cause = f"; the likeliest batch job is {harm['job']} of group {harm['group']}" if harm["job"] else ""
    return f"{harm['service']} has just waited for {what} {harm['size']:.1f} times as long as it may{cause}"


def _place(group: Reply) -> str | None:
    """Where its jobs really are: a unit or container that is managed in place is outside the group's cgroup."""
    own: str | None = group["cgroup"]
    places: list[str] = list(
        dict.fromkeys(
            own if own and job["cgroup"].startswith(f"{own}/") else job["cgroup"] for job in group["jobs"]
        )
    )
    return (places[0] + f" and {len(places) - 1} more" * (len(places) > 1)) if places else own


def groups(reply: Reply) -> list[str]:
    if not reply["groups"]:
        return ["The config has no groups."]
    rows = (
        (
            g["name"],
            g["qos"],
            g["priority"],
            g["job_count"],
            _cores(g["cpu_used"]),
            _micros(g["runq_p99_us"]),
            _place(g),
        )
        for g in reply["groups"]
    )
    notes = list(filter(None, map(summary, reply["groups"])))
    notes += [f"{group['name']}: {note}" for group in reply["groups"] for note in group["notes"]]
    lines = table(("GROUP", "QOS", "PRIORITY", "JOBS", "CORES", "RUNQ P99", "CGROUP"), rows)
    return [*lines, "", *notes] if notes else lines


def names(reply: Reply) -> list[str]:
    return [group["name"] for group in reply["groups"]]


def _micros(value: float | None) -> str | None:
    return None if value is None else f"{value:.0f} us"


def events(reply: Reply) -> list[str]:
    rows = [(_clock(event["time"]), event["kind"], event["message"]) for event in reply["events"]]
    return table(("TIME", "KIND", "WHAT"), rows) if rows else ["There are no such events."]


def capacity(reply: Reply) -> list[str]:
    rows = (
        (
            name,
            show(part["total"]),
            f"{part['percent']:g}%",
            *map(show, (part["reserved"], part["others_used"], batch, mid, part["be_used"])),
        )
        for name, part, batch, mid, show in (
            ("cores", reply["cpu"], reply["batch_cpu"], reply["mid_cpu"], _cores),
            ("memory", reply["memory"], reply["batch_memory"], reply["mid_memory"], _size),
        )
    )
    head = ("", "TOTAL", "SHARE", "RESERVED", "LS + SYSTEM PEAK", "BATCH CAPACITY", "MID", "BE USES")
    if (factor := reply["cpu"]["factor"]) == 1:
        return table(head, rows)
    return [*table(head, rows), "", f"The capacity counts each of this host's cores as {factor:g}."]


def whatif(reply: Reply) -> list[str]:
    lines = [
        f"BE CPU ceiling  {reply['be_cpu_limit']:.2f} of {reply['cpus']:g} cores",
        f"batch CPU       {reply['batch_cpu']:.2f} cores",
        f"batch memory    {size_text(reply['batch_memory'])} of {size_text(reply['memory'])}",
    ]
    if reply["mode"] == "feedback":
        lines += ["", "In feedback mode this ceiling applies only while the probes have no usable signal."]
    return lines


def pause(reply: Reply) -> list[str]:
    if not reply["paused"]:
        lines = ["Resumed."]
    else:
        until = _clock(reply["paused_until"]) if reply["paused_until"] else "`colodctl resume`"
        lines = [f"Paused until {until}. Ceilings are lifted; standing settings remain."]
    if not reply.get("stored", True):
        lines.append("This could not be stored, so a restart will forget it.")
    return lines
