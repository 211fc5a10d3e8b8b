"""Makes the proposal, and prints it or writes it."""

import itertools
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from colod.config.net import Net
from colod.ctl.crontabs import jobs_by_user
from colod.ctl.drafts import draft_of
from colod.ctl.init import priority
from colod.ctl.init.engines import named, usual_sockets
from colod.ctl.init.proposal import proposal
from colod.ctl.init.scheduled import cron_groups, timed_services
from colod.ctl.init.sorting import sort
from colod.ctl.init.survey import Seen, survey
from colod.ctl.schedulers import schedulers
from colod.errors import ColodError, UsageError
from colod.host.net.links import wanted_links
from colod.host.systemd.bus import Systemd, booted
from colod.text import printable


def init(output: str | None, force: bool, engines: Sequence[str] | None = None) -> None:
    """`engines` are the sockets to ask, in place of the usual ones."""
    if output is not None and (not output or os.path.isdir(output) or output.endswith("/")):
        raise UsageError(
            f"--output: {output!r} is not a file", "name one, such as /etc/colod/colod.d/host.toml"
        )
    if output is not None and os.path.lexists(output):
        if not os.path.isfile(output):
            raise UsageError(
                f"--output: {output} is not a plain file", "leave --output out to print the config"
            )
        if not force:
            raise ColodError(f"{output} exists", "name another file, or add --force, which keeps a backup")
    seen, sockets = survey(booted()), [os.path.abspath(path) for path in engines or ()]
    seen, notes = named(seen, sockets or usual_sockets(seen), booted())
    if os.geteuid() != 0:
        notes.append("This was not run as root, so it could not see other users' ports and programs.")
    if any(each.container and not each.holder and each.name != "conmon" for each in seen):
        notes.append("Containers are running that no engine has named. They count as SYSTEM.")
    text = proposal(
        sort(_with_units(seen) if booted() else seen), wanted_links(Net()), booted(), notes, sockets
    )
    taken = set(re.findall(r"\[groups\.(.*)\]", text))
    crons = [each.pattern for each in schedulers() if each.program == "cron"]
    text += "".join(f"{line}\n" for line in cron_groups(jobs_by_user(), crons, taken))
    if output is None:
        sys.stdout.buffer.write(text.encode())
        sys.stdout.flush()
        return
    try:
        backup = _write(Path(output).resolve(), text.encode(), force)
    except OSError as error:
        hint = (
            "use sudo"
            if isinstance(error, PermissionError)
            else "name a file in a folder that can be written"
        )
        raise ColodError(f"cannot write {output}: {error.strerror}", hint) from None
    kept = f", and kept the old one as {backup}" if backup else ""
    print(printable(f"Wrote {output}{kept}. Read it, then run `colod --check`."))


def _with_units(running: list[Seen]) -> list[Seen]:
    """Adds the services that timers wait to start, and the priority that each unit's files give it."""
    systemd = Systemd()
    seen = timed_services(systemd) + running
    units = {each.unit for each in seen if each.unit and not each.container}
    stated = {unit: priority.of_unit(systemd, unit) for unit in units}
    return [each._replace(stated=stated.get(each.unit or "") or each.stated) for each in seen]


def _write(target: Path, text: bytes, force: bool) -> Path | None:
    """The file appears whole or not at all. Returns the backup, if one was made."""
    with draft_of(target, text) as draft:
        if not (force and target.exists()):
            os.link(draft, target)  # unlike a rename, this replaces nothing
            return None
        backups = (target.with_name(f"{target.name}.~{number}~") for number in itertools.count(1))
        backup = next(path for path in backups if not os.path.lexists(path))
        os.link(target, backup)
        draft.replace(target)
        return backup
