"""Declares the commands that read the history. What they need is imported only when one of them runs."""

import argparse
import re
from collections.abc import Callable
from importlib import import_module
from typing import Any


def _later(module: str, name: str) -> Callable[[Any], Any]:
    return lambda argument: getattr(import_module(f"colod.ctl.{module}"), name)(argument)


def add(command: Callable[..., argparse.ArgumentParser]) -> None:
    def reading(name: str, text: str, usual: str, has_view: bool = True) -> argparse.ArgumentParser:
        view = _later("past_views", name) if has_view else None
        return with_range(command(name, text, _later("past", name), view), usual)

    def with_range(sub: argparse.ArgumentParser, usual: str) -> argparse.ArgumentParser:
        vars(sub)["_negative_number_matcher"] = re.compile(r"-[0-9]")  # or the -2h in `--since -2h` is a flag
        sub.add_argument(
            "--since", metavar="TIME", help=f"such as 2h, 'yesterday 22:00' or 2026-03-01; default: {usual}"
        )
        sub.add_argument("--until", metavar="TIME", help="default: now")
        sub.add_argument("--state-dir", metavar="DIR", help="read this state folder, and ask no daemon")
        return sub

    text = "each service's slowdown, and the jobs behind it"
    with_range(
        command("impact", text, _later("impact", "impact"), _later("impact", "view")), "how it stands now"
    )

    text = "sizes for services, and the room for batch work by hour of the day"
    advise = command("advise", text, _later("advise", "advise"), _later("advise", "view"))
    with_range(advise, "a week before --until")
    advise.add_argument(
        "--config", metavar="FILE", help="take the terms for capacity from it; default: colod's"
    )

    history = reading("history", "use, ceilings, latency and events over time", "an hour before --until")
    history.add_argument("topic", nargs="?", choices=("node", "groups", "disks", "links", "events"))
    history.add_argument("--step", metavar="TIME", help="what each row covers; default: for about 30 rows")
    history.add_argument("--group", metavar="NAME", help="only this group")
    history.add_argument("--kind", default="", help="only events whose kind starts with this")
    incidents = reading("incidents", "when services suffered, and the suspects", "all that is kept")
    incidents.add_argument("id", nargs="?", metavar="ID", help="show this one in full, or `last`")
    incidents.add_argument("--group", metavar="NAME", help="only this service's")
    replay = reading("replay", "how another config would have decided", "an hour before --until")
    replay.add_argument("--config", required=True, metavar="FILE", help="the config to try")
    report = reading("report", "write one HTML page of plots", "a day before --until", has_view=False)
    report.add_argument(
        "-o", "--output", default="colod-report.html", metavar="FILE", help="or -; default: %(default)s"
    )
