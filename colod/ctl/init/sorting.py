"""Guesses which of the running programs are services, and which are batch work. No I/O.

A wrong guess of BE could get a service evicted, so anything that listens is a service, and a doubt is left open.
"""

import re
from collections.abc import Iterable
from typing import NamedTuple

from colod.config import Qos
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
# Too little to act on: a service of such a name may listen where the survey does not look.
BY_NAME = "only its name suggests batch work"


class Workload(NamedTuple):
    """A unit with all its instances, a container with its replicas, or else one user's processes of one program."""

    name: str
    processes: tuple[Seen, ...]
    qos: Qos | None  # None if there is no telling
    evidence: str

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


def _guess(name: str, members: list[Seen]) -> tuple[Qos | None, str]:
    if _SYSTEM.fullmatch(name) and not members[0].holder:
        return Qos.SYSTEM, ""
    if ports := sorted({port for seen in members for port in seen.ports}):
        return Qos.LS, f"it listens on port {', '.join(map(str, ports[:5]))}"
    if _SERVERS.fullmatch(name) or any(_SERVERS.fullmatch(seen.name) for seen in members):
        return Qos.LS, "it is a well-known server"
    if all(seen.yields for seen in members):
        return Qos.BE, "it runs at a low priority"
    if members[0].timed:
        return Qos.BE, "a timer starts it"
    if _BATCH.fullmatch(name):
        return Qos.BE, BY_NAME
    return None, "nothing tells whether it is a service or batch work"
