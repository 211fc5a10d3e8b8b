"""Every command of `colodctl` but `run`."""

import argparse
import os
import sys
from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from colod.ctl import dropins, jobs, operating, past_commands, topology, views
from colod.ctl.client import call
from colod.errors import UsageError
from colod.paths import DEFAULT_CONFIG

Options = argparse.Namespace
_WHATIF_FLAGS = {
    "cpus": "the host's CPUs",
    "ls_cpu": "cores that services use",
    "system_cpu": "cores that the system uses",
    "memory": "the host's memory; default: this machine's",
    "ls_memory": "memory that services use",
    "system_memory": "memory that the system uses",
}


def add_commands(command: Callable[..., argparse.ArgumentParser]) -> None:
    status = command("status", "what each feature is doing, and the groups", _status, views.status)
    status.add_argument(
        "--check",
        action="store_true",
        help="for monitoring: exit 1 if anything is wrong, 2 if colod does not answer",
    )
    status.add_argument(
        "--ignore", action="append", default=[], metavar="FEATURE", help="with --check: it may be degraded"
    )
    groups = command("groups", "each group's class, jobs and use", _get, views.groups)
    groups.add_argument(
        "--names", dest="view", action="store_const", const=views.names, help="print only their names"
    )
    operating.add_commands(command)
    command("capacity", "the CPU and memory that batch work can have", _get, views.capacity)
    command("topology", "nodes, cores and siblings, and who holds each", _get, topology.draw)
    drop_ins = command("drop-ins", "the drop-ins that units need; restarts nothing", _drop_ins, dropins.view)
    drop_ins.add_argument("units", nargs="*", metavar="UNIT", help="default: all")
    change = drop_ins.add_mutually_exclusive_group()
    change.add_argument("--install", action="store_true", help="write them")
    change.add_argument("--remove", action="store_true", help="take away those that were installed")
    events = command("events", "what colod did, and why", _events, views.events)
    events.add_argument("-n", "--limit", type=int, default=100, help="the newest N; default: %(default)s")
    events.add_argument("--kind", default="", help="only kinds that start with this")
    jobs.add_commands(command)
    evict = command("evict", "end a BE job, and wait until it is gone", _evict, lambda end: [end["message"]])
    evict.add_argument("job", metavar="JOB", help="its name, or the PID of one of its processes")
    evict.add_argument("--now", action="store_true", help="kill it without grace")
    evict.add_argument("--no-retry", action="store_true", help="do not run it again, whatever its retry")
    evict.add_argument("--reason", default="", metavar="TEXT", help="for the event, and the job's user")
    whatif = command(
        "whatif", "the ceiling and capacity for given loads; needs no daemon", _whatif, views.whatif
    )
    whatif.add_argument("--config", default=DEFAULT_CONFIG, metavar="FILE", help="default: %(default)s")
    for name, text in _WHATIF_FLAGS.items():
        whatif.add_argument(f"--{name.replace('_', '-')}", required=name == "cpus", metavar="N", help=text)
    past_commands.add(command)
    command("reload", "apply the config anew, whole or not at all", _post, _reloaded)
    pause = command("pause", "lift every ceiling until resume", _pause, views.pause)
    pause.add_argument("--for", dest="duration", metavar="TIME", help="resume after this long, such as 10m")
    command("resume", "end a pause", _post, views.pause)
    example = command("example", "print the example config, or another file that ships", _example)
    example.add_argument("file", choices=("config", "unit", "alerts", "dashboard", "program"))


def _get(options: Options) -> Any:
    return call(options.socket, "GET", f"/v1/{options.name}")


def _status(options: Options) -> Any:
    if options.check:
        from colod.ctl.check import check

        sys.exit(check(options.socket, options.ignore, options.json))
    if options.ignore:
        raise UsageError("--ignore goes only with --check")
    return _get(options)


def _reloaded(reply: views.Reply) -> list[str]:
    return ["Reloaded.", *["The config has not changed."] * (reply.get("changed") is False)]


def _post(options: Options) -> Any:
    return call(options.socket, "POST", f"/v1/{options.name}")


def _events(options: Options) -> Any:
    query = urlencode({"limit": options.limit, "kind": os.fsencode(options.kind)})
    return call(options.socket, "GET", f"/v1/events?{query}")


def _drop_ins(options: Options) -> Any:
    return dropins.drop_ins(options.socket, options.units, options.install, options.remove)


def _evict(options: Options) -> Any:
    from colod.ctl.evict import evict

    return evict(options.socket, options.job, options.reason, options.now, not options.no_retry)


def _whatif(options: Options) -> Any:
    from colod.ctl.whatif import whatif

    return whatif(options.config, {name: getattr(options, name) for name in _WHATIF_FLAGS})


def _pause(options: Options) -> Any:
    from colod.config.quantities import duration
    from colod.ctl.whatif import flag

    seconds = None if options.duration is None else flag("for", options.duration, duration)
    return call(options.socket, "POST", "/v1/pause", {"seconds": seconds})


def _example(options: Options) -> None:
    from colod.ctl.examples import example

    sys.stdout.write(example(options.file))
