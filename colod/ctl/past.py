"""`colodctl history`, `incidents`, `replay` and `report`. They read the files, so the daemon does none of the work."""

import argparse
import os
import sys
import time
from collections import deque
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from colod.config import load
from colod.config.keys import DURATION
from colod.config.reader import load_daemon
from colod.ctl.client import call
from colod.errors import ColodError, UsageError
from colod.paths import DEFAULT_CONFIG
from colod.record.history import query
from colod.record.history.reader import Reader
from colod.record.history.records import GroupUse, Incident
from colod.record.history.times import Range, time_range
from colod.text import printable

Options = argparse.Namespace
_HOUR, DAY = 3600.0, 86400.0
_ROWS = 30
_MOST_EVENTS = 100_000
_STEP = DURATION.within("1s", "3660d")


def _warn(text: str) -> None:
    print(f"colodctl: {printable(text)}", file=sys.stderr)


def open_history(options: Options, usual: float, *configs: str) -> tuple[Reader, Range]:
    """A bad range is refused before the daemon is asked for anything."""
    time_range(options.since, options.until, time.time(), usual)
    reader = Reader(_folder(options, configs))
    return reader, time_range(options.since, options.until, time.time(), usual)


def _folder(options: Options, configs: tuple[str, ...]) -> Path:
    if options.state_dir is not None:
        folder = Path(options.state_dir, "history")
        if not _exists(folder):
            raise UsageError(f"there is no {folder}", "--state-dir takes the state_dir of colod's config")
        return folder
    try:
        reply = call(options.socket, "GET", "/v1/history")
    except ColodError as error:
        for daemon in map(load_daemon, (*configs, DEFAULT_CONFIG)):
            if daemon.socket == options.socket and _exists(folder := Path(daemon.state_dir, "history")):
                _warn(f"{error.message}, so this is what it left in {folder}")
                return folder
        raise ColodError(error.message, f"{error.hint}; or read its files with --state-dir DIR") from None
    if reply["problem"]:
        _warn(f"the newest history is missing: {reply['problem']}")
    elif not reply["recording"]:
        _warn("colod is not recording now; see `colodctl status`")
    return Path(reply["folder"])


def _exists(folder: Path) -> bool:
    try:
        return folder.is_dir()
    except OSError as error:
        raise ColodError(f"cannot read {folder}: {error.strerror}", "check the path, or use sudo") from None


def with_warnings(reader: Reader, reply: dict[str, Any]) -> dict[str, Any]:
    for warning in reader.warnings():
        _warn(warning)
    return reply | {"warnings": [printable(warning) for warning in reader.warnings()]}


def nothing_in(reader: Reader, hint: str) -> ColodError:
    return ColodError("; ".join([f"{reader.folder} holds nothing for that time", *reader.warnings()]), hint)


def history(options: Options) -> dict[str, Any]:
    topic = options.topic or ("events" if options.kind else "groups" if options.group else "node")
    try:
        step = None if options.step is None else _STEP.parse(options.step)
    except ValueError as error:
        raise UsageError(
            f"--step: cannot use {options.step[:80]!r}: {error}", f"write {_STEP.hint}"
        ) from None
    reader, span = open_history(options, _HOUR)
    reply = {"topic": topic, "since": round(span.since, 3), "until": round(span.until, 3)}
    if topic == "events":
        if not (events := _events(reader, span, options)):
            _check_group(options.group, _group_names(reader, span))
        return with_warnings(reader, reply | {"events": events})
    shown = query.covered(reader, span) or span
    step = step or query.round_step((shown.until - shown.since) / _ROWS)
    rows, names = reader.rows("figures", *span), set()

    def wanted(row: Any) -> bool:
        if options.group is None or not isinstance(row, GroupUse):
            return True
        names.add(row.name)
        return bool(row.name == options.group)

    points = [query.as_point(point) for point in query.points(filter(wanted, rows), step)]
    if points:
        _check_group(options.group, names)
    return with_warnings(reader, reply | {"step": step, "points": points})


def _group_names(reader: Reader, span: Range) -> Iterator[str]:
    yield from (row.name for row in reader.rows("figures", *span) if isinstance(row, GroupUse))


def _check_group(group: str | None, names: Iterable[str]) -> None:
    if group is not None and group not in (known := set(names)):
        hint = f"it has {', '.join(sorted(known)[:20])}" if known else "try an earlier --since"
        raise UsageError(f"the history of that time has no group {group[:80]!r}", hint)


def _events(reader: Reader, span: Range, options: Options) -> list[dict[str, Any]]:
    found = deque(
        (
            event
            for event in reader.rows("events", *span)
            if event.kind.startswith(options.kind)
            and (
                options.group is None or options.group in (event.data.get("group"), event.data.get("service"))
            )
        ),
        maxlen=_MOST_EVENTS,
    )
    if len(found) == _MOST_EVENTS:
        _warn(f"these are only the last {_MOST_EVENTS} events of that time")
    return [{"time": round(e.at, 3), "kind": e.kind, "message": e.message, "data": e.data} for e in found]


def incidents(options: Options) -> dict[str, Any]:
    reader, span = open_history(options, time.time())
    found = (each for each in reader.rows("incidents", *span) if options.group in (None, each.service))
    if options.id is None:
        brief = ("moments", "symptoms", "actions", "health")
        listed = [{k: v for k, v in _plain(each).items() if k not in brief} for each in found]
        if not listed:
            _check_group(options.group, _group_names(reader, span))
        return with_warnings(reader, {"incidents": listed})
    if not (chosen := deque((each for each in found if options.id in (each.id, "last")), maxlen=1)):
        cause = "; ".join([f"there is no incident {options.id[:80]!r}", *reader.warnings()])
        raise UsageError(cause, "`colodctl incidents` lists them")
    return with_warnings(reader, _plain(chosen[0]) | {"stacks": _stacks(reader, chosen[0])})


def _stacks(reader: Reader, incident: Incident) -> Any:
    """None if this user may not read them."""
    if (folder := reader.folder / "stacks").exists() and not os.access(folder, os.R_OK):
        return None
    rows = reader.rows("stacks", incident.at - 1, incident.at + 1)
    return msgspec.to_builtins(next((row.stacks for row in rows if row.incident == incident.id), []))


def _plain(incident: Incident) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(msgspec.structs.asdict(incident))
    return {"time": round(fields.pop("at"), 3)} | fields


def replay(options: Options) -> dict[str, Any]:
    from colod.record.replay.run import replay

    config = load(options.config)
    reader, span = open_history(options, _HOUR, options.config)
    reply = replay(reader, config, span)
    if not reply["ceilings"]:
        raise nothing_in(reader, "try an earlier --since, and see that history.inputs is true")
    return with_warnings(reader, reply)


def report(options: Options) -> None:
    from colod.record.history.records import Node
    from colod.record.report.page import render
    from colod.record.report.summary import summarise

    reader, span = open_history(options, DAY)
    shown = query.covered(reader, span)
    summary = summarise(reader, Range(shown.since, min(shown.until, time.time()))) if shown else None
    if summary is None or not summary.of(Node):
        raise nothing_in(reader, "try an earlier --since, or let colod run for a while")
    page = render(summary, with_warnings(reader, {})["warnings"]).encode()
    if options.output == "-":
        sys.stdout.buffer.write(page)
        sys.stdout.buffer.flush()
        return
    try:
        Path(options.output).write_bytes(page)
    except OSError as error:
        raise ColodError(
            f"cannot write {options.output}: {error.strerror}", "name another --output"
        ) from None
    print(printable(f"Wrote {options.output}."))
