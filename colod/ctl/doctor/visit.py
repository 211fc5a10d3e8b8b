"""Runs every check: of the host and the config, and of the daemon if one answers."""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from colod import __version__
from colod.config import Config, load
from colod.config.hooks import unusable_hooks
from colod.config.keys import FeatureTable
from colod.config.schema import DriverName
from colod.ctl.client import call
from colod.ctl.doctor.findings import Finding, Verdict, judged
from colod.ctl.doctor.host import Host
from colod.ctl.doctor.rivals import rivals
from colod.ctl.doctor.scheduled import scheduled
from colod.ctl.doctor.support import CHECKS
from colod.errors import ColodError
from colod.host.cores.sysfs import check_host
from colod.host.kernel import cpus, memory
from colod.host.process_facts import resolve_users

_BUS = "/run/dbus/system_bus_socket"
_PATIENCE = 10.0


def examine(path: str, config_file: str, host: Host | None = None) -> list[Finding]:
    host = host or Host()
    config, verdicts = _config(config_file)
    found = [*_host(host, config), *verdicts, *_users(config), *_hooks(config), *scheduled(host, config)]
    features = {}
    try:
        status = call(path, "GET", "/v1/status", timeout=_PATIENCE)
    except ColodError as error:
        found += _no_daemon(path, config, error)
    else:
        found += _daemon(status)
        features = status["features"]
    for name in dict.fromkeys([*CHECKS, *features]):
        if name in features:
            found.append(_feature(name, features[name]))
        checked = CHECKS[name](host, config) if name in CHECKS else ()
        table = getattr(config, name, None)
        unused = isinstance(table, FeatureTable) and not table.enabled
        found += (_unneeded(finding) if unused else finding for finding in checked)
    nobody = Finding("managers", "none", Verdict.OK, "no other manager that is known to conflict is in use")
    return found + (list(rivals(host, config)) or [nobody])


def _unneeded(finding: Finding) -> Finding:
    if finding.verdict is not Verdict.GAP:
        return finding
    return finding._replace(verdict=Verdict.NOTE, text=f"{finding.text} (the config has this feature off)")


def _config(file: str) -> tuple[Config, list[Finding]]:
    """The checks go on with the defaults if the config cannot be used."""
    try:
        config = load(file, cpus.present(), memory.meminfo().usable, check_host)
    except ColodError as error:
        return Config(), _unusable(file, error)
    return config, [Finding("config", "valid", Verdict.OK, f"{file} is valid; groups: {len(config.groups)}")]


def _unusable(file: str, error: ColodError) -> list[Finding]:
    try:
        with open(file, "rb"):
            return [Finding("config", "valid", Verdict.FAIL, e.message, e.hint) for e in error.each()]
    except FileNotFoundError:
        remedy = f"colodctl init --output {file}"
        return [Finding("config", "valid", Verdict.GAP, f"there is no {file} yet", remedy)]
    except OSError as cause:
        verdict = Verdict.NOTE if isinstance(cause, PermissionError) else Verdict.FAIL
        return [Finding("config", "valid", verdict, error.message, "use sudo, or name another --config")]


def _hooks(config: Config) -> Iterator[Finding]:
    for flaw in unusable_hooks(config):
        yield Finding("config", "hook", Verdict.GAP, f"{'.'.join(flaw.key)}: {flaw}", flaw.hint)


def _users(config: Config) -> Iterator[Finding]:
    for name, group in config.groups.items():
        for user in sorted(group.users - resolve_users(group.users).keys()):
            text = f"groups.{name} names the user {user}, who does not exist"
            yield Finding("config", "user", Verdict.GAP, text, "correct the name, or add the user")


def _host(host: Host, config: Config) -> Iterator[Finding]:
    booted = host.has("/run/systemd/system")
    systemd = booted and config.daemon.driver is not DriverName.CGROUPFS
    primary = host.unified or host.tree("name=systemd" if systemd else "cpuacct")
    if primary is None:
        text = "neither cgroup v2 nor the v1 cpuacct controller is mounted"
        yield Finding("host", "cgroups", Verdict.FAIL, text, "mount -t cgroup2 none /sys/fs/cgroup")
        return
    on_v1 = any(tree.v1 and tree.key != "name=systemd" for tree in host.trees)
    kind = "v1" if primary.v1 else "hybrid" if on_v1 else "v2"
    yield Finding("host", "cgroups", Verdict.OK, f"Linux {host.release}, with cgroup {kind}")
    if os.statvfs(host.root / primary.mount.lstrip("/")).f_flag & os.ST_RDONLY:
        remedy = "run colod on the host itself, or give this container a writable cgroup mount"
        yield Finding("host", "writable", Verdict.FAIL, f"{primary.mount} is mounted read-only", remedy)
    if config.daemon.driver is DriverName.SYSTEMD and not booted:
        text = 'daemon.driver is "systemd", but systemd is not PID 1'
        yield Finding("host", "driver", Verdict.FAIL, text, 'set driver = "auto" in [daemon]')
    elif systemd:
        reachable = False
        with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(_PATIENCE)
            reachable = probe.connect_ex(str(host.root / _BUS.lstrip("/"))) == 0
        what = "systemd, and the system bus" if reachable else "system bus"
        yield judged(
            "host", "driver", reachable, what, "colod cannot make its slices", "install and start dbus"
        )
    elif any(group.units for group in config.groups.values()):
        text = "`units` matches nothing without the systemd driver"
        yield Finding("host", "driver", Verdict.GAP, text, "select those processes with `match`")
    else:
        yield Finding("host", "driver", Verdict.OK, "the cgroupfs driver: colod makes its own cgroups")
    loss, remedy = "match rules run only every few seconds", "use a kernel with CONFIG_PROC_EVENTS"
    yield judged(
        "host", "process_events", host.has_option("PROC_EVENTS"), "feed of process events", loss, remedy
    )


def _no_daemon(path: str, config: Config, error: ColodError) -> Iterator[Finding]:
    if config.daemon.socket != path and os.path.exists(config.daemon.socket):
        remedy = f"add --socket {config.daemon.socket}, which the config names"
        yield Finding("daemon", "running", Verdict.NOTE, error.message, remedy)
    elif os.path.exists(f"{path}.journal") and not os.path.exists(path):
        text = "colod is not running, and some of its changes are still in force"
        yield Finding(
            "daemon", "running", Verdict.NOTE, text, "start it, or undo them with `colod --restore --all`"
        )
    elif os.path.exists(path):
        yield Finding("daemon", "running", Verdict.GAP, error.message, error.hint)
    else:
        yield Finding("daemon", "running", Verdict.NOTE, error.message)


def _daemon(status: dict[str, Any]) -> Iterator[Finding]:
    text = f"colod {status['version']} runs as process {status['pid']}{', as a dry run' * status['dry_run']}"
    yield Finding("daemon", "running", Verdict.OK, text)
    if status["version"] != __version__:
        yield Finding(
            "daemon", "version", Verdict.GAP, f"version {__version__} is installed", "restart colod"
        )
    if status["paused"]:
        yield Finding(
            "daemon", "paused", Verdict.GAP, "it is paused, so BE has no ceilings", "colodctl resume"
        )
    for problem in status["problems"]:
        yield Finding(
            "daemon", "problem", Verdict.GAP, problem, "remove the cause; `journalctl -u colod` has more"
        )
    if repaired := [f"{name} ({count} times)" for name, count in status["drift_repairs"].items() if count]:
        text = f"something else has changed {', '.join(repaired)}; each daemon-reload does so, too"
        yield Finding(
            "daemon", "drift", Verdict.NOTE, text, "`colodctl events --kind drift` says when and where"
        )
    for group in status["groups"]:
        yield from (
            Finding("daemon", "group", Verdict.NOTE, f"group {group['name']}: {n}") for n in group["notes"]
        )


def _feature(name: str, feature: dict[str, Any]) -> Finding:
    verdict = {"active": Verdict.OK, "degraded": Verdict.GAP}.get(feature["state"], Verdict.NOTE)
    return Finding(name, "state", verdict, f"{feature['state']}: {feature['reason']}", feature["remedy"])
