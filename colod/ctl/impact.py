"""`colodctl impact`: each service's slowdown and the jobs behind it, now or over a stretch of history."""

import argparse
from typing import Any

from colod.ctl.client import call
from colod.ctl.views import Reply, table
from colod.record.history.impact import Impact, worst_first
from colod.record.history.wording import clock_text, hours_text, micros_text, slowdown_text, span_text

_FIGURES = (
    "name",
    "requests_per_second",
    "latency_p50_us",
    "latency_p99_us",
    "latency_source",
    "slowdown_percent",
    "slowdown_range",
    "slowdown_us",
    "slowdown_us_range",
    "over_budget",
)
_JOB_FIGURES = ("job", "group", "resource", "slowdown_percent", "seconds", "cores_withheld")


def impact(options: argparse.Namespace) -> Reply:
    if (options.since, options.until, options.state_dir) == (None, None, None):
        return _now(call(options.socket, "GET", "/v1/status"))
    from colod.ctl import past

    reader, span = past.open_history(options, past.DAY)
    found = Impact()
    for row in reader.rows("figures", *span):
        found.add(row)
    if not found.seconds:
        raise past.nothing_in(reader, "try an earlier --since, or let colod run for a while")
    reply = {
        "since": round(span.since, 3),
        "until": round(span.until, 3),
        "batch_cores": round(found.batch_core_seconds / found.seconds, 3),
        "batch_core_seconds": round(found.batch_core_seconds, 1),
        "state": None,
        "reason": None,
        "services": found.services(),
    }
    return past.with_warnings(reader, reply)


def _now(status: Reply) -> Reply:
    feature, groups = status["features"]["latency"], status["groups"]
    holds = feature.get("holds", ())
    return {
        **dict.fromkeys(("since", "until", "batch_core_seconds")),
        "batch_cores": round(sum(group["cpu_used"] or 0.0 for group in groups if group["qos"] == "BE"), 3),
        "state": feature["state"],
        "reason": feature["reason"],
        "services": worst_first(
            {name: group.get(name) for name in _FIGURES}
            | {
                "jobs": [
                    {n: hold[n] for n in _JOB_FIGURES} for hold in holds if hold["service"] == group["name"]
                ]
            }
            for group in groups
            if group["qos"] not in ("BE", "SYSTEM")
        ),
        "warnings": [],
    }


def view(reply: Reply) -> list[str]:
    if reply["since"] is None:
        lines = [f"Batch work is using {reply['batch_cores']:.2f} cores."]
    else:
        span = f"From {clock_text(reply['since'])} to {clock_text(reply['until'])}"
        lines = [f"{span}, batch work gained {hours_text(reply['batch_core_seconds'])} core-hours."]
    if reply["state"] not in (None, "active"):
        lines.append(f"The latency feature is {reply['state']}: {reply['reason']}")
    if not (services := reply["services"]):
        return [*lines, "There is no service to measure."]
    head = ("SERVICE", "REQUESTS/S", "P50", "P99", "SOURCE", "SLOWDOWN", "ADDED")
    lines += ["", *table(head, map(_service, services)), ""]
    if not (jobs := [_job(service["name"], job) for service in services for job in service["jobs"]]):
        return [*lines, f"No job {'is' if reply['since'] is None else 'was'} held."]
    return lines + table(("HELD JOB", "GROUP", "ON", "FOR", "IT HAD ADDED", "TIME", "CORES WITHHELD"), jobs)


def _service(service: Reply) -> list[Any]:
    rate, added = service["requests_per_second"], service["slowdown_us_range"]
    return [
        service["name"],
        None if rate is None else f"{rate:.{0 if rate >= 10 else 1}f}",
        *(
            micros_text(micros) if (micros := service[f"latency_{name}_us"]) else None
            for name in ("p50", "p99")
        ),
        service["latency_source"],
        slowdown_text(service["slowdown_percent"], service["slowdown_range"]),
        added and f"{added[0]:.0f} to {added[1]:.0f} us",
    ]


def _job(service: str, job: Reply) -> list[Any]:
    withheld = None if job["cores_withheld"] is None else f"{job['cores_withheld']:.2f}"
    added, seconds = f"{job['slowdown_percent']:.0f}%", span_text(job["seconds"])
    return [job["job"] or "all of BE", job["group"], job["resource"], service, added, seconds, withheld]
