"""`colodctl drop-ins`: the drop-ins that give services their group's slice, or its view of /proc. It restarts nothing.

Nor does it reload systemd: between a reload and its restart, a running unit can lose its cgroup controllers.
"""

import re
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from colod.ctl.client import call
from colod.ctl.views import Reply, table
from colod.errors import ColodError, UsageError
from colod.host.systemd.dropins import OWN_PROC_FILE, file_of, installed, with_own_proc
from colod.storage import replace_file

_NAME = re.compile(r"[A-Za-z0-9:_.\\@-]{1,255}")
_HEAD = "# Written by colodctl. `colodctl drop-ins --remove` takes it away.\n"


def drop_ins(socket: str, names: Sequence[str], install: bool, remove: bool) -> Reply:
    """With no `names`, it is about every unit that has or lacks one. Removing needs no daemon."""
    reply: Reply = {
        "units": [{"unit": unit, "group": None, "slice": None, "running": None} for unit in installed()],
        "kept": [],
        "own_proc": [{"unit": unit, "group": None} for unit in with_own_proc()],
    }
    if not remove:
        reply = call(socket, "GET", "/v1/drop-ins")
    chosen = {name if name.endswith(".service") else f"{name}.service" for name in names}
    if unknown := chosen - {entry["unit"] for entries in reply.values() for entry in entries}:
        cause = "has no drop-in from colod" if remove else "needs no drop-in"
        raise UsageError(f"{min(unknown)} {cause}", "`colodctl drop-ins` lists the units that need one")
    units, own_proc = (
        [e for e in reply[key] if not chosen or e["unit"] in chosen] for key in ("units", "own_proc")
    )
    written = (name for entry in (*units, *own_proc) for name in (entry["unit"], entry.get("slice")))
    if odd := [name for name in written if name is not None and not _NAME.fullmatch(name)]:
        raise ColodError(f"{odd[0]!r} is not the name of a unit")
    wanted = [
        (e, file_of(e["unit"]), e["slice"] and f"{_HEAD}[Service]\nSlice={e['slice']}\n") for e in units
    ]
    wanted += ((e, file_of(e["unit"], OWN_PROC_FILE), e["group"] and _own_proc_text()) for e in own_proc)
    changed = False
    try:
        for entry, file, text in wanted:
            if (install or remove) and _read(file) != text:
                _put(file, text)
                changed = True
            entry |= {"file": str(file), "installed": not remove and _read(file) == text}
    except OSError as error:
        raise ColodError(f"cannot change {error.filename}: {error.strerror}", "run it as root") from None
    action = "remove" if remove else "install" if install else "list"
    return {"action": action, "changed": changed, "units": units, "kept": reply["kept"], "own_proc": own_proc}


def _own_proc_text() -> str:
    """With the `-`, the unit starts without lxcfs too."""
    from colod.host import lxcfs

    point = lxcfs.point() or lxcfs.USUAL_POINT
    binds = "".join(f"BindReadOnlyPaths=-{point}{file}:{file}\n" for file in lxcfs.FILES)
    return f"{_HEAD}[Unit]\nAfter=lxcfs.service\n[Service]\n{binds}"


def _read(file: Path) -> str | None:
    try:
        return file.read_text(errors="replace")
    except FileNotFoundError:
        return None


def _put(file: Path, text: str | None) -> None:
    if text is None:
        file.unlink()
        with suppress(OSError):  # it holds other drop-ins
            file.parent.rmdir()
    else:
        replace_file(file, text.encode())


def view(reply: Reply) -> list[str]:
    if reply["action"] == "remove" or not (own := reply["own_proc"]):
        return _slices(reply)
    rows = ((e["unit"], e["group"] or "-", _state(e, bool(e["group"]))) for e in own)
    lines = [
        *([*_slices(reply), ""] if reply["units"] else []),
        *table(("UNIT", "GROUP", "OWN /PROC"), rows),
        "",
    ]
    if all(entry["installed"] for entry in own):
        return [*lines, "A unit sees its own /proc after `systemctl daemon-reload` and its next start."]
    return [*lines, "`colodctl drop-ins --install` brings them up to date, and restarts nothing."]


def _slices(reply: Reply) -> list[str]:
    units = reply["units"]
    if reply["action"] == "remove":
        units = units + reply["own_proc"]
        lines = [f"Removed {entry['file']}" for entry in units]
        return (
            [*lines, "It applies after `systemctl daemon-reload` and a restart."]
            if units
            else ["There is none to remove."]
        )
    kept = [
        f"{e['unit']} gets none, because it would lose the limits of {e['slice']}." for e in reply["kept"]
    ]
    if not units:
        return ["No unit needs a drop-in.", *kept]
    rows = (
        (e["unit"], e["group"] or "-", e["slice"] or "its own", _state(e, bool(e["slice"]))) for e in units
    )
    lines = [*table(("UNIT", "GROUP", "SLICE", "DROP-IN"), rows), "", *kept]
    if not all(entry["installed"] for entry in units):
        return [*lines, "`colodctl drop-ins --install` brings them up to date, and restarts nothing."]
    if reply["action"] == "install" and not reply["changed"]:
        lines.append("No file has changed.")
    if any(entry["slice"] is None for entry in units):
        lines.append("If you have set one of colod's slices in a unit yourself, remove that Slice= line.")
    lines.append(
        "A unit changes its slice once all its processes have ended, also those that it leaves behind."
    )
    return [*lines, f"To apply them, run: {_command(units)}"]


def _state(entry: Reply, wanted: bool) -> str:
    if entry["installed"]:
        return "installed" if wanted else "removed"
    return "out of date" if Path(entry["file"]).exists() else "missing"


def _command(units: list[Reply]) -> str:
    """A waiting service keeps its old cgroup until systemd unloads it, which a started timer prevents.

    One that a timer has started is not restarted, since that would do its work twice.
    """
    timers = shlex.join(timer for entry in units for timer in entry.get("timers", ()))
    running = shlex.join(entry["unit"] for entry in units if entry["running"] and not entry.get("timers"))
    steps = (
        timers and f"stop {timers}",
        "daemon-reload",
        timers and f"start {timers}",
        running and f"restart {running}",
    )
    return " && ".join(f"systemctl {step}" for step in steps if step)
