"""The commands with which an operator sets colod up, lets it act, and sees what it is doing."""

import argparse
import json
import os
from collections.abc import Callable
from pathlib import Path
from urllib.parse import urlencode

from colod.ctl.client import call
from colod.errors import ColodError, UsageError
from colod.paths import DEFAULT_CONFIG, DEFAULT_SOCKET

Options = argparse.Namespace


def add_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    top = command("top", "a live view of groups, ceilings, latency and decisions", _top)
    top.add_argument("-d", "--interval", default="1s", metavar="TIME", help="between frames; default: 1s")
    top.add_argument("-n", "--count", type=int, metavar="N", help="print N frames in turn; in a pipe, 1")
    explain = command("explain", "why something is in its group, and what limits it", _explain)
    explain.add_argument("target", metavar="TARGET", help="a group, a unit, a container, a job or a PID")
    explain.add_argument(
        "--as", dest="kind", choices=("group", "unit", "pid"), help="for a name that could be several"
    )
    doctor = command("doctor", "what this host supports, and what conflicts; needs no daemon", _doctor)
    doctor.add_argument("--config", default=DEFAULT_CONFIG, metavar="FILE", help="default: %(default)s")
    init = command("init", "propose a config from what is running; needs no daemon", _init)
    init.add_argument("--output", metavar="FILE", help="write it to this new file instead of printing it")
    init.add_argument("--force", action="store_true", help="replace that file, and keep a numbered backup")
    init.add_argument(
        "--engine",
        action="append",
        metavar="SOCKET",
        help="ask this container engine, instead of the usual ones",
    )
    enforce = command("enforce", "let colod hold batch work back, or also end jobs", _switch)
    enforce.add_argument(
        "what", choices=("limits", "evictions"), help="limits: hold it back; evictions: then also end jobs"
    )
    observe = command("observe", "have colod only decide and record", _switch)
    observe.add_argument("what", nargs="?", choices=("evictions",), help="keep the limits, and end no job")
    for sub in (enforce, observe):
        sub.add_argument("--config", default=DEFAULT_CONFIG, metavar="FILE", help="default: %(default)s")
        sub.add_argument("--dry-run", action="store_true", help="only say what would change")
    for sub in (top, explain, doctor):
        sub.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")


def _top(options: Options) -> None:
    from colod.ctl.top.screen import top

    top(options.socket, options.interval, options.count, options.json)


def _explain(options: Options) -> None:
    from colod.ctl import terminal
    from colod.ctl.explain import lines

    if not 0 < len(options.target) <= 256:
        raise UsageError("no group, unit or process has a name of that length", "see `colodctl groups`")
    query = {"target": os.fsencode(options.target)} | ({"kind": options.kind} if options.kind else {})
    reply = call(options.socket, "GET", f"/v1/explain?{urlencode(query)}")
    if options.json:
        print(json.dumps(reply, indent=2), flush=True)
    else:
        terminal.show(lines(reply, terminal.prose_width()))


def _doctor(options: Options) -> None:
    from colod.ctl import terminal
    from colod.ctl.doctor.findings import Verdict, lines
    from colod.ctl.doctor.visit import examine

    findings = examine(options.socket, options.config)
    failures = [finding for finding in findings if finding.verdict is Verdict.FAIL]
    if options.json:
        reply = {"can_run": not failures, "findings": [finding._asdict() for finding in findings]}
        print(json.dumps(reply, indent=2), flush=True)
    else:
        terminal.show(lines(findings, terminal.prose_width()))
    if failures:
        raise ColodError(f"colod cannot start as things are: {failures[0].text}", failures[0].remedy or "")


def _switch(options: Options) -> None:
    from colod.ctl.enforce import switch
    from colod.ctl.views import render

    socket = None if options.socket == DEFAULT_SOCKET else options.socket
    print(
        render(switch(options.name, options.what, Path(options.config), socket, options.dry_run)), flush=True
    )


def _init(options: Options) -> None:
    from colod.ctl.init.output import init

    if options.force and options.output is None:
        raise UsageError("--force has no file to replace", "add --output FILE")
    init(options.output, options.force, options.engine)
