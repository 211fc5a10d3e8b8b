"""Guesses which of the running programs are services, and which are batch work. No I/O.

A wrong guess of BE starves a service, so only a low priority that its owner gave it makes anything BE for sure.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from colod.config import Qos
from colod.ctl.init.priority import Level
from colod.ctl.init.survey import Seen
from colod.model.containers import Container

# The host's own machinery: it stays SYSTEM, whatever it listens on and however it is started.
_SYSTEM = re.compile(
    r"(systemd|dbus|colod|(serial-|console-|container-)?getty|user|ssh|sshd|cron|crond|anacron|atd|rsyslog|syslog-ng"
    r"|auditd|polkit|chrony|chronyd|ntp|ntpd|ntpsec|NetworkManager|networking|ifup|dhclient|wpa_supplicant|docker"
    r"|dockerd|containerd|podman|libvirtd|kubelet|apt|dpkg|unattended-upgrades|packagekit|dnf|snapd|cloud|udisks2"
    r"|multipathd|lvm2|mdmonitor|mdcheck_\w+|irqbalance|tuned|earlyoom|rpcbind|rpc|nfs|sssd|qemu-guest-agent|fwupd"
    r"|logrotate|fstrim|certbot)([-@.:].*)?"
)
_SERVERS = re.compile(
    r"(nginx|apache2|httpd|haproxy|envoy|caddy|varnishd?|traefik|redis|valkey|memcached|postgres|postgresql|mysqld?"
    r"|mariadbd?|mongod|php[\d.]*-fpm|php-fpm[\d.]*|gunicorn|uwsgi|named|unbound|dnsmasq|etcd)([-@.:].*)?"
)
_BATCH = re.compile(
    r"(.*[-_])?(backup|restic|borg|borgmatic|duplicity|rsnapshot|ffmpeg|boinc|updatedb|clamscan|batch|etl)([-@._].*)?"
)
_COMPOSE_SERVICE = "com.docker.compose.service"
_BUSY_CORES = 0.05


class Workload(NamedTuple):
    """A unit with all its instances, a container with its replicas, or else one user's processes of one program."""

    name: str
    processes: tuple[Seen, ...]
    qos: Qos | None  # None if there is no telling
    evidence: str
    sure: bool  # enough for a group that is not commented out

    @property
    def unit(self) -> str | None:
        return None if self.processes[0].holder else _pattern(self.processes[0].unit)

    @property
    def container(self) -> str | None:
        holder = self.processes[0].holder
        return _replicas(holder) if holder else None

    @property
    def cores(self) -> float:
        return sum(seen.cores for seen in self.processes)

    @property
    def memory(self) -> int:
        return sum(seen.memory for seen in self.processes)


def _pattern(unit: str | None) -> str | None:
    return f"{unit.partition('@')[0]}@*.service" if unit and "@" in unit else unit


def _replicas(container: Container) -> str:
    """A glob for its name. Compose numbers a service's containers."""
    composed = _COMPOSE_SERVICE in dict(container.labels)
    return re.sub(r"(?<=[-_])\d+$", "[0-9]*", container.name) if composed else container.name


def sort(processes: Iterable[Seen]) -> list[Workload]:
    """The busiest first. Nameless containers are left out, and so is whatever is idle and outside any service."""
    together: dict[tuple[str | None, ...], list[Seen]] = {}
    for seen in processes:
        if seen.holder:
            together.setdefault((_replicas(seen.holder), str(seen.holder.uid)), []).append(seen)
        elif not seen.container:
            key = (_pattern(seen.unit),) if seen.unit else (seen.user, seen.exe, seen.name)
            together.setdefault(key, []).append(seen)
    found = []
    for members in together.values():
        name = _name(members[0])
        workload = Workload(name, tuple(members), *_guess(name, members))
        noticeable = workload.qos or workload.unit or workload.container or workload.cores >= _BUSY_CORES
        if noticeable and workload.qos is not Qos.SYSTEM:
            found.append(workload)
    return sorted(found, key=lambda workload: (-round(workload.cores, 2), -workload.memory, workload.name))


def _name(seen: Seen) -> str:
    if seen.holder:
        return _replicas(seen.holder).removesuffix("[0-9]*").rstrip("-_")
    return re.split(r"@|\.service$", seen.unit)[0] if seen.unit else seen.name


def _guess(name: str, members: list[Seen]) -> tuple[Qos | None, str, bool]:
    if _SYSTEM.fullmatch(name) and not members[0].holder:
        return Qos.SYSTEM, "", True
    serves, timed = _serves(name, members), any(seen.timed for seen in members)
    stated = [seen.stated for seen in members if seen.stated]
    if raised := next((each for each in stated if each.level is Level.RAISED), None):
        return Qos.LS, f"it runs with {raised.setting}", bool(serves) or not timed
    if len(stated) == len(members):
        level, setting = max(stated)
        if serves:
            return Qos.BE if level is Level.LOW else Qos.LS, f"it runs with {setting}, but {serves}", False
        if timed:  # distributions ship timers with a low priority, whatever depends on their work
            return Qos.BE, f"a timer starts it, with {setting}", False
        return Qos.BE, f"it runs with {setting}", level is Level.LOW
    if serves:
        return Qos.LS, serves, True
    if timed:
        return Qos.BE, "a timer starts it", False
    if _BATCH.fullmatch(name):
        return Qos.BE, "only its name suggests batch work", False
    if ports := _listed(port for seen in members for port in seen.loopback_ports):
        return Qos.LS, f"it listens on port {ports}, on loopback only", True
    return None, "nothing tells whether it is a service or batch work", False


def _serves(name: str, members: list[Seen]) -> str | None:
    """The strong evidence of a service. A port on loopback is none: batch programs have them for control."""
    if ports := _listed(port for seen in members for port in seen.ports):
        return f"it listens on port {ports}"
    if any(map(_SERVERS.fullmatch, (name, *(seen.name for seen in members)))):
        return "it is a well-known server"
    return None


def _listed(ports: Iterable[int]) -> str:
    return ", ".join(map(str, sorted(set(ports))[:5]))
