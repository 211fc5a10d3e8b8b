"""Lays the page out. It has no script, and loads nothing."""

import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from colod import __version__
from colod.control.net.plan import rate_text
from colod.record.history.query import merge
from colod.record.history.records import DiskUse, Figure, GroupUse, Incident, LinkUse, Node
from colod.record.history.wording import (
    amount_text,
    clock_text,
    hours_text,
    micros_text,
    slowdown_text,
    span_text,
    symptom_text,
)
from colod.record.report.markup import Markup, table, tag
from colod.record.report.plot import Mark, Point, Series, plot
from colod.record.report.summary import Summary
from colod.text import size_text

Named = TypeVar("Named", GroupUse, DiskUse, LinkUse)

_MOST_SERVICES, _MOST_DEVICES, _MOST_IN_HEADLINE = 6, 8, 3
_HEAD = Markup(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)


def _share(part: float, whole: float) -> str:
    return f"{100 * part / whole:.3g}%" if whole else "-"


def _points(rows: Sequence[Figure], name: str) -> list[Point]:
    return [Point(row.at, row.seconds, getattr(row, name)) for row in rows]


def _by_name(rows: Sequence[Named]) -> dict[str, list[Named]]:
    found = defaultdict(list)
    for row in rows:
        found[f"{row.name} {row.direction}" if isinstance(row, LinkUse) else row.name].append(row)
    return found


def _tiles(summary: Summary) -> Markup:
    cpu, measured = summary.core_seconds, sum(summary.measured.values())
    would = f"; {count} only observed" if (count := summary.counts["evict.would"]) else ""
    tiles = (
        (hours_text(cpu["be"]), "core-hours gained by batch"),
        (
            _share(cpu["others"] + cpu["be"], cpu["all"]),
            f"CPU in use; {_share(cpu['others'], cpu['all'])} without batch",
        ),
        (_share(measured - sum(summary.missed.values()), measured), "of service time on target"),
        (summary.counts["evict.start"], f"evictions{would}"),
        (summary.counts["incidents"], "incidents"),
    )
    return tag("div", *(tag("div", tag("b", figure), text) for figure, text in tiles), class_="tiles")


def _headline(summary: Summary) -> Markup:
    known = [each for each in summary.impact.services() if each["slowdown_percent"] is not None]
    gained = f"Batch work gained {hours_text(summary.core_seconds['be'])} core-hours"
    slowed = [
        f"{each['name']} by {max(0, round(each['slowdown_percent']))}%" for each in known[:_MOST_IN_HEADLINE]
    ]
    text = (
        f"{gained} and slowed {', '.join(slowed)}." if known else f"{gained}. No service's slowdown is known."
    )
    return tag("p", tag("b", text))


def _impact(summary: Summary) -> Iterator[Markup]:
    services = [each for each in summary.impact.services() if each["latency_source"]]
    rows = _by_name(summary.of(GroupUse))
    names = [each["name"] for each in services[:_MOST_SERVICES]]
    series = [Series(name, f"s{n}", _points(rows[name], "latency_p99_us")) for n, name in enumerate(names)]
    if any(point.value for each in series for point in each.points):
        yield plot("Response time: 99th percentile", summary.span, series, micros_text, log=True)
    slowed = [
        (
            s["name"],
            s["latency_source"],
            s["requests_per_second"],
            slowdown_text(s["slowdown_percent"], s["slowdown_range"]),
        )
        for s in services
    ]
    held = [
        (
            job["job"] or "all of BE",
            job["group"],
            job["resource"],
            s["name"],
            f"{job['slowdown_percent']:.0f}%",
            span_text(job["seconds"]),
        )
        for s in services
        for job in s["jobs"]
    ]
    if services:
        yield _listing(
            "Slowdowns", ("Service", "Source", "Requests a second", "By batch work"), slowed, len(slowed)
        )
        yield _listing("Held jobs", ("Job", "Group", "On", "For", "It had added", "Time"), held, len(held))


def _cpu(summary: Summary, nodes: list[Node]) -> Markup:
    classes = ("LSE", "lse"), ("LSR", "lsr"), ("LS", "ls"), ("system", "system"), ("BE", "be")
    areas = [Series(label, name, _points(nodes, name), "area") for label, name in classes]
    top = max(node.cpus for node in nodes)
    return plot(
        "CPU use by class", summary.span, areas, lambda cores: f"{cores:g} cores", top=top, binary=True
    )


def _ceiling(summary: Summary, nodes: list[Node]) -> Markup:
    series = [
        Series("BE uses", "be", _points(nodes, "be"), "area"),
        Series("mean ceiling", "ink", _points(nodes, "cpu_ceiling")),
        Series("lowest ceiling", "alert", _points(nodes, "cpu_ceiling_low"), "dashed"),
    ]
    top = max(node.cpus for node in nodes)
    return plot(
        "BE's CPU ceiling",
        summary.span,
        series,
        lambda cores: f"{cores:g} cores",
        top=top,
        binary=True,
        height=160,
    )


def _latency(summary: Summary) -> Markup:
    services = _by_name([row for row in summary.of(GroupUse) if row.runq_target_us])
    worst = sorted(services, key=lambda name: (-summary.missed.get(name, 0.0), name))[:_MOST_SERVICES]
    series, targets = [], {}
    for number, name in enumerate(worst):
        rows = services[name]
        exact = any(row.runq_p99_us for row in rows)
        points = _points(rows, "runq_p99_us" if exact else "runq_mean_us")
        series.append(Series(name if exact else f"{name} (mean)", f"s{number}", points))
        targets[rows[-1].runq_target_us] = Series(
            f"target {micros_text(rows[-1].runq_target_us or 0)}",
            "faint",
            _points(rows, "runq_target_us"),
            "dashed",
        )
    title = "Service latency: 99th percentile of the wait for a CPU"
    if not any(point.value for each in series for point in each.points):
        return tag("section", tag("h2", title), tag("p", "No service's waits were measured."))
    marks = [Mark(incident.at, f"{incident.service} {_symptom(incident)}") for incident in summary.incidents]
    return plot(
        title, summary.span, [*series, *targets.values()], micros_text, marks=("incident", marks), log=True
    )


def _memory(summary: Summary, nodes: list[Node]) -> Markup:
    series = [
        Series("in use, without cache", "system", _points(nodes, "memory_used"), "area"),
        Series("BE, with its cache", "s3", _points(nodes, "be_memory")),
        Series("BE's lowest ceiling", "alert", _points(nodes, "memory_ceiling_low"), "dashed"),
    ]
    marks = [Mark(event.at, event.message) for event in summary.evictions if event.kind == "evict.start"]
    top = max(node.memory_total for node in nodes)
    title = "Memory and evictions"
    return plot(
        title, summary.span, series, size_text, marks=("eviction", marks), top=top, binary=True, height=160
    )


def _devices(summary: Summary) -> Iterator[Markup]:
    for name, disks in list(_by_name(summary.of(DiskUse)).items())[:_MOST_DEVICES]:
        series = [
            Series("others", "ls", _points(disks, "others_bps"), "area"),
            Series("BE", "be", _points(disks, "be_bps"), "area"),
        ]
        yield plot(
            f"Disk {name}", summary.span, series, lambda rate: f"{size_text(rate)}/s", binary=True, height=140
        )
        if any(disk.ceiling_low_percent for disk in disks):
            series = [
                Series("lowest, of the disk's rate", "alert", _points(disks, "ceiling_low_percent"), "dashed")
            ]
            yield plot(
                f"BE's ceiling on {name}",
                summary.span,
                series,
                lambda share: f"{share:g}%",
                top=100,
                height=120,
            )
    for name, links in list(_by_name(summary.of(LinkUse)).items())[:_MOST_DEVICES]:
        series = [
            Series("others", "ls", _points(links, "others"), "area"),
            Series("BE", "be", _points(links, "be"), "area"),
            Series("BE's lowest ceiling", "alert", _points(links, "ceiling_low"), "dashed"),
        ]
        yield plot(f"Link {name}", summary.span, series, rate_text, height=140)


def _groups(summary: Summary) -> Markup:
    rows = []
    for name, some in sorted(_by_name(summary.of(GroupUse)).items()):
        whole, measured = merge(some), summary.measured.get(name, 0.0)
        rows.append(
            (
                name,
                whole.qos,
                hours_text(sum(row.cpu * row.seconds for row in some)),
                micros_text(whole.runq_p99_us) if whole.runq_target_us and whole.runq_p99_us else None,
                micros_text(whole.runq_target_us) if whole.runq_target_us else None,
                _share(measured - summary.missed.get(name, 0.0), measured),
            )
        )
    return _listing(
        "Groups", ("Group", "Class", "Core-hours", "Worst p99", "Target", "On target"), rows, len(rows)
    )


def _symptom(incident: Incident) -> str:
    return symptom_text(incident.kind, incident.value, incident.mark)


def _suspects(incident: Incident) -> str:
    named = (f"{each.name} ({amount_text(incident.kind, each.amount)})" for each in incident.suspects[:3])
    return ", ".join(named) or "-"


def _listing(title: str, head: Sequence[str], rows: Sequence[Sequence[object]], count: int) -> Markup:
    if not rows:
        return tag("section", tag("h2", title), tag("p", "There were none."))
    more = [tag("p", f"These are the last {len(rows)} of {count}.")] * (count > len(rows))
    return tag("section", tag("h2", title), table(head, rows), *more)


def render(summary: Summary, warnings: Sequence[str]) -> str:
    nodes, (since, until) = summary.of(Node), summary.span
    zone = time.strftime("%Z", time.localtime(until))
    title = f"{summary.host or 'colod'}, {clock_text(since)} to {clock_text(until)} {zone}"
    notes = [tag("p", f"{span_text(summary.seconds)} on colod's record, with {nodes[-1].cpus:g} CPUs.")]
    if observed := sorted({feature for node in nodes for feature in node.observed}):
        text = f"For some or all of this time, the decisions of {', '.join(observed)} were not applied."
        notes.append(tag("p", text))
    evictions = [
        (
            clock_text(e.at),
            *map(e.data.get, ("group", "user", "program")),
            e.data.get("trigger", "oom"),
            e.message,
        )
        for e in summary.evictions
    ]
    decided = sum(summary.counts[kind] for kind in ("evict.start", "evict.freeze", "evict.would", "job.oom"))
    incidents = [(clock_text(i.at), i.service, _symptom(i), _suspects(i), i.id) for i in summary.incidents]
    body = tag(
        "body",
        tag("h1", title),
        _headline(summary),
        *notes,
        *(tag("p", warning, class_="warning") for warning in warnings),
        _tiles(summary),
        *_impact(summary),
        _cpu(summary, nodes),
        _ceiling(summary, nodes),
        _latency(summary),
        _memory(summary, nodes),
        *_devices(summary),
        _groups(summary),
        _listing("Evictions", ("Time", "Group", "User", "Program", "Trigger", "What"), evictions, decided),
        _listing(
            "Incidents", ("Time", "Service", "What", "Suspects", "ID"), incidents, summary.counts["incidents"]
        ),
        tag(
            "p",
            "Core-hours gained are the CPU time that BE ran for. A service is on target while its p99 "
            "is within runq_target. Where a point covers several steps, latency is their worst. "
            f"Made by colod {__version__}.",
        ),
    )
    style = Markup(Path(__file__).with_name("style.css").read_text())
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"
