"""A batch job beside a service on a filesystem that is about to fill."""

import os
import signal
import sys
from pathlib import Path

import pytest

from tests.support import disk
from tests.support.memory import MIB
from tests.support.waiting import holds, settles, until

CONFIG = """[cpu]
mode = "threshold"
threshold_percent = 100
[io]
ceiling = false
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
"""
SIZE_MIB = 160
# Each step takes about 10 ms. The job ends at the first error, as most do.
WRITER = """
import itertools, os, signal, sys, time
kind, path = sys.argv[1:]
signal.signal(signal.SIGTERM, signal.SIG_IGN if kind == "stubborn" else signal.SIG_DFL)
file, block = open(path, "wb", 0), bytes(100 << 10)
for number in itertools.count():
    if kind in ("files", "inodes"):
        file = open(f"{path}{number}", "wb", 0)
    file.seek(0 if kind == "rewrite" else file.tell())
    file.write(b"line" if kind == "log" else b"" if kind == "inodes" else block)
    time.sleep(0.01)
"""


def writer(kind, name=None):
    return [sys.executable, "-ISc", WRITER, kind, f"/mnt/x/{name or kind}"]


def free():
    found = os.statvfs("/mnt/x")
    return found.f_bavail * found.f_frsize / MIB, found.f_favail


@pytest.fixture
def filesystem(mounts, guest):
    """It has 50 MiB and 1,500 inodes left. The default reserve is about 7 MiB of that."""
    drive = guest.spare_drive
    script = f"mkfs.ext4 -qF -m0 -b4096 -N1500 -E nodiscard {drive} {SIZE_MIB}M; mkdir -p /mnt/x; mount {drive} /mnt/x"
    mounts.enter_context(disk.prepared(script, f"umount /mnt/x; wipefs -qa {drive}"))
    disk.sh(f"fallocate -l {free()[0] - 50:.0f}M /mnt/x/ballast")


def states(colod):
    return sorted(job["state"] for job in colod.get("jobs")["jobs"])


@pytest.mark.guests("v2", full=["v1", "debian13", "old"])
def test_the_job_that_fills_it_is_held_goes_on_when_there_is_room_and_is_evicted_in_the_end(
    filesystem, colod
):
    colod.start(CONFIG + '[space]\nmax_hold = "1h"\n')
    others = [colod.run("web", writer("log", "service")), colod.run("etl", writer("log"))]
    others.append(colod.run("etl", writer("rewrite")))
    filler = colod.run("etl", writer("stubborn"))
    (event,) = until(lambda: colod.events("space.hold"))
    assert (
        "/mnt/x, which service web writes to" in event["message"] and str(filler.pid) in event["data"]["job"]
    )
    left = settles(
        lambda: (before := free()[0]) > 3 and holds(lambda: free()[0] > before - 0.1, 0.5) and before
    )
    assert left < 20 and states(colod) == ["held", "running", "running"]

    disk.sh("truncate -s -30M /mnt/x/ballast")
    until(lambda: colod.events("space.release") and len(colod.events("space.hold")) == 2)
    written = Path("/mnt/x/stubborn").stat().st_size
    assert written > 55 * MIB and filler.poll() is None

    colod.reload(CONFIG + '[space]\nmax_hold = "1s"\n')
    assert filler.wait(30) == -signal.SIGKILL  # its grace would have been enough to fill the disk
    assert until(lambda: colod.events("evict.end"))[0]["data"]["trigger"] == "disk_space"
    assert free()[0] > 1 and Path("/mnt/x/stubborn").stat().st_size >= written
    assert [each.poll() for each in others] == [None] * 3


@pytest.mark.guests(full=["v2"])
@pytest.mark.parametrize("kind", ["files", "inodes"])
def test_small_files_fill_it_while_colod_observes_and_not_once_it_acts(filesystem, colod, kind):
    colod.start(CONFIG.replace("ceiling = false", "observe = true"))
    colod.run("web", writer("rewrite", "service"))
    assert colod.run("etl", writer(kind)).wait(120) == 1
    assert colod.events("space.hold")[0]["message"].startswith("would hold")
    disk.sh(f"rm /mnt/x/{kind}*")
    colod.reload(CONFIG)
    filler = colod.run("etl", writer(kind))
    until(lambda: states(colod) == ["held"], timeout=120, every=0.5)
    holds(lambda: filler.poll() is None and free()[0] > 3 and free()[1] > 25, seconds=5)
    colod.kill()
    assert filler.wait(30) == 1  # a crash thaws it


@pytest.mark.guests(full=["v2"])
def test_no_job_is_held_for_what_a_service_takes_or_where_no_service_writes(filesystem, colod):
    colod.start(CONFIG)
    colod.run("web", ["sleep", "1000"], cwd="/")
    assert colod.run("etl", writer("grow")).wait(60) == 1
    disk.sh("rm /mnt/x/grow")
    colod.run("etl", writer("rewrite"))
    colod.run("etl", writer("log"))
    colod.run("etl", ["sh", "-c", "exec 3>>/mnt/x/grow; sleep 1000"])  # it shares the service's file
    assert colod.run("web", writer("grow")).wait(60) == 1
    assert colod.events("space") == []


@pytest.mark.guests(full=["v2"])
def test_a_job_is_seen_through_a_descriptor_from_another_namespace(filesystem, colod):
    colod.start(CONFIG + '[space]\npaths = ["/mnt/x"]\n')
    colod.run("web", ["sleep", "1000"])
    script = "exec unshare -m sh -c 'while head -c 500K /dev/zero; do sleep 0.03; done' >/mnt/x/dump"
    job = colod.run("etl", ["sh", "-c", script])
    until(lambda: states(colod) == ["held"], timeout=60, every=0.5)
    holds(lambda: job.poll() is None and free()[0] > 3)
