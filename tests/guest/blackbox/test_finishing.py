"""Promotion and retries, with the shipped unit and real units."""

import os
import sys
import time

import pytest

from tests.support import kernel
from tests.support.units import show, systemctl
from tests.support.waiting import holds, settles, until

pytestmark = pytest.mark.guests("v2", full=["v1"])

SPIN = ["sh", "-c", "while :; do :; done"]
BUSY = '/bin/sh -c "while :; do :; done & while :; do :; done"'
WEB = '[groups.web]\nqos = "LS"\nunits = ["busy", "writer"]\n'
# It has the file open throughout, and says how long it took to get the lock.
LOCKER = """
import fcntl, os, sys, time
folder, role = sys.argv[1:]
lock = open(f"{folder}/lock", "w")
open(f"{folder}/{role}", "w")
while not os.path.exists(f"{folder}/{'go' if role == 'job' else 'held'}"):
    time.sleep(0.1)
began, used = time.monotonic(), time.process_time()
while True:
    try:
        fcntl.lockf(lock, fcntl.LOCK_EX | fcntl.LOCK_NB * (role == "polls"))
        break
    except OSError:
        time.sleep(0.1)
if role == "job":
    open(f"{folder}/held", "w")
    while time.process_time() - used < 1:
        pass
else:
    open(f"{folder}/waited", "w").write(str(time.monotonic() - began))
"""


@pytest.mark.parametrize("how", ["polls", pytest.param("blocks", marks=pytest.mark.full)])
def test_a_starved_job_is_promoted_until_it_frees_the_lock_that_a_service_needs(service, units, how):
    service.use(WEB)
    script, folder = service.folder / "locker.py", service.folder
    script.write_text(LOCKER)
    service.run("batch", [sys.executable, "-I", "-S", script, folder, "job"], "--quiet")
    units.start("writer.service", f"{sys.executable} -I -S {script} {folder} {how}")
    until(lambda: (folder / "job").exists() and (folder / how).exists())
    units.start("busy.service", BUSY)
    time.sleep(3)
    (folder / "go").touch()
    assert float(until(lambda: (folder / "waited").read_text(), timeout=60)) < 8
    (event,) = service.events("job.promote")
    assert event["data"]["cause"] == "lock" and f"{folder}/lock" in event["message"]
    until(lambda: not service.feature("jobs")["promoted"])


@pytest.mark.full
@pytest.mark.parametrize("kind", ["run", "unit"])
def test_a_promoted_job_gains_and_the_others_do_not(service, units, kind):
    service.use(WEB + '[groups.batch]\nunits = ["backup"]\n')
    other = service.run("batch", SPIN, "--quiet").pid
    job = units.start("backup.service", '/bin/sh -c "while :; do :; done"') if kind == "unit" else None
    job = job or service.run("batch", SPIN, "--quiet").pid
    units.start("busy.service", BUSY)

    def uses():
        return kernel.cores_used([job], [other])

    settles(lambda: max(uses()) < 0.1)
    assert "ordinary priority" in service.ctl("promote", job).stdout
    settles(lambda: (found := uses())[0] > 0.35 and found[1] < 0.1)
    systemctl("daemon-reload")
    settles(lambda: uses()[0] > 0.35)
    os.kill(int(show("colod", "MainPID")), 9)
    until(lambda: uses()[0] < 0.1)
    until(lambda: service.running, timeout=120)
    settles(lambda: uses()[0] > 0.35, timeout=60)
    service.post("promotions", job=str(job), seconds=0)
    settles(lambda: max(uses()) < 0.1)
    assert service.feature("cpu")["state"] == "active"


@pytest.mark.full
@pytest.mark.parametrize("asked_by", ["group", "flag"])
def test_a_timers_unit_is_started_again_as_often_as_was_asked(service, units, asked_by):
    runs = service.folder / "runs"
    prefix = "/usr/local/bin/colodctl run --group etl --retry 1 -- " * (asked_by == "flag")
    units.define("report.service", f'{prefix}/bin/sh -c "echo >>{runs}; exec sleep 1000"', "Type=oneshot")
    units.install("report.timer", "[Timer]\nOnActiveSec=1s\nAccuracySec=1ms\n")
    service.use('[groups.etl]\nqos = "BE"\n' + 'units = ["report.timer"]\nretry = 1\n' * (not prefix))
    systemctl("start", "report.timer")

    def attempts():
        rows = service.get("jobs?all=true")["jobs"]
        return [(row["attempt"], row["state"]) for row in rows if row["job"] == "report.service"]

    for expected in ([(1, "running")], [(1, "evicted"), (2, "running")]):
        until(lambda e=expected: attempts()[-len(e) :] == e and len(runs.read_text()) == len(e))
        service.post("evictions", job="report")
    until(lambda: attempts()[-2:] == [(1, "evicted"), (2, "evicted")])
    holds(lambda: runs.read_text() == "\n\n", seconds=4)
    assert len(service.events("job.retry")) == 1
