"""The commands about single jobs: `jobs` and `promote`."""

import argparse
import time
from collections.abc import Callable
from typing import Any

from colod.ctl import views
from colod.ctl.client import call
from colod.text import size_text

Options = argparse.Namespace


def add_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    jobs = command("jobs", "the batch jobs that wait, run or are held", _list, _table)
    jobs.add_argument("--all", action="store_true", help="also the last that have ended, and how")
    promote = command("promote", "give one batch job ordinary priority", _promote, _promoted)
    promote.add_argument("job", metavar="JOB", help="its name, or the PID of one of its processes")
    promote.add_argument(
        "--for", dest="duration", metavar="TIME", help="default: until it ends; 0 takes it back"
    )


def _list(options: Options) -> Any:
    return call(options.socket, "GET", f"/v1/jobs?all={str(options.all).lower()}")


def _promote(options: Options) -> Any:
    from colod.ctl.terms import read

    seconds = None if options.duration is None else read("for", options.duration)
    return call(options.socket, "POST", "/v1/promotions", {"job": options.job, "seconds": seconds})


def _promoted(reply: views.Reply) -> list[str]:
    if not reply["promoted"]:
        return [f"{reply['job']} is no longer promoted by hand."]
    return [f"{reply['job']} has ordinary priority until {_when(reply['until']) or 'it ends'}."]


def _when(moment: float | None) -> str | None:
    if moment is None:
        return None
    return time.strftime(
        "%T" if abs(moment - time.time()) < 12 * 3600 else "%F %H:%M", time.localtime(moment)
    )


def _table(reply: views.Reply) -> list[str]:
    if not reply["jobs"]:
        return ["There are no batch jobs."]
    rows = (
        (
            job["job"] or f"PID {job['pid']}",
            job["group"],
            job["name"] or job["program"],
            job["user"],
            job["state"] + f" (attempt {job['attempt']})" * (job["attempt"] > 1),
            _when(job["ended"] or job["since"]),
            None if job["cpu_seconds"] is None else f"{job['cpu_seconds']:.0f} s",
            size_text(size) if (size := job["memory"] or job["memory_asked"]) else None,
            _when(job["deadline"]),
            job["reason"] or "",
        )
        for job in reply["jobs"]
    )
    return views.table(
        ("JOB", "GROUP", "NAME", "USER", "STATE", "SINCE", "CPU", "MEMORY", "DEADLINE", "WHY"), rows
    )
