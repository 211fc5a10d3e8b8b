"""Managers under systemd and under a shortage of memory, and the bridge's own unit."""

import json
import shutil
import signal
import subprocess
from contextlib import suppress
from pathlib import Path

import pytest

from colod.errors import ColodError
from tests.guest.test_eviction import BASE, MARKS, ended
from tests.support import kernel, memory
from tests.support.colod import SLEEP
from tests.support.memory import Hog
from tests.support.units import show, systemctl
from tests.support.waiting import until
from tests.support.yarn import StandIn, write_site

HOOKED, FOREIGN, MISSED = (f"container_17_0001_01_00000{number}" for number in (1, 2, 3))
# It starts containers as the NodeManager does: as its own user, as a job's user, and one that evades the hook.
NODEMANAGER = f"""cd /run/nm; export BASH_ENV=/etc/colod/yarn-hook.sh
start='cat /proc/self/cgroup >$CONTAINER_ID.new; mv $CONTAINER_ID.new $CONTAINER_ID.cgroup; exec sleep 1000'
CONTAINER_ID={HOOKED} setpriv --reuid=yarn bash -c "$start" &
CONTAINER_ID={FOREIGN} setpriv --reuid=4711 bash -c "$start" &
mkdir {MISSED}; echo 'sleep 1000; exit' >{MISSED}/default_container_executor.sh
setpriv --reuid=yarn bash /run/nm/{MISSED}/default_container_executor.sh &
wait
"""


def output(*command):
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


@pytest.fixture
def yarn(colod):
    server = StandIn()
    output("useradd", "--system", "yarn")
    Path("/etc/colod").mkdir()
    yield server
    print(output("journalctl", "-u", "colod-yarn", "-u", "nm", "-o", "cat"))
    server.close()
    for job in kernel.mount("").glob(f"{colod.prefix}_be.slice/*/*.scope"):
        systemctl("stop", job.name, check=False)
    output("userdel", "--force", "yarn")
    for folder in ("/etc/colod", "/etc/hadoop"):
        shutil.rmtree(folder, ignore_errors=True)


@pytest.mark.full
@pytest.mark.guests("v2", full=["v1"])
def test_the_bridges_unit_and_the_hook_move_only_the_managers_descendants(colod, yarn, units):
    colod.start(
        '[groups.yarn]\nqos = "BE"\nmanager = { user = "yarn", unit = "nm" }\n[probes]\nenabled = false\n'
    )
    Path("/etc/hadoop").mkdir()
    write_site(Path("/etc/hadoop/conf/yarn-site.xml"), yarn.site())
    config = output("colod-yarn", "example", "config") + f'socket = "{colod.socket}"\n'
    Path("/etc/colod/yarn.toml").write_text(config)
    Path("/etc/colod/yarn-hook.sh").write_text(
        output("colod-yarn", "example", "hook").replace("time 5", "time 60")
    )
    Path("/etc/colod/nm.sh").write_text(NODEMANAGER)
    main = units.start(
        "nm.service", "/bin/sh /etc/colod/nm.sh", "RuntimeDirectory=nm", "RuntimeDirectoryMode=777"
    )
    for name in (HOOKED, FOREIGN):
        assert f"-run-{name}-" in until(Path(f"/run/nm/{name}.cgroup").read_text, timeout=90)

    outsider = colod.spawn(SLEEP, user="yarn")
    for pid, cause in (
        (main, "was not started by"),
        (outsider.pid, "is not in nm.service"),
        (1, "cannot be a job"),
    ):
        body = json.dumps({"group": "yarn", "pid": pid})
        curl = ["curl", "-s", "--unix-socket", colod.socket, "-d", body, "http://x/v1/jobs"]
        assert cause in output("runuser", "-u", "yarn", "--", *curl)

    yarn.containers = [HOOKED, FOREIGN, MISSED]
    units.install("colod-yarn.service", output("colod-yarn", "example", "unit"))
    systemctl("enable", "--now", "colod-yarn")
    try:
        until(lambda: yarn.size == (2048, 1), timeout=90)
        until(
            lambda: {job["name"] for job in colod.get("manager?group=yarn")["jobs"]} == set(yarn.containers),
            90,
        )
        assert Path(f"/proc/{show('colod-yarn', 'MainPID')}").owner() == "yarn"
        assert kernel.cgroup_of(main).endswith("/nm.service")
    finally:
        systemctl("disable", "--now", "colod-yarn")
    assert (show("colod-yarn", "Result"), show("colod-yarn", "NRestarts")) == ("success", "0")
    assert "offers 8192 MB" in output("runuser", "-u", "yarn", "--", "/usr/local/bin/colod-yarn", "release")
    systemctl("stop", "nm")
    until(lambda: not colod.get("manager?group=yarn")["jobs"])  # they end with its unit, as without colod


@pytest.mark.full
@pytest.mark.guests("v2")
def test_short_of_memory_the_manager_goes_first_until_it_is_critical(colod):
    def claim():
        """It declines the notices that come before memory is short."""
        notice = colod.get("manager?group=yarn")["notice"]
        if notice and notice["trigger"] == "growth":
            with suppress(ColodError):
                colod.post("manager/claim", group="yarn", notice=notice["id"], seconds=0)
            return None
        return notice and colod.post("manager/claim", group="yarn", notice=notice["id"]) and notice

    colod.start(
        BASE + '[groups.yarn]\nqos = "BE"\nmanager = { user = "root", max_delay = "10min" }\n' + MARKS
    )
    hogs = {}
    for name, mib in (("master", 140), ("one", 70), ("two", 70)):
        hog = Hog.start(colod)
        job = colod.post("jobs", group="yarn", pid=hog.pid, name=name)["job"]
        hogs[job] = hog.do("hold", mib)
    master = next(iter(hogs))
    colod.post("manager/order", group="yarn", last=[master])
    service = Hog.start(colod, "web")
    until(lambda: (colod.get("load")["memory"]["BE"]["now"] or 0) > 275 * memory.MIB, every=0.5)

    held = memory.beyond(28)
    service.tell("hold", held)
    notice = until(claim, timeout=60, every=0.2)
    assert notice["trigger"] == "watermark" and notice["job"] != master and service.done()
    until(lambda: (colod.get("load")["memory"]["LS"]["now"] or 0) > held * memory.MIB, every=0.5)
    other = next(name for name in hogs if name not in (master, notice["job"]))
    hogs[other].process.kill()
    assert [(end["job"], end["by_manager"]) for end in ended(colod, 1)] == [(other, True)]

    held += memory.beyond(28)
    service.tell("hold", held)
    assert until(claim, timeout=60, every=0.2)["job"] == notice["job"] and service.done()
    assert hogs[notice["job"]].alive
    service.do("hold", held + memory.beyond(13))
    assert hogs[notice["job"]].process.wait(60) == -signal.SIGKILL
    assert not ended(colod, 2)[1]["by_manager"]
