"""Lays one frame out, for a width and a height. No I/O."""

import time
from collections.abc import Callable, Iterator
from itertools import takewhile
from typing import Any, NamedTuple

from colod.ctl.scheduled import summary
from colod.ctl.terminal import BOLD, DIM, RED, REVERSE, STATE_STYLES, YELLOW, Line, Span, clipped, hanging
from colod.ctl.top import gauges

Reply = dict[str, Any]

_CLASSES = ("LSE", "LSR", "LS", "BE", "SYSTEM")
_MOST_GAUGES, _MOST_PROBLEMS, _MOST_SCHEDULED = 8, 3, 2
# The lines that decisions keep when groups would fill the screen, and how many decisions a pipe gets.
_DECISION_LINES, _DECISIONS_IN_A_PIPE = 4, 5
_LINES_FOR_A_DECISION = 3
_SHORTEST_NAME = 8
_REACHED, _STALLED = 0.9, 0.1


def _size(size: float) -> str:
    for unit in "BKMGT":
        if size < 999.5:
            return f"{size:.1f}{unit}" if 0 < size < 9.95 and unit != "B" else f"{size:.0f}{unit}"
        size /= 1024
    return f"{size:.0f}P"


def _cores(cores: float) -> str:
    return f"{cores:.2f}" if cores < 99.995 else f"{cores:.0f}"


def _wait(micros: float) -> str:
    if micros < 999.5:
        return f"{micros:.0f}us"
    return f"{micros / 1e3:.3g}ms" if micros < 999_500 else f"{micros / 1e6:.3g}s"


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%"


class _Column(NamedTuple):
    head: str
    width: int
    key: str
    spell: Callable[[Any], str]
    limit: str | None = None  # the key of what it is marked against


# A narrow terminal loses them from the end.
_COLUMNS = (
    _Column("QOS", 6, "qos", str),
    _Column("JOBS", 4, "job_count", str),
    _Column("CORES", 5, "cpu_used", _cores, "cpu_limit"),
    _Column("LIMIT", 5, "cpu_limit", _cores),
    _Column("MEM", 5, "memory_used", _size, "memory_limit"),
    _Column("LIMIT", 5, "memory_limit", _size),
    _Column("P99", 6, "latency_p99_us", _wait, "latency_target_us"),
    _Column("SLOWED", 6, "slowdown_percent", lambda percent: f"{round(percent)}%", "max_slowdown_percent"),
    _Column("RUNQ P99", 8, "runq_p99_us", _wait),
    _Column("PSI CPU", 8, "psi_cpu", _percent),
    _Column("MEM", 4, "psi_memory", _percent),
    _Column("IO", 4, "psi_io", _percent),
)


def frame(sample: Reply, width: int, height: int | None, problem: str | None = None) -> list[Line]:
    """Without a height, every group is shown. `problem` says why the sample is no longer fresh."""
    head = [_title(sample, height is not None), *_states(sample["status"], width)]
    if problem:
        head.insert(1, [Span(f"These figures are old: {problem}", RED)])
    head += [*_problems(sample["status"]), [], _pressure(sample["usage"], width)]
    head += [gauges.line(gauge, width) for gauge in list(gauges.gauges(sample))[:_MOST_GAUGES]]
    head += _holds(sample["status"])
    scheduled = list(filter(None, map(summary, sample["status"]["groups"])))
    head += [[Span(text, DIM)] for text in scheduled[: None if height is None else _MOST_SCHEDULED]]
    room = None if height is None else max(2, height - len(head) - 4 - _DECISION_LINES)
    lines = [*head, [], *_groups(sample, width, room), [], _heading("LAST DECISIONS", width)]
    events = sample["events"][::-1][: _DECISIONS_IN_A_PIPE if height is None else None]
    for event in events:
        when = Span(time.strftime("%T ", time.localtime(event["time"])), DIM)
        text = hanging([when], f"{event['kind']}: {event['message']}", width)
        if height is not None and len(text) > _LINES_FOR_A_DECISION:
            text = [*text[: _LINES_FOR_A_DECISION - 1], [*text[_LINES_FOR_A_DECISION - 1], Span(" ~")]]
        if height is not None and len(lines) + len(text) > height and event is not events[0]:
            break
        lines += text
    return lines[:height]


def _heading(text: str, width: int) -> Line:
    return [Span(text.ljust(width), REVERSE)]


def _title(sample: Reply, live: bool) -> Line:
    status = sample["status"]
    clock = time.strftime("%T", time.localtime(sample["time"]))
    marks = [
        Span(f" {word}", YELLOW)
        for word, key in (("PAUSED", "paused"), ("DRY RUN", "dry_run"))
        if status[key]
    ]
    facts = f"  {clock}  CPUs {status['cpus']}  cgroup {status['cgroups']}  {status['driver']} driver"
    return [Span(f"colod {status['version']}", BOLD), *marks, Span(facts), Span("  q quits" * live, DIM)]


def _states(status: Reply, width: int) -> Iterator[Line]:
    """The features, by state. The words carry the state, so nothing depends on colour."""
    by_state: dict[str, list[str]] = {state: [] for state in STATE_STYLES}
    for name, feature in status["features"].items():
        by_state.setdefault(feature["state"], []).append(name)
    line: list[Span] = []
    for state, names in by_state.items():
        if not names:
            continue
        for word in [Span(f"{state}: ", STATE_STYLES.get(state, "")), *(Span(f"{n} ") for n in names)]:
            if line and sum(len(span.text) for span in line) + len(word.text) > width:
                yield line
                line = []
            line.append(word)
        line.append(Span(" "))
    yield line


def _problems(status: Reply) -> list[Line]:
    texts = [f"{name}: {f['reason']}" for name, f in status["features"].items() if f["state"] == "degraded"]
    texts += status["problems"]
    if len(texts) > _MOST_PROBLEMS:
        texts[_MOST_PROBLEMS - 1 :] = [f"and {len(texts) - _MOST_PROBLEMS + 1} more; see `colodctl status`"]
    return [[Span(f"! {text}", RED)] for text in texts]


def _holds(status: Reply) -> list[Line]:
    holds = status["features"].get("latency", {}).get("holds", ())
    texts = [f"{hold['job'] or 'all of BE'} ({hold['resource']}, for {hold['service']})" for hold in holds]
    return [[Span("held ", BOLD), Span(", ".join(texts), YELLOW)]] if texts else []


def _pressure(usage: Reply, width: int) -> Line:
    shares = (
        f"{name} {'-' if share is None else _percent(share)}" for name, share in usage["pressure"].items()
    )
    return [Span("pressure ", BOLD), Span("  ".join(shares).ljust(30)), *gauges.LEGEND * (width >= 75)]


def _groups(sample: Reply, width: int, room: int | None) -> list[Line]:
    """By class, each with its containers. If they do not all fit, the busiest stay, and groups come first."""
    groups = [
        group
        | sample["usage"]["groups"].get(group["name"], {})
        | {f"psi_{name}": share for name, share in (group.get("pressure") or {}).items()}
        for group in sample["status"]["groups"]
    ]
    shown = groups
    if room is not None and len(groups) > room:
        shown = sorted(groups, key=lambda g: (-(g["cpu_used"] or 0), -g["job_count"]))[: room - 1]
    containers = sorted(
        sample["usage"].get("containers", ()), key=lambda c: (-(c["cpu_used"] or 0), c["name"])
    )
    containers = containers[: None if room is None else max(0, room - len(groups))]
    columns = list(_COLUMNS)
    while columns and (spare := width - sum(column.width + 1 for column in columns)) < _SHORTEST_NAME:
        columns.pop()
    names = min(spare, max([16, *(len(g["name"]) for g in shown)]))
    heads = "".join(f" {column.head:>{column.width}}" for column in columns)
    lines = [_heading("GROUP".ljust(names) + heads, width)]
    for group in sorted(shown, key=lambda g: (_CLASSES.index(g["qos"]), g["name"])):
        name = Span(clipped(group["name"], names).ljust(names), "" if group["job_count"] else DIM)
        lines.append([name, *(_cell(column, group) for column in columns)])
        own = sorted((each for each in containers if each["group"] == group["name"]), key=lambda c: c["name"])
        lines += (_container(each, names, columns) for each in own)
    if hidden := len(groups) - len(shown):
        lines.append([Span(f"and {hidden} quieter groups; `colodctl top -n 1` prints all", DIM)])
    return lines if groups else [*lines, [Span("The config has no groups; `colodctl init` proposes some.")]]


def _container(container: Reply, names: int, columns: list[_Column]) -> Line:
    """Its name also takes the columns that come before its first figure."""
    figures = [column for column in columns if column.key in container]
    names += sum(column.width + 1 for column in takewhile(lambda column: column not in figures, columns))
    name = Span(clipped(f" {container['name']}", names).ljust(names), DIM)
    return [name, *(_cell(column, container) for column in figures)]


def _cell(column: _Column, group: Reply) -> Span:
    value, limit = group.get(column.key), group.get(column.limit or "")
    if value is None:
        return Span(f" {'-':>{column.width}}", DIM)
    stalled = column.key.startswith("psi_") and group["qos"] != "BE" and value >= _STALLED
    style = RED if stalled else YELLOW if limit and value >= _REACHED * limit else ""
    return Span(f" {column.spell(value):>{column.width}}", style)
