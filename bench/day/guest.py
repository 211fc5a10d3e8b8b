"""A day inside a fresh guest: all four resources, with the service and each worker as systemd units."""

import json
import os
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from bench.day import day, native, static
from bench.day.shape import HOSTS
from bench.day.static import Static
from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.lab.drive import spare_drive_held
from tests.lab.guests import current
from tests.support import kernel, memory
from tests.support.disk import sh
from tests.support.network import Network
from tests.support.units import systemctl
from tests.support.waiting import until

HOST = HOSTS["guest"]
OUTPUT = Path("/run/day/out")
_UNITS = Path("/run/systemd/system")
_ELSEWHERE = kernel.ROOT / "elsewhere.slice/elsewhere.service"
_DAEMON = "/system.slice/colod.service"


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def _cpu_seconds(cgroup: str) -> float:
    return int(kernel.read(cgroup, "cpu.stat").split()[1]) / 1e6


class GuestStage:
    """The guest is thrown away afterwards, so nothing is undone."""

    folder = OUTPUT.parent

    def __init__(self, network: Network, drive: str, arm: str, fixed: Static | None) -> None:
        self.drive, self.has_batch_work = drive, arm != "alone"
        self.tables_mib = fixed and fixed.tables_mib
        self._arm = arm
        self._head = f"[Service]\nNetworkNamespacePath=/proc/{network.host.pid}/ns/net\n"
        self._service = self._job = ""
        self._slice = "/system.slice"
        _write(_UNITS / "elsewhere.slice", "[Slice]\nCPUWeight=100\n")
        _write(_UNITS / "elsewhere.service", "[Service]\nSlice=elsewhere.slice\nExecStart=sleep infinity\n")
        if fixed:
            self._set_static(fixed)
            network.host.tc(*static.tc_commands(fixed, HOST.link))
        elif arm == "colod":
            self._start_colod()

    def _set_static(self, fixed: Static) -> None:
        self._service, self._job = static.service_settings(HOST), static.JOB_SETTINGS
        self._slice = "/batch.slice"
        for name, text in static.slices(fixed, HOST, self.drive, os.cpu_count()).items():
            _write(_UNITS / f"{name}.d/static.conf", text)
        _write(Path("/etc/systemd/oomd.conf.d/static.conf"), static.OOMD_SETTINGS)
        device = os.stat(self.drive).st_rdev
        for name, text in static.io_cost(fixed, HOST).items():
            (kernel.ROOT / name).write_text(f"{os.major(device)}:{os.minor(device)} {text}")
        systemctl("daemon-reload")
        systemctl("start", "systemd-oomd")

    def _start_colod(self) -> None:
        _write(_UNITS / "colod.service", f"{sh('colodctl example unit')}\n{self._head}")
        _write(
            Path("/etc/colod/colod.toml"), native.config(HOST.link, 'units = ["shop"]', 'units = ["job_*"]')
        )
        systemctl("start", "colod")

        def is_ready() -> bool:
            features = call(DEFAULT_SOCKET, "GET", "/v1/status")["features"]
            return features["net"]["links"] and not features["probes"]["loading"]

        until(is_ready)
        self._start_seconds = _cpu_seconds(_DAEMON), time.monotonic()
        groups = call(DEFAULT_SOCKET, "GET", "/v1/groups")["groups"]
        self._slice = next(group["cgroup"] for group in groups if group["name"] == "batch")
        self._job = f"Slice={Path(self._slice).name}\n"

    def start_service(self, command: list[str]) -> None:
        # The allocator keeps freed memory for 10 s, which here would be hours.
        own = "Restart=always\nEnvironment=MALLOC_CONF=dirty_decay_ms:1000\n"
        _write(_UNITS / "shop.service", f"{self._head}ExecStart={' '.join(command)}\n{own}{self._service}")
        systemctl("start", "shop", "elsewhere")

    def add_workers(self, commands: dict[str, list[str]]) -> None:
        for name, command in commands.items():
            _write(_UNITS / f"{name}.service", f"{self._head}ExecStart={' '.join(command)}\n{self._job}")

    def start_workers(self, names: list[str]) -> None:
        subprocess.Popen(["systemctl", "start", "--no-block", *names])

    def is_busy(self, name: str) -> bool:
        return kernel.directory("", f"{self._slice}/{name}.service").exists()

    def as_table(self, command: list[str]) -> list[str]:
        if self._arm == "colod":
            return ["choom", "-n0", "--", *command, DEFAULT_SOCKET]
        scope = ["systemd-run", "--quiet", "--scope", "--collect", f"--slice={self._slice[1:]}"]
        return ["choom", f"-n{1000 if self.tables_mib else 0}", "--", *scope, *command]

    def elsewhere(self, command: list[str]) -> list[str]:
        return ["sh", "-c", f'echo $$ >{_ELSEWHERE}/cgroup.procs && exec "$@"', "sh", *command]

    def notes(self) -> dict[str, Any]:
        notes: dict[str, Any] = {"service_restarts": int(systemctl("show", "--value", "-pNRestarts", "shop"))}
        notes["cpu_seconds"] = {
            path: _cpu_seconds(path)
            for path in (
                "/init.scope",
                "/elsewhere.slice",
                "/system.slice/shop.service",
                "/system.slice/lab.service",
            )
        }
        notes["service_waited_seconds"] = {
            name: int(kernel.read("/system.slice/shop.service", f"{name}.pressure").split()[4][6:]) / 1e6
            for name in ("cpu", "memory", "io")
        }
        if self._arm == "colod":
            spent, then = self._start_seconds
            notes["daemon_cores"] = (_cpu_seconds(_DAEMON) - spent) / (time.monotonic() - then)
            notes["events"] = call(DEFAULT_SOCKET, "GET", "/v1/events?limit=1000")["events"]
        return notes


def main(arm: str, settings: str, number: str, seconds: str) -> None:
    if (guest := current()) is None:
        sys.exit("this fills all memory, so it runs only in a guest; use scripts/bench day")
    Path("/proc/self/oom_score_adj").write_text("-1000")
    OUTPUT.mkdir(parents=True)
    memory.touch_all()
    drive = str(guest.spare_drive)
    sh(
        f"mkfs.ext4 -qF -E nodiscard,assume_storage_prezeroed=1 {drive}; mount --mkdir {drive} {OUTPUT.parent}/data"
    )
    network = day.connect(ExitStack(), HOST)
    stage = GuestStage(network, drive, arm, Static(**json.loads(settings)) if settings != "null" else None)
    with spare_drive_held(iops=HOST.drive_iops):
        result = day.run(stage, network, HOST, int(number), int(seconds))
        sh("systemctl kill --signal KILL 'job_*' || true")
    (OUTPUT / "day.json").write_text(json.dumps(result))


if __name__ == "__main__":
    main(*sys.argv[1:])
