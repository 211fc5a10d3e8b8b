"""colod as systemd runs it: from its own unit, inside its sandbox."""

import math
import os
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from colod.ctl.client import call
from colod.paths import DEFAULT_SOCKET
from tests.support import kernel
from tests.support.units import show, systemctl
from tests.support.waiting import holds, settles, until

CONFIG = """[cpu]
mode = "threshold"
threshold_percent = 20
[groups.web]
qos = "LS"
units = ["shop"]
[groups.etl]
qos = "BE"
units = ["crunch"]
match = [{ user = 4711, exe = "/bin/sleep" }]
take_from = ["*"]
"""


@pytest.fixture
def service(units):
    """The shipped unit, with a short watchdog."""
    text = subprocess.run(["colodctl", "example", "unit"], capture_output=True, text=True, check=True).stdout
    units.install("colod.service", text.replace("WatchdogSec=30", "WatchdogSec=15\nLimitCORE=0"))
    Path("/etc/colod").mkdir()
    Path("/etc/colod/colod.toml").write_text(CONFIG)
    yield
    print(journal())
    systemctl("stop", "colod")
    subprocess.run(["colod", "--restore"], check=True)
    for folder in ("/etc/colod", "/var/lib/colod", "/run/colod"):
        shutil.rmtree(folder, ignore_errors=True)


def journal(*flags):
    return subprocess.run(
        ["journalctl", "-u", "colod", "-o", "cat", *flags], capture_output=True, text=True
    ).stdout


@pytest.mark.guests(full=["debian13", "v2", "v1", "hybrid", "v2-6.12", "debian13-7", "old"])
def test_no_workload_ends_and_no_ceiling_stays_however_the_service_ends(service, colod, units):
    shop, crunch = (units.start(f"{name}.service", "/bin/sleep 1000") for name in ("shop", "crunch"))
    systemctl("start", "colod")
    status = call(DEFAULT_SOCKET, "GET", "/v1/status")  # it answers as soon as it is said to be ready
    assert status["problems"] == []
    assert "degraded" not in [feature["state"] for feature in status["features"].values()] or not kernel.V2
    launched = colod.spawn(["colodctl", "run", "--group", "etl", "--", "sleep", "1000"])
    matched = colod.spawn(["sleep", "1000"], user=4711)
    batch = (crunch, launched.pid, matched.pid)

    def held():
        return all(kernel.effective_quota(pid) < math.inf for pid in batch)

    until(held)
    systemctl("reload", "colod")
    systemctl("restart", "colod")
    until(held)
    for sign in (signal.SIGKILL, signal.SIGSTOP):  # the second is for the watchdog
        pid = show("colod", "MainPID")
        os.kill(int(pid), sign)
        until(lambda: all(kernel.effective_quota(pid) == math.inf for pid in batch), timeout=60)
        until(
            lambda pid=pid: show("colod", "MainPID") != pid and show("colod", "SubState") == "running",
            timeout=90,
        )
        until(held)
    assert show("colod", "NRestarts") == "2"
    assert journal().count("Watchdog timeout") == 1
    assert Path(f"/proc/{show('colod', 'MainPID')}/oom_score_adj").read_text() == "-900\n"

    systemctl("stop", "colod")
    assert show("colod", "Result") == "success"
    assert all(map(kernel.alive, (shop, *batch)))
    assert all(kernel.effective_quota(pid) == math.inf for pid in batch)
    assert kernel.is_idle("/colod_be.slice")
    assert show("crunch", "CPUWeight") == "[not set]"
    assert not list(Path("/run/systemd/system.control").glob("crunch*"))
    assert "manages 2 groups" in journal("-p", "info..info")
    assert "Traceback" not in journal()
    colod.end(launched, matched)


@pytest.mark.guests(full=["v2", "v1"])
def test_the_daemon_lowers_its_own_weight_unless_it_is_starved_or_the_admin_has_set_one(service, units):
    units.start("shop.service", "/bin/sleep 1000", "CPUWeight=100")
    systemctl("start", "colod")

    def weight(unit):
        file = kernel.directory("cpu", f"/system.slice/{unit}.service") / (
            "cpu.weight" if kernel.V2 else "cpu.shares"
        )
        return round(int(file.read_text()) / (1 if kernel.V2 else 10.24))

    until(lambda: weight("colod") == 20)
    systemctl("daemon-reload")
    settles(lambda: weight("colod") == 20, seconds=3)
    units.start(
        "heavy.service",
        "/bin/sh -c 'for n in 1 2 3 4; do timeout 60 yes >/dev/null & done; wait'",
        "CPUWeight=1000",
    )
    until(lambda: weight("colod") == 100, timeout=60, every=1)
    systemctl("stop", "heavy")
    systemctl("set-property", "--runtime", "colod", "CPUWeight=300")
    systemctl("restart", "colod")
    holds(lambda: (weight("colod"), weight("shop")) == (300, 100), seconds=4)
    systemctl("revert", "colod")


@pytest.mark.guests(full=["v2"])
def test_a_bad_config_fails_the_unit_once_and_says_why(service):
    Path("/etc/colod/colod.toml").write_text("[cpu]\npolcy = 1\n")
    systemctl("start", "colod", check=False)
    until(lambda: show("colod", "ActiveState") == "failed")
    assert show("colod", "NRestarts") == "0"
    until(lambda: "/etc/colod/colod.toml: cpu.polcy: unknown key" in journal())
