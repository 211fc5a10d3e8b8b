"""The commands about single jobs: `run`, `jobs` and `promote`."""

import argparse
import time
from collections.abc import Callable
from typing import Any

from colod.ctl import views
from colod.ctl.client import call
from colod.errors import UsageError
from colod.text import printable, size_text

Options = argparse.Namespace


def add_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    run = command("run", "run a command in a group", _run)
    run.add_argument("--group", required=True, metavar="NAME")
    run.add_argument("--name", dest="label", metavar="NAME", help="what events and reports call the job")
    run.add_argument("--memory", metavar="SIZE", help="wait until there is room for this much, such as 4G")
    run.add_argument("--retry", metavar="N", help="run it again up to N times if it is evicted")
    run.add_argument(
        "--deadline", metavar="TIME", help="promote it if it would end later, such as 06:00 or 2h"
    )
    run.add_argument("--own-proc", action="store_true", help="show it the group's size in /proc; needs lxcfs")
    run.add_argument("--quiet", action="store_true", help="say nothing of a wait or an eviction")
    run.add_argument("command", nargs=argparse.REMAINDER, metavar="-- COMMAND...")
    jobs = command("jobs", "the batch jobs that wait, run or are held", _list, _table)
    jobs.add_argument("--all", action="store_true", help="also the last that have ended, and how")
    promote = command("promote", "give one batch job ordinary priority", _promote, _promoted)
    promote.add_argument("job", metavar="JOB", help="its name, or the PID of one of its processes")
    promote.add_argument(
        "--for", dest="duration", metavar="TIME", help="default: until it ends; 0 takes it back"
    )


def _run(options: Options) -> None:
    from colod.ctl.run import run

    command = options.command[1:] if options.command[:1] == ["--"] else options.command
    if not command:
        raise UsageError("there is no command to run", "colodctl run --group NAME -- COMMAND...")
    asked = {
        "group": options.group,
        "name": options.label,
        "memory": options.memory and printable(options.memory),
    }
    given = {name: text for name in ("retry", "deadline") if (text := getattr(options, name)) is not None}
    if given:  # These imports double the time to start.
        from colod.ctl.terms import read

        asked |= {name: read(name, text) for name, text in given.items()}
    if options.own_proc:
        from colod.ctl.own_proc import enter

        enter()
    run(options.socket, command, options.quiet, asked)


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
