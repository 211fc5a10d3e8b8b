"""Finds out whose jobs cron runs. It keeps no command, since what it finds may be shown to anyone."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path

from colod.groups.members.cron import SERVICES
from colod.host.kernel import files

_SPOOLS = ("var/spool/cron/crontabs", "var/spool/cron")
UNIT_FOLDERS = ("etc/systemd/system", "lib/systemd/system", "usr/lib/systemd/system")
# A line's schedule, and the word after it: in the system's tables, that is the user.
_ENTRY = re.compile(r"^[ \t]*(?:@\w+|-?[\d*][^\s=]*(?:[ \t]+\S+){4})[ \t]+(\S+)", re.MULTILINE)
_TABLE_NAME = re.compile(r"[\w-]+")  # cron passes over others, such as a package's backups


def jobs_by_user(root: Path = Path("/")) -> dict[str, int]:
    """Only root can read the users' own tables."""
    found = Counter(_words(root / "etc/crontab"))
    for name in filter(_TABLE_NAME.fullmatch, files.names(root / "etc/cron.d")):
        found.update(_words(root / "etc/cron.d" / name))
    for spool in _SPOOLS:
        for user in files.names(root / spool):
            found.update([user] * len(_words(root / spool / user)))
    return dict(sorted(found.items()))


def _words(table: Path) -> list[str]:
    with suppress(OSError):
        return _ENTRY.findall(table.read_text(errors="replace")) if table.is_file() else []
    return []


def cron_service(root: Path = Path("/")) -> str | None:
    """The name of cron's unit, which differs between distributions. A link is only an alias."""
    units = (root / folder / name for name in SERVICES for folder in UNIT_FOLDERS)
    return next((unit.name for unit in units if unit.is_file() and not unit.is_symlink()), None)
