"""Work stays part of its job when it changes its user or leaves its parent."""

import os
import pwd
import signal
import subprocess

import pytest

from tests.support import kernel
from tests.support.units import systemctl
from tests.support.waiting import holds, until

pytestmark = pytest.mark.guests("v2", full=["v1"])

CONFIG = '[groups.etl]\nqos = "BE"\nunits = ["load"]\n'
SU = "su clerk -c 'exec sleep 1000'"
SCRIPTS = {
    "su": f"{SU}; :",
    "su-itself": f"exec {SU}",
    "runuser": "runuser -l clerk -c 'exec sleep 1000'; :",
    "sudo": "sudo -i -u clerk sleep 1000; :",
    "orphan": f"(setsid {SU} &); sleep 1001",
    "daemon": "su - clerk -c 'setsid sleep 1000 &'; sleep 1001",
}


@pytest.fixture(scope="module", autouse=True)
def clerk():
    subprocess.run(["useradd", "--create-home", "clerk"], check=True)
    yield
    systemctl("stop", "user-*.slice")
    subprocess.run(["userdel", "--force", "--remove", "clerk"], check=True, stderr=subprocess.DEVNULL)


def sleeper():
    command = ["pgrep", "-u", "clerk", "-fx", "sleep 1000"]
    return int(until(lambda: subprocess.run(command, capture_output=True).stdout, timeout=60))


@pytest.mark.parametrize(
    ("launcher", "way"),
    [
        ("unit", "orphan"),
        *(pytest.param("unit", way, marks=pytest.mark.full) for way in SCRIPTS if way != "orphan"),
        *(pytest.param("run", way, marks=pytest.mark.full) for way in ("su", "su-itself")),
    ],
)
def test_it_is_held_and_evicted_with_its_job(service, units, launcher, way):
    service.use(CONFIG)
    (script := service.folder / "script").write_text(SCRIPTS[way])
    if launcher == "unit":
        units.start("load.service", f"/bin/sh {script}")
    else:
        service.run("etl", ["sh", str(script)], "--name", "load", "--quiet")
    pid = sleeper()
    until(lambda: service.group_of(pid) == "etl")
    until(lambda: service.post("evictions", job="load"))
    end = until(lambda: service.events("evict.end"), timeout=60)[0]["data"]
    assert not kernel.alive(pid) and end["program"] == "sleep"


@pytest.mark.full
def test_a_daemon_that_outlives_the_unit_keeps_its_session_and_goes_back_to_it(service, units):
    service.use(CONFIG)
    (script := service.folder / "script").write_text(SCRIPTS["daemon"])
    units.start("load.service", f"/bin/sh {script}")
    pid = sleeper()
    try:
        until(lambda: service.group_of(pid) == "etl")
        holds(lambda: systemctl("is-active", f"user@{pwd.getpwnam('clerk').pw_uid}") == "active", seconds=15)
        systemctl("stop", "load")
        until(lambda: "session" in kernel.cgroup_of(pid))
    finally:
        os.kill(pid, signal.SIGKILL)


@pytest.mark.full
def test_other_work_under_su_and_the_units_that_a_job_starts_stay_separate(service, units):
    service.use(CONFIG)
    units.start("load.service", f'/usr/bin/systemd-run --wait --collect --unit=apart /bin/sh -c "{SU}; :"')
    try:
        pid = sleeper()
        until(lambda: service.group("etl")["job_count"])
        holds(lambda: service.group_of(pid) is None and service.group("etl")["job_count"] == 1, seconds=5)
        assert "session" in kernel.cgroup_of(pid)
    finally:
        subprocess.run(["pkill", "-u", "clerk", "-x", "sleep"], check=True)
