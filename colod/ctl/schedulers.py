"""Finds the units in which this host runs cron's jobs, and those of its relatives."""

import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from colod.ctl.crontabs import UNIT_FOLDERS, cron_service
from colod.groups.members.rules import in_container, services
from colod.host.kernel import files

_TABLES = "the entries of crontabs"
_JOBS = {
    "anacron": "the scripts in /etc/cron.daily, cron.weekly and cron.monthly",
    "atd": "the jobs that `at` and `batch` queue",
    "fcron": "the entries of fcrontabs",
}
_SYSTEMD_CRON = re.compile(r"cron-(?!update\.|(mail|failure)@).*\.service")


class Scheduler(NamedTuple):
    program: str  # "cron" for any that reads crontabs
    pattern: str  # for `take_from`
    units: tuple[str, ...]  # those that its jobs run in

    @property
    def jobs(self) -> str:
        return _JOBS.get(self.program, _TABLES)


def schedulers(root: Path = Path("/")) -> list[Scheduler]:
    """Those that are installed under their usual names, and those that run under any other."""
    found = {unit: "cron" for unit in [cron_service(root)] if unit}
    for program in _JOBS:
        units = (root / folder / f"{program}.service" for folder in UNIT_FOLDERS)
        first = next((unit for unit in units if os.path.lexists(unit)), None)
        if first and first.is_file():  # not masked
            found[first.name] = program
    found |= {unit: program for unit, program in _running(root) if unit not in found}
    listed = [Scheduler(program, unit, (unit,)) for unit, program in found.items()]
    # systemd-cron has no daemon. It makes a timer and a service of each entry.
    names = {
        name for folder in (*UNIT_FOLDERS, "run/systemd/generator") for name in files.names(root / folder)
    }
    if "cron.target" in names and (made := sorted(filter(_SYSTEMD_CRON.fullmatch, names))):
        listed.append(Scheduler("cron", "cron-*.service", tuple(made)))
    return listed


def _running(root: Path) -> Iterator[tuple[str, str]]:
    for pid in filter(str.isdigit, files.names(root / "proc")):
        folder = root / "proc" / pid
        with suppress(OSError):
            name = files.read(f"{folder}/comm").strip()
            if name in ("cron", "crond", *_JOBS) and folder.stat().st_uid == 0:
                path = re.search(r"(?m)^\d+:(?:name=systemd)?:(.*)", files.read(f"{folder}/cgroup"))
                if path and not in_container(path[1]) and (units := services(path[1])):
                    yield units[0], name if name in _JOBS else "cron"
