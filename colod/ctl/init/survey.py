"""Looks at what is running. It reads no command line, since the proposal may be shown to anyone."""

import ipaddress
import os
import pwd
import struct
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil

from colod.ctl.init import priority
from colod.groups.members.rules import in_container
from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files, memory, process
from colod.host.net.sockets import is_elsewhere
from colod.model.containers import Container

_SAMPLE_SECONDS = 1.0
_LISTENING = "0A"
_TICKS = os.sysconf("SC_CLK_TCK")
_UNIT_FOLDERS = (
    "/etc/systemd/system",
    "/run/systemd/system",
    "/lib/systemd/system",
    "/usr/lib/systemd/system",
)


class Seen(NamedTuple):
    """One process."""

    name: str
    user: str
    exe: str | None = None  # only root can read another user's
    unit: str | None = None  # the system service that it runs in
    container: bool = False
    cores: float = 0.0
    memory: int = 0
    ports: frozenset[int] = frozenset()  # those that other hosts can reach
    loopback_ports: frozenset[int] = frozenset()
    stated: priority.Stated | None = None  # its unit's priority, or else its own
    timed: bool = False  # a timer starts its unit
    cgroup: str = "/"
    holder: Container | None = None  # its container, once an engine has named that


def survey(systemd: bool) -> list[Seen]:
    cgroups = Cgroups(systemd)
    listeners: dict[str, dict[str, tuple[int, bool]]] = {}  # by network namespace
    began, before = time.monotonic(), {pid: _ticks(pid) for pid in psutil.pids()}
    time.sleep(_SAMPLE_SECONDS)
    seconds, after = time.monotonic() - began, {pid: _ticks(pid) for pid in before}
    ours = {1, os.getpid()}
    found = []
    for pid in before.keys() - ours:
        with suppress(OSError):  # it has ended
            identity = process.identify(pid)
            if identity.kernel_thread or identity.ended:
                continue
            path = cgroups.locate(pid).get(cgroups.primary.key, "/")
            services = (part.removeprefix("_") for part in path.split("/") if part.endswith(".service"))
            unit = next(services, None) if systemd else None
            if (namespace := _namespace(pid)) not in listeners:
                listeners[namespace] = dict(_listeners(pid if namespace else "self"))
            ports = [listeners[namespace][link] for link in _descriptors(pid) if link in listeners[namespace]]
            seen = Seen(
                identity.comm,
                _user(process.uids(pid)[0]),
                _exe(pid),
                unit,
                in_container(path),
                max(0, after[pid] - before[pid]) / _TICKS / seconds,
                memory.private_bytes(pid),
                frozenset(port for port, loopback in ports if not loopback),
                frozenset(port for port, loopback in ports if loopback),
                priority.of_process(pid),
                unit is not None and _timed(unit),
                path,
            )
            found.append(seen)
    return found


def _ticks(pid: int) -> int:
    with suppress(OSError):
        return sum(map(int, files.read(f"/proc/{pid}/stat").rpartition(") ")[2].split()[11:13]))
    return 0


def _namespace(pid: int) -> str:
    """Empty for the host's own, and where it cannot be told."""
    return os.readlink(f"/proc/{pid}/ns/net") if is_elsewhere(pid) else ""


def _listeners(pid: int | str) -> Iterator[tuple[str, tuple[int, bool]]]:
    """Each listening TCP socket in a process's namespace, by its link: its port, and whether it is on loopback."""
    for table in ("tcp", "tcp6"):
        with suppress(OSError), open(f"/proc/{pid}/net/{table}") as rows:
            for fields in map(str.split, rows):
                if fields[3] == _LISTENING:
                    address, _, port = fields[1].partition(":")
                    yield f"socket:[{fields[9]}]", (int(port, 16), _is_loopback(address))


def _is_loopback(digits: str) -> bool:
    """The kernel prints an address as 32-bit words in the host's byte order."""
    words = (struct.pack("=I", int(digits[at : at + 8], 16)) for at in range(0, len(digits), 8))
    address = ipaddress.ip_address(b"".join(words))
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def _descriptors(pid: int) -> Iterator[str]:
    for name in files.names(f"/proc/{pid}/fd"):
        with suppress(OSError):
            yield os.readlink(f"/proc/{pid}/fd/{name}")


def _user(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return str(uid)


def _exe(pid: int) -> str | None:
    try:
        return process.exe(pid)
    except PermissionError:
        return None


def _timed(unit: str) -> bool:
    stem = unit.removesuffix(".service")
    names = {stem, f"{stem.partition('@')[0]}@"} if "@" in stem else {stem}
    return any(Path(folder, f"{name}.timer").exists() for folder in _UNIT_FOLDERS for name in names)
