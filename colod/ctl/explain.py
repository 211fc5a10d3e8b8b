"""`colodctl explain`: the socket's reply, as text for people."""

import time
from collections.abc import Iterator
from typing import Any

from colod.ctl.terminal import BOLD, DIM, STATE_STYLES, YELLOW, Line, Span, hanging
from colod.record.history.wording import slowdown_text

Reply = dict[str, Any]

# What a group's entry in status says besides its figures.
_NOT_FIGURES = frozenset({"name", "qos", "priority", "cgroup", "slice", "jobs", "notes", "timers"})
_NOT_FEATURE_FIGURES = frozenset({"state", "reason", "remedy", "last_event"})
# These only report.
_BYSTANDERS = frozenset({"capacity", "containers", "history", "metrics"})
# From this share of a limit on, the kernel is taken to be holding the work back.
_REACHED = 0.9
_MOST_SETTINGS = 40
_INDENT = [Span("  ")]
_DEEPER = [Span("      ")]


def lines(reply: Reply, width: int | None) -> list[Line]:
    settings, group = reply["settings"], reply["group"]
    if reply["lost"] and not reply["cgroups"]:
        headline = f"{reply['name']} of group {reply['lost']['data']['group']} has ended"
        reasons = (line for why in reply["why"] for line in hanging(_INDENT, why["text"], width))
        return [*hanging([], headline, width, BOLD), *reasons]
    binding = [line for entry in settings if entry["binds"] for line in _setting(entry, width)]
    sections: dict[str, list[Line]] = {
        "WHY": [line for why in reply["why"] for line in hanging(_INDENT, why["text"], width)],
        "LIMITS THAT BIND IT": binding or hanging(_INDENT, _why_none(reply), width),
        "LOOSER LIMITS": _some([entry for entry in settings if entry["binds"] is False], width),
        "SHARES AND PROTECTION": _some([entry for entry in settings if entry["binds"] is None], width),
    }
    if reply["oom_score_adj"]:
        sections["SHARES AND PROTECTION"] += hanging(
            _INDENT, f"oom_score_adj {reply['oom_score_adj']}", width
        )
    if group:
        sections["SLOWDOWN"] = [line for text in _slowdown(reply) for line in hanging(_INDENT, text, width)]
        sections[f"FIGURES OF GROUP {group['name']}"] = hanging(_INDENT, _figures(group, _NOT_FIGURES), width)
        sections["NOTES"] = [
            line for note in group["notes"] for line in hanging(_INDENT, note, width, YELLOW)
        ]
    sections["WHAT EACH FEATURE SEES"] = list(_features(reply, width))
    found = hanging([], _headline(reply), width, BOLD)
    for title, body in sections.items():
        found += [[], [Span(title, BOLD)], *body] if body else []
    return found


def _headline(reply: Reply) -> str:
    group, name = reply["group"], reply["name"]
    rank = group and f"{group['qos']}, priority {group['priority'] or 'none'}"
    if reply["kind"] == "group":
        return f"Group {name} is {rank}. Jobs: {group['job_count']}."
    who = f"Process {name} ({reply['process_name']})" if reply["kind"] == "pid" else name
    where = f"group {group['name']} ({rank})" if group else "no group"
    return f"{who} is in {where}" + "".join(f", in the cgroup {path}" for path in reply["cgroups"])


def _slowdown(reply: Reply) -> Iterator[str]:
    group = reply["group"]
    if group.get("latency_source"):
        yield f"by batch work: {slowdown_text(group['slowdown_percent'], group['slowdown_range'])}"
    for hold in reply["features"]["latency"].get("holds", ()):
        inside = any(f"{path}/".startswith(f"{hold['cgroup']}/") for path in reply["cgroups"])
        if (
            group["name"] == hold["service"]
            or inside
            or (reply["kind"] == "group" and group["name"] == hold["group"])
        ):
            cause = f"it slowed {hold['service']} by {hold['slowdown_percent']:.0f}%"
            yield f"{hold['job'] or 'all of BE'} is held on {hold['resource']}, because {cause}"


def _why_none(reply: Reply) -> str:
    if not reply["group"] or reply["group"]["qos"] != "BE":
        return "none"
    if reply["paused"]:
        return "none: colod is paused"
    observing = [name for name, feature in reply["features"].items() if feature["state"] == "observing"]
    return f"none; these only observe: {', '.join(observing)}" if observing else "none at present"


def _some(entries: list[Reply], width: int | None) -> list[Line]:
    shown = [line for entry in entries[:_MOST_SETTINGS] for line in _setting(entry, width)]
    more = len(entries) - _MOST_SETTINGS
    return shown + (hanging(_INDENT, f"and {more} more; --json has all", width, DIM) if more > 0 else [])


def _setting(entry: Reply, width: int | None) -> list[Line]:
    text, style = f"on {entry['cgroup']}", ""
    if entry["used"] is not None:
        reached = entry["value"] is not None and entry["used"] >= _REACHED * entry["value"]
        text += f", which uses {entry['used_text']}{': reached' * reached}"
        style = YELLOW * reached
    found = hanging(
        [*_INDENT, Span(f"{entry['setting']} {entry['text']}", BOLD), Span(" ")], text, width, style
    )
    for asker in entry["asked_by"]:
        who = "standing" if asker["source"] == "standing" else f"moved by {asker['source']}"
        other = "" if asker["text"] == entry["text"] else f", which asks for {asker['text']}"
        found += hanging(_DEEPER, f"{who}: {asker['reason']}{other}", width)
    if not entry["asked_by"]:
        found += hanging(_DEEPER, "not set by colod", width)
    elif all(asker["text"] != entry["text"] for asker in entry["asked_by"]):
        found += hanging(_DEEPER, "so this value is someone else's, or is about to change", width)
    return found


def _features(reply: Reply, width: int | None) -> Iterator[Line]:
    """For BE, every feature that acts has a say. For other work, only those that set something on it."""
    is_be = reply["group"] is not None and reply["group"]["qos"] == "BE"
    sources = {asker["source"] for entry in reply["settings"] for asker in entry["asked_by"]}
    if group := reply["group"]:
        sources |= {"latency"} if "latency_source" in group else set()
        sources |= {
            n for n, f in reply["features"].items() if group.get(n) or group["qos"] in f.get("classes", ())
        }
    for name, feature in reply["features"].items():
        if feature["state"] == "off" or name in _BYSTANDERS or not (is_be or name in sources):
            continue
        state = Span(f"{feature['state']}: ", STATE_STYLES.get(feature["state"], ""))
        yield from hanging([*_INDENT, Span(f"{name} ", BOLD), state], feature["reason"], width)
        if figures := _figures(feature, _NOT_FEATURE_FIGURES):
            yield from hanging(_DEEPER, figures, width, DIM)
        if event := feature["last_event"]:
            when = time.strftime("%F %T", time.localtime(event["time"]))
            yield from hanging(_DEEPER, f"last decision, {when}: {event['message']}", width)


def _figures(entry: Reply, skipped: frozenset[str]) -> str:
    """Under the names that they have in JSON, so that a new feature's need no code here."""
    return " ".join(
        text for name, value in entry.items() if name not in skipped for text in _flat(name, value)
    )


def _flat(name: str, value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key, part in value.items():
            yield from _flat(f"{name}.{key}", part)
    elif isinstance(value, list):
        for part in value:
            if isinstance(part, dict) and "name" in part:
                yield from _flat(f"{name}.{part['name']}", {k: v for k, v in part.items() if k != "name"})
    elif isinstance(value, bool):
        yield f"{name}={str(value).lower()}"
    elif value is not None and " " not in str(value):  # sentences are in the reason already
        yield f"{name}={value}"
