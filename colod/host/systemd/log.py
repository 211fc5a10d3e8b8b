"""Puts lines into a unit's own journal, where `journalctl -u` and `systemctl status` show them."""

import socket
import struct
from contextlib import suppress
from pathlib import Path

from colod.text import printable

_SOCKET = "/run/systemd/journal/socket"
# journald adds the fields in such a file to each line from that unit. systemd writes one only for a service.
_EXTRA_FIELDS = "/run/systemd/units/log-extra-fields:"
_WARNING = 4


def warn(unit: str, message: str) -> None:
    """It never waits. The event of the same message is on record in any case."""
    fields = {
        "MESSAGE": message,
        "PRIORITY": str(_WARNING),
        "SYSLOG_IDENTIFIER": "colod",
        "OBJECT_SYSTEMD_UNIT": unit,
    }
    entry = "".join(f"{name}={printable(value)}\n" for name, value in fields.items())
    with (
        suppress(OSError),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK) as journal,
    ):
        journal.sendto(entry.encode(), _SOCKET)


def attribute(scope: str, unit: str) -> None:
    """Marks what a scope's processes log as being about the unit that they came from."""
    field = f"OBJECT_SYSTEMD_UNIT={printable(unit)}".encode()
    with suppress(OSError):
        Path(_EXTRA_FIELDS + scope).write_bytes(struct.pack("<Q", len(field)) + field)


def forget(scope: str) -> None:
    with suppress(OSError):
        Path(_EXTRA_FIELDS + scope).unlink()
