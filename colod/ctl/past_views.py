"""Turns the answers from the history into text for people."""

import textwrap
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

from colod.control.health.controller import value_text
from colod.control.net.plan import rate_text
from colod.core.readings.health import FIGURES
from colod.ctl.views import Reply, events, table
from colod.record.history.wording import amount_text, clock_text, micros_text, span_text, symptom_text
from colod.text import size_text

Spell = Callable[[Any], str]

_cores: Spell = "{:.2f}".format
_share: Spell = "{:.0%}".format
_percent: Spell = "{:.0f}%".format
_UNITS: dict[str, Spell] = {
    "cores": "{:.2f} cores".format,
    "bytes": size_text,
    "percent": _percent,
    "bits": rate_text,
}
_MOST_DIFFERENCES = 5
# By topic: each column's heading, field and spelling.
_COLUMNS: dict[str, Sequence[tuple[str, str, Spell]]] = {
    "node": (
        ("SERVICES", "services", _cores),
        ("SYSTEM", "system", _cores),
        ("BE", "be", _cores),
        ("CEILING", "cpu_ceiling", _cores),
        ("CUTS", "cpu_cuts", str),
        ("WORST P99", "runq_p99_us", micros_text),
        ("MEMORY", "memory_used", size_text),
        ("BE MEMORY", "be_memory", size_text),
        ("ITS CEILING", "memory_ceiling_low", size_text),
        ("EVICTED", "evictions", str),
    ),
    "groups": (
        ("GROUP", "name", str),
        ("QOS", "qos", str),
        ("JOBS", "jobs", str),
        ("CORES", "cpu", _cores),
        ("P99", "latency_p99_us", micros_text),
        ("SLOWDOWN", "slowdown_percent", _percent),
        ("RUNQ P99", "runq_p99_us", micros_text),
        ("BY BATCH", "batch_blame", _share),
        ("MEMORY STALL", "memory_stall", _share),
        ("I/O STALL", "io_stall", _share),
    ),
    "disks": (
        ("DISK", "name", str),
        ("BE, A SECOND", "be_bps", size_text),
        ("OTHERS", "others_bps", size_text),
        ("WAIT", "wait_ms", "{:.1f} ms".format),
        ("LOWEST CEILING", "ceiling_low_percent", _percent),
    ),
    "links": (
        ("LINK", "name", str),
        ("DIRECTION", "direction", str),
        ("BE", "be", rate_text),
        ("OTHERS", "others", rate_text),
        ("LOWEST CEILING", "ceiling_low", rate_text),
    ),
}


def _known(spell: Spell, value: Any) -> str | None:
    return None if value is None else spell(value)


def _entries(point: Reply, topic: str) -> list[Reply]:
    if topic != "node":
        return list(point[topic])
    if (node := point["node"]) is None:
        return []
    tails = (group["runq_p99_us"] for group in point["groups"] if group["runq_target_us"])
    worst = max(filter(None, tails), default=None)
    return [node | {"services": node["lse"] + node["lsr"] + node["ls"], "runq_p99_us": worst}]


def history(reply: Reply) -> list[str]:
    if reply["topic"] == "events":
        return events(reply)
    columns = _COLUMNS[reply["topic"]]
    rows = [
        (clock_text(point["time"]), *(_known(spell, entry[name]) for _, name, spell in columns))
        for point in reply["points"]
        for entry in _entries(point, reply["topic"])
    ]
    if not rows:
        return [f"Nothing is on record from {clock_text(reply['since'])} to {clock_text(reply['until'])}."]
    return table(("TIME", *(head for head, _, _ in columns)), rows)


def _symptom(incident: Reply) -> str:
    return symptom_text(incident["kind"], incident["value"], incident["mark"])


def incidents(reply: Reply) -> list[str]:
    if "incidents" not in reply:
        return list(_incident(reply))
    rows = [
        (
            clock_text(each["time"]),
            each["id"],
            _symptom(each),
            each["suspects"][0]["name"] if each["suspects"] else None,
        )
        for each in reply["incidents"]
    ]
    return table(("TIME", "ID", "WHAT", "TOP SUSPECT"), rows) if rows else ["There are no such incidents."]


def _incident(reply: Reply) -> Iterator[str]:
    def amount(value: float) -> str:
        return amount_text(reply["kind"], value)

    yield f"{clock_text(reply['time'])}: {reply['service']} {_symptom(reply)}"
    if blame := reply["blame"]:
        yield f"It waited behind batch {blame['batch']:.0%}, itself {blame['itself']:.0%}, others {blame['other']:.0%}."
    yield ""
    suspects = [
        (s["name"], s["qos"], _share(s["share"]), amount(s["amount"]), _known(amount, s["before"]), s["job"])
        for s in reply["suspects"]
    ]
    head = ("SUSPECT", "QOS", "SHARE", "THEN", "BEFORE", "TOP JOB")
    yield from table(head, suspects) if suspects else ["Nothing that was measured points at a suspect."]
    yield ""
    rows = []
    for each in reply["symptoms"]:
        ticks = [
            m for m in reply["moments"] if -each["seconds"] + 0.015 < m["offset"] - each["offset"] <= 0.015
        ]
        use = [
            sum(m[name] for m in ticks) / len(ticks) if ticks else None
            for name in ("service", "be", "others")
        ]
        lowest = min((m["cpu_ceiling"] for m in ticks if m["cpu_ceiling"] is not None), default=None)
        rows.append(
            (
                f"{each['offset']:+.1f} s",
                *(_known(micros_text, each[name]) for name in ("runq_p99_us", "runq_mean_us")),
                *(_known(_share, each[name]) for name in ("memory_stall", "io_stall")),
                *(_known(_cores, cores) for cores in (*use, lowest)),
            )
        )
    yield from table(("WHEN", "P99", "MEAN", "MEMORY", "I/O", "ITS CORES", "BE", "OTHERS", "CEILING"), rows)
    if reply["actions"]:
        yield ""
        yield from table(
            ("WHEN", "KIND", "WHAT"),
            ((f"{a['offset']:+.1f} s", a["kind"], a["message"]) for a in reply["actions"]),
        )
    yield from _unusual(reply["health"])
    if reply["stacks"] is None:
        yield from ("", "Only root can see where its threads were blocked.")
    for stack in reply["stacks"] or ():
        yield from ("", f"Threads named {stack['thread']} that were blocked here: {stack['count']}")
        yield from (f"  {frame}" for frame in stack["frames"])


def _unusual(health: list[Reply]) -> list[str]:
    rows = [
        (
            FIGURES[each["figure"]].words,
            each["group"] or each["device"] or "the host",
            *(_known(partial(value_text, each["figure"]), each[name]) for name in ("value", "usual")),
        )
        for each in health
        if each["unusual"] and each["figure"] in FIGURES
    ]
    if rows:
        return ["", *table(("UNUSUAL", "WHERE", "THEN", "USUALLY"), rows)]
    return ["", "None of the kernel's health figures was unusual."] if health else []


def _title(ceiling: Reply) -> str:
    return " ".join(filter(None, (ceiling["resource"], ceiling["name"])))


def replay(reply: Reply) -> list[str]:
    rows, differences = [], []
    for ceiling in reply["ceilings"]:
        spell, seconds = _UNITS[ceiling["unit"]], ceiling["seconds"] or 1.0
        for side in ("recorded", "replayed"):
            course, new = ceiling[side], side == "replayed"
            apart = (
                _share(ceiling[f"{way}_seconds"] / seconds) if new else "" for way in ("tighter", "looser")
            )
            figures = (
                spell(course["mean"]),
                _known(spell, course["lowest"]),
                _share(course["held_seconds"] / seconds),
            )
            rows.append(("" if new else _title(ceiling), side, *figures, course["cuts"], *apart))
        largest = sorted(
            ceiling["differences"],
            key=lambda d: (d["since"] - d["until"]) * abs(d["replayed"] - d["recorded"]),
        )
        differences += [
            (
                clock_text(d["since"]),
                span_text(d["until"] - d["since"]),
                _title(ceiling),
                spell(d["recorded"]),
                spell(d["replayed"]),
            )
            for d in largest[:_MOST_DIFFERENCES]
        ]
    lines = [f"Replayed {clock_text(reply['since'])} to {clock_text(reply['until'])}.", ""]
    lines += [*table(("CEILING", "", "MEAN", "LOWEST", "IN FORCE", "CUTS", "TIGHTER", "LOOSER"), rows), ""]
    if differences:
        lines += table(("DIFFERS FROM", "FOR", "CEILING", "RECORDED", "REPLAYED"), sorted(differences))
    else:
        lines.append("No ceiling would have differed.")
    if reply["evictions"]:
        needs = (
            (clock_text(e["time"]), e["trigger"], _need(e["recorded"]), _need(e["replayed"]))
            for e in reply["evictions"]
        )
        lines += ["", *table(("SHORTAGE AT", "TRIGGER", "RECORDED", "REPLAYED"), needs)]
    elif any(ceiling["resource"] == "memory" for ceiling in reply["ceilings"]):
        lines += ["", "Neither side calls for an eviction."]
    lines += ["", "A replay cannot know:"]
    for what in reply["cannot_know"]:
        lines += textwrap.wrap(what, 79, initial_indent="- ", subsequent_indent="  ")
    return lines


def _need(side: Reply | None) -> str:
    if side is None:
        return "no need"
    when = time.strftime("%T", time.localtime(side["since"]))
    return f"{side['job']} at {when}" if side["job"] else f"a need at {when}, no job named"
