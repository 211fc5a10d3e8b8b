"""The `colodctl` command line."""

import argparse
import io
import json
import os
import sys
from collections.abc import Callable, Sequence
from typing import Any, NoReturn
from urllib.parse import urlencode

from colod import __version__
from colod.ctl import dropins, jobs, operating, past_commands, topology, views
from colod.ctl.client import call
from colod.errors import ColodError, UsageError
from colod.paths import DEFAULT_CONFIG, DEFAULT_SOCKET
from colod.text import printable

Options = argparse.Namespace
_WHATIF_FLAGS = {
    "cpus": "the host's CPUs",
    "ls_cpu": "cores that services use",
    "system_cpu": "cores that the system uses",
    "memory": "the host's memory; default: this machine's",
    "ls_memory": "memory that services use",
    "system_memory": "memory that the system uses",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        """One line, in which the arguments stay text."""
        self.exit(2, f"colodctl: {printable(message)} (hint: see `{self.prog} --help`)\n")


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="colodctl", description="Shows and steers colod.")
    parser.add_argument("--socket", default=DEFAULT_SOCKET, metavar="PATH", help="default: %(default)s")
    parser.add_argument("--json", action="store_true", help="print JSON, for programs")
    parser.add_argument("--version", action="version", version=f"colodctl {__version__}")
    commands = parser.add_subparsers(dest="name", required=True, metavar="COMMAND")

    def command(
        name: str, text: str, act: Callable[[Options], Any], view: Callable[[Any], list[str]] | None = None
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=text, description=text)
        sub.add_argument("--socket", default=argparse.SUPPRESS, metavar="PATH", help="colod's socket")
        if view:
            sub.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        sub.set_defaults(act=act, view=view)
        return sub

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
    return parser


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


def main(argv: Sequence[str] | None = None) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for a name that the locale cannot spell
    options = _parser().parse_args(argv)
    try:
        reply = options.act(options)
        if options.view:
            print(
                json.dumps(reply, indent=2) if options.json else views.render(options.view(reply)), flush=True
            )
    except ColodError as error:
        for each in error.each():
            print(f"colodctl: {printable(str(each))}", file=sys.stderr)
        return error.exit_status
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
    except KeyboardInterrupt:
        return 130
    return 0
