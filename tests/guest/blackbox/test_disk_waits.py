"""A service needs a page that a batch job has just asked the disk for."""

import os
import shlex
import signal
import sys
from pathlib import Path

import pytest

from tests.support import disk
from tests.support.disk import prepared
from tests.support.units import systemctl
from tests.support.waiting import settles, until

GROUPS = '[groups.web]\nqos = "LS"\nunits = ["db", "reader"]\n[groups.etl]\nqos = "BE"\n'
PAGES = 3
# Reads a page of its file whenever it is told which, and says how long that took.
READER = """
import os, sys, time
file = os.open(sys.argv[1], os.O_RDONLY)
os.posix_fadvise(file, 0, 0, os.POSIX_FADV_RANDOM)
with open(sys.argv[2] + ".asks", "r+b", 0) as asks, open(sys.argv[2] + ".took", "w", 1) as took:
    while True:
        page, began = asks.read(1)[0], time.monotonic()
        os.pread(file, 4096, page << 18)
        print(time.monotonic() - began, file=took)
"""
SLOW_DISK = """
modprobe bfq
modprobe scsi_debug dev_size_mb=64 ndelay=10000000 max_queue=1
udevadm settle
"""


@pytest.fixture(scope="module")
def drive():
    """It serves one request at a time, in 10 ms."""
    with prepared(SLOW_DISK, "udevadm settle; rmmod scsi_debug"):
        (found,) = Path("/sys/bus/pseudo/drivers/scsi_debug").glob("adapter0/host*/target*/*/block/*")
        yield found


def scheduled(drive, scheduler):
    """Returns its node, once the scheduler has room for all the requests of a test."""
    (drive / "queue/scheduler").write_text(scheduler)
    if (
        scheduler == "bfq"
    ):  # or the service's new threads are favoured for a while, and any job's read can take seconds
        (drive / "queue/iosched/low_latency").write_text("0")
    (drive / "queue/nr_requests").write_text("256")
    return f"/dev/{drive.name}"


class Reader:
    def __init__(self, folder, name, node, start):
        (script := folder / "reader.py").write_text(READER)
        self._asks, self._took = folder / f"{name}.asks", folder / f"{name}.took"
        os.mkfifo(self._asks)
        self.pid = start([sys.executable, "-S", str(script), node, str(folder / name)])
        until(self._took.exists, timeout=60)

    def ask(self, page):
        self._asks.write_bytes(bytes([page]))

    def waits(self):
        return list(map(float, self._took.read_text().split()))

    def is_blocked(self):
        return "\nState:\tD" in Path(f"/proc/{self.pid}/status").read_text()


def waits_behind(batch, reader, pages):
    before = len(reader.waits())
    for count, page in enumerate(pages, 1):
        batch.ask(page)
        until(lambda count=count: batch.is_blocked() or len(batch.waits()) == count, every=0.01)
        reader.ask(page)
        until(lambda count=count: len(reader.waits()) - before == len(batch.waits()) == count, timeout=60)
    return reader.waits()[before:]


def threads_reading(node):
    return disk.fio(node, "--rw=randread", "--direct=1", "--numjobs=16")


@pytest.mark.guests("v2", full=["v1"])
@pytest.mark.parametrize(
    ("scheduler", "backlog", "config"),
    [
        pytest.param("mq-deadline", 0, "", id="mq-deadline"),
        pytest.param("mq-deadline", 0, '[cpu]\nidle = "tasks"\n', id="SCHED_IDLE", marks=pytest.mark.full),
        pytest.param("mq-deadline", 64, "", id="behind the ceiling", marks=pytest.mark.full),
        pytest.param("bfq", 0, "", id="bfq", marks=pytest.mark.full),
        pytest.param("bfq", 64, "", id="bfq with a backlog", marks=pytest.mark.full),
    ],
)
def test_it_waits_about_as_long_as_without_colod(drive, service, units, scheduler, backlog, config):
    node = scheduled(drive, scheduler)
    service.use(config + GROUPS)
    reader = Reader(service.folder, "web", node, lambda line: units.start("reader.service", shlex.join(line)))
    units.start("db.service", shlex.join(threads_reading(node)))
    until(lambda: disk.rates(lambda: disk.device_stat(node), 0.5)[0] > 40, timeout=60)

    def trial(name, start, pages):
        batch = Reader(service.folder, name, node, lambda line: start(line).pid)
        flood = start(disk.random_reads(node, backlog)) if backlog else None
        until(lambda: not flood or disk.moved(flood.pid) > 2 * backlog * 4096, timeout=120)
        if flood and name == "etl":
            until(lambda: any(each["ceiling_percent"] for each in service.feature("io")["disks"]), timeout=60)
        found = waits_behind(batch, reader, pages)
        if flood:
            os.killpg(flood.pid, signal.SIGKILL)
            flood.wait()
        return found

    def unmanaged(line):
        return service.spawn(["systemd-run", "--quiet", "--scope", "--collect", *line])

    control = trial("plain", unmanaged, range(1, PAGES + 1))
    managed = trial("etl", lambda line: service.run("etl", line), range(101, 101 + PAGES))
    print(f"it waited {managed} s, and {control} s for an unmanaged job")
    # Behind the ceiling, colod first has to notice. A request that is put off takes 10 s or more.
    assert max(managed) < max(control) + (4 if backlog else 1.5)


@pytest.mark.guests(full=["v2"])
def test_a_service_that_waits_only_for_its_own_requests_keeps_the_ceiling_on(drive, service, units):
    node = scheduled(drive, "mq-deadline")
    service.use(GROUPS)
    units.start("db.service", shlex.join(threads_reading(node)))
    flood = service.run("etl", disk.random_reads(node, 64))
    until(lambda: disk.moved(flood.pid), timeout=60)
    settles(lambda: disk.byte_rates([flood], 4)[0] < 15 * 4096, timeout=90)
    systemctl("stop", "db")
    settles(lambda: disk.byte_rates([flood], 1)[0] > 50 * 4096)
