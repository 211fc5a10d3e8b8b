"""Following `colodctl drop-ins` never costs a unit anything, and a drop-in never outranks the config."""

import json
import os
import subprocess

import pytest

from tests.support import kernel
from tests.support.units import show, systemctl
from tests.support.waiting import holds, settles, until

pytestmark = pytest.mark.guests(full=["v2", "v1"])

BE, LS = (f'[groups.ci]\nqos = "{qos}"\nunits = ["runner"]\n' for qos in ("BE", "LS"))


def is_idle(unit):
    path = kernel.cgroup_of(show(unit, "MainPID"), "cpu")
    while path != "/":
        file = kernel.directory("cpu", path) / "cpu.idle"
        if file.exists() and file.read_text() == "1\n":
            return True
        path = os.path.dirname(path)
    return False


def follow_advice(service):
    advice = service.ctl("drop-ins", "--install").stdout.rpartition("run: ")[2]
    subprocess.run(["sh", "-c", advice], check=True)


@pytest.mark.full
def test_a_unit_that_leaves_processes_behind_keeps_its_class_and_its_own_quota(service, units):
    units.start(
        "runner.service", "/bin/sh -c 'sleep 1000 & exec sleep 1001'", "KillMode=process", "CPUQuota=50%"
    )
    service.use(BE)
    try:
        until(lambda: is_idle("runner"))
        follow_advice(service)
        settles(lambda: is_idle("runner") and kernel.effective_quota(show("runner", "MainPID")) <= 0.5)
    finally:
        units.define("runner.service", "/bin/sleep 1000")
        systemctl("daemon-reload")
        systemctl("restart", "runner")
    until(lambda: "anchor" not in systemctl("list-units", "--state=active"))


@pytest.mark.parametrize(
    ("config", "group"),
    [
        pytest.param(LS, "ci", id="to-ls"),
        pytest.param(
            LS.replace("ci", "web") + '[groups.ci]\nqos = "BE"\n',
            "web",
            id="to-another",
            marks=pytest.mark.full,
        ),
        pytest.param("", None, id="group-removed", marks=pytest.mark.full),
    ],
)
def test_a_unit_that_is_no_longer_be_is_released_from_the_slice(service, units, config, group):
    main = units.start("runner.service", "/bin/sleep 1000", "MemoryMax=70M")
    service.use(BE)
    follow_advice(service)
    until(lambda: is_idle("runner") and "colod_be" in show("runner", "ControlGroup"))

    service.use(config)
    for _ in ("this run", "the next"):
        main = int(show("runner", "MainPID"))
        settles(lambda: not is_idle("runner"), seconds=1)
        assert service.group_of(main) == group and show("runner", "ActiveState") == "active"
        assert "colod_be" not in kernel.cgroup_of(main)
        systemctl("restart", "runner")
        assert not kernel.alive(main)
    (stale,) = json.loads(service.ctl("drop-ins", "--json").stdout)["units"]
    assert (stale["unit"], stale["slice"], stale["installed"]) == ("runner.service", None, False)

    follow_advice(service)
    holds(lambda: kernel.cgroup_of(show("runner", "MainPID")) == "/system.slice/runner.service")
    until(lambda: service.get("drop-ins")["units"] == [])


@pytest.mark.full
def test_a_unit_is_not_advised_out_of_a_slice_that_limits_it(service, units):
    units.install("tenant.slice", "[Slice]\nMemoryMax=200M\n")
    units.start("runner.service", "/bin/sleep 1000", "Slice=tenant.slice")
    service.use(BE)
    assert "would lose the limits of tenant.slice" in service.ctl("drop-ins", "--install").stdout
    assert not os.path.exists("/etc/systemd/system/runner.service.d")
