"""A day on this machine: CPU and network only, in cgroups and network namespaces of its own."""

import io
import os
import signal
import subprocess
import time
from contextlib import ExitStack, redirect_stdout
from typing import Any

from bench.cost import meter
from bench.cpu.static import cgroup
from bench.day import day
from bench.day.shape import HOSTS
from bench.day.static import SERVICE_WEIGHT, Static, tc_commands
from tests.support.colod import CPU_ONLY
from tests.support.network import NetColod, Network
from tests.support.waiting import until

HOST = HOSTS["native"]
_CPU_AND_NET = CPU_ONLY.replace("[net]\nenabled = false\n", "")


def config(link: int, service: str = "", batch: str = "") -> str:
    """All that colod is told. A veth link does not report the bottleneck behind it."""
    return (
        f'[net]\ninterfaces = [{{ name = "eth0", egress = {link}, ingress = {link} }}]\n'
        f'[groups.shop]\nqos = "LS"\n{service}\n[groups.batch]\nqos = "BE"\n{batch}\n'
    )


class NativeStage:
    drive, tables_mib = "", None

    def __init__(self, stack: ExitStack, network: Network, arm: str, static: Static | None) -> None:
        self.has_batch_work = arm != "alone"
        self._managed = arm == "colod"
        self._cgroups = {role: stack.enter_context(cgroup(role)) for role in ("shop", "batch", "elsewhere")}
        self._colod = NetColod(network.host, 'driver = "cgroupfs"\n', _CPU_AND_NET)
        self.folder = self._colod.folder
        stack.enter_context(redirect_stdout(io.StringIO()))  # the daemon's log
        stack.callback(self._colod.close)
        self._running: dict[str, subprocess.Popen[bytes]] = {}
        if static:
            self._cgroups["batch"].idle()
            self._cgroups["shop"].weight(SERVICE_WEIGHT)
            self._cgroups["batch"].limit(static.cpu_percent / 100 * os.cpu_count() or None, 20_000)
            network.host.tc(*tc_commands(static, HOST.link))
        if self._managed:
            self._colod.start(config(HOST.link))
            until(lambda: self._colod.side() and not self._colod.feature("probes")["loading"])
            self._began = meter.cpu_seconds(self._colod.process.pid), time.monotonic()

    def _start(self, group: str, command: list[str]) -> subprocess.Popen[bytes]:
        if self._managed:
            return self._colod.run(group, command, stderr=subprocess.DEVNULL)
        return self._colod.spawn(self._cgroups[group].command(command), stderr=subprocess.DEVNULL)

    def start_service(self, command: list[str]) -> None:
        self._start("shop", command)

    def add_workers(self, commands: dict[str, list[str]]) -> None:
        self._commands = commands

    def start_workers(self, names: list[str]) -> None:
        self._running |= {name: self._start("batch", self._commands[name]) for name in names}

    def is_busy(self, name: str) -> bool:
        return name in self._running and self._running[name].poll() is None

    def as_table(self, command: list[str]) -> list[str]:
        raise AssertionError("a native day leaves memory alone")

    def elsewhere(self, command: list[str]) -> list[str]:
        return self._cgroups["elsewhere"].command(command)

    def notes(self) -> dict[str, Any]:
        if not self._managed:
            return {}
        used = meter.cpu_seconds(self._colod.process.pid) - self._began[0]
        return {"daemon_cores": used / (time.monotonic() - self._began[1]), "events": self._colod.events()}


def run(arm: str, static: Static | None, number: int, seconds: int) -> dict[str, Any]:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the day cleans up
    with ExitStack() as stack:
        network = day.connect(stack, HOST)
        return day.run(NativeStage(stack, network, arm, static), network, HOST, number, seconds)
