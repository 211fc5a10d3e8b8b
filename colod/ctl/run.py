"""`colodctl run`: joins a group when it is its turn, then becomes the command."""

import argparse
import os
import re
import signal
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NoReturn

from colod.ctl.client import UnansweredError, call
from colod.ctl.watcher import start_watcher
from colod.errors import ColodError, UsageError
from colod.text import printable

# A caller that waits outlasts a restart of colod, for this long.
_AWAY_SECONDS, _RECONNECT_SECONDS = 300.0, 0.5

Body = dict[str, Any]


def add_command(command: Callable[..., argparse.ArgumentParser]) -> None:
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


def _run(options: argparse.Namespace) -> None:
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


def run(socket: str, command: list[str], quiet: bool, asked: Body) -> NoReturn:
    """The command replaces this process, so its stdio, signals and exit status need no passing on."""
    watcher = None if quiet else start_watcher(socket)
    body = asked | {"program": printable(os.path.basename(command[0]))[:255], "wait": True}
    reply = join(socket, body, quiet)
    if reply.get("own_proc"):
        _show_own_proc(quiet)
    if "retry" in reply:
        from colod.ctl.retry import supervise

        if watcher is not None:
            os.close(watcher)
        supervise(socket, command, quiet, body, reply["retry"])
    # A whole service that is the job has the reason for an eviction in its own journal.
    if watcher is not None and reply["evictable"] and not reply["job"].endswith(".service"):
        with suppress(OSError):
            os.write(watcher, reply["job"].encode())
    become(command)


def _show_own_proc(quiet: bool) -> None:
    """The group asks for it, and no job is lost for the want of it."""
    from colod.ctl.own_proc import enter

    try:
        enter()
    except ColodError as error:
        if not quiet:
            say(f"{error}; the command runs without")


def say(text: str) -> None:
    with suppress(OSError):
        print(printable(f"colodctl: {text}"), file=sys.stderr, flush=True)


def join(socket: str, body: Body, quiet: bool, patient: bool = False) -> Body:
    """Asks until this process is a job. Unless it is `patient`, colod has to answer the first time."""
    said, answered_at = "", time.monotonic()
    while True:
        try:
            reply: Body = call(socket, "POST", "/v1/jobs", body)
        except UnansweredError:
            if not patient or time.monotonic() - answered_at > _AWAY_SECONDS:
                raise
            time.sleep(_RECONNECT_SECONDS)
            continue
        if "waiting" not in reply:
            if body.get("deadline") and reply.get("may_promote") is False and not quiet:
                say(
                    f"group {reply['group']} has no deadline of its own, so only root's jobs are promoted for one"
                )
            return reply
        # Its figures change all the time.
        if (kind := re.split(r"[,;]", reply["waiting"])[0]) != said and not quiet:
            say(f"waiting for {reply['waiting']}")
        said, body, patient, answered_at = kind, body | {"since": reply["since"]}, True, time.monotonic()
        time.sleep(reply["ask_in"])


def become(command: list[str]) -> NoReturn:
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    try:
        os.execvpe(command[0], command, _environment())
    except (OSError, ValueError) as error:
        say(f"cannot run {command[0]!r}: {getattr(error, 'strerror', error)}")
        sys.exit(127 if isinstance(error, FileNotFoundError) else 126)


def _environment() -> dict[bytes, bytes]:
    """As this process received it: Python adds LC_CTYPE to its own in the C locale."""
    try:
        with open("/proc/self/environ", "rb") as stream:
            entries = [entry.partition(b"=") for entry in stream.read().split(b"\0")]
    except OSError:
        return dict(os.environb)
    return {name: value for name, _, value in entries if name}
