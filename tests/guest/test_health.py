"""Each health figure, first at rest and then provoked."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.lab.drive import spare_drive_held
from tests.support import disk, kernel, memory
from tests.support.history import asked, samples, scrape
from tests.support.memory import MIB
from tests.support.waiting import until

CONFIG = """[history]
io_stall_percent = 20
[cpu]
mode = "threshold"
threshold_percent = 100
[latency]
enabled = false
[evict]
enabled = false
[groups.web]
qos = "LS"
[groups.etl]
qos = "BE"
"""
ETL, WEB = '{group="etl",qos="BE"}', '{group="web",qos="LS"}'


class Figures:
    """Tells by how much each has risen since it was first at rest."""

    def __init__(self, colod):
        self._colod = colod.start(CONFIG)
        for group in ("web", "etl"):
            colod.run(group, ["sleep", "1000"])
        self.rest = until(
            lambda: f"group_system_seconds_total{ETL}" in (found := self.now()) and found, every=1
        )

    def now(self):
        return {
            name.removeprefix("colod_"): value for name, value in samples(scrape(self._colod.socket)).items()
        }

    def rise(self, amounts):
        left = dict(amounts)

        def have_risen():
            now = self.now()
            for name in [name for name in left if now.get(name, 0) - self.rest.get(name, 0) >= left[name]]:
                del left[name]
            assert not left, {name: (self.rest.get(name), now.get(name)) for name in left}
            return now

        return until(have_risen, timeout=60, every=1)


def sysctl(name, value):
    return disk.prepared(f"sysctl -q {name}={value}", f"sysctl -q {name}={disk.sh(f'sysctl -n {name}')}")


@pytest.mark.guests(full=["v2", "debian13-7", "hybrid"])
def test_an_incident_names_the_hung_drive_and_only_root_sees_the_stacks(colod, guest):
    figures, drive = Figures(colod), guest.spare_drive
    hung = f'host_disk_hung_seconds{{device="{drive.name}"}}'
    assert figures.rest[hung] == 0
    with spare_drive_held(bps=40 << 10):
        colod.run("web", [*disk.reader(drive, "512k"), "count=2"])
        figures.rise({hung: 2})
        colod.run("etl", [*disk.reader(drive, "4k"), "count=1"]).wait()
    by_group = {f"group_slow_requests_total{ETL}": 1} if kernel.V2 else {}
    risen = figures.rise({"host_slow_requests_total": 2} | by_group)
    assert risen.get(f"group_slow_requests_total{ETL}", 1) == 1
    assert "drive last ended a request on" in colod.events("health")[0]["message"]

    (event, *_) = until(
        lambda: [each for each in colod.events("incident") if each["data"]["trigger"] == "io"]
    )
    name = event["data"]["incident"]
    incident = asked(colod, "incidents", name)
    unusual = {(each["figure"], each["device"]) for each in incident["health"] if each["unusual"]}
    assert ("disk_hung", drive.name) in unusual and "disk_hung" in event["data"]["unusual"]
    assert {"dirty", "steal", "soft_lockups"} <= {
        each["figure"] for each in incident["health"] if not each["unusual"]
    }
    (stack,) = incident["stacks"]
    assert stack["thread"] == "dd" and any("blkdev" in frame for frame in stack["frames"])
    shown, hidden = (colod.ctl("incidents", name, user=user).stdout for user in ("root", "nobody"))
    assert "UNUSUAL" in hidden and "Only root" in hidden and "blkdev" in shown and "blkdev" not in hidden
    assert "blkdev" not in json.dumps(colod.events())
    (web,) = asked(colod, "advise")["services"]
    assert 0 < web["memory_peak"] < 20 * MIB and not web["config"]


@pytest.mark.guests(full=["v2", "v1"])
def test_writes_show_as_dirty_pages_writeback_and_slow_commits(mounts, colod, guest):
    folder = mounts.enter_context(disk.ext4(guest.spare_drive, "defaults"))
    figures = Figures(colod)
    # Again and again, since the kernel may write the pages out between two readings.
    write = f"dd if=/dev/zero of={folder}/pile bs=1M count=40 conv=notrunc status=none"
    writer = colod.run("etl", ["sh", "-c", f"while {write}; do sleep 1; done"])
    figures.rise({"host_dirty_bytes": 30 * MIB, f"group_dirty_bytes{ETL}": 30 * MIB})
    with spare_drive_held(bps=MIB):
        sync = colod.spawn(["sync", f"{folder}/pile"])
        figures.rise({"host_writeback_bytes": 8 * MIB, f"group_writeback_bytes{ETL}": 8 * MIB})
    sync.wait()
    colod.end(writer)
    with spare_drive_held(iops=4):
        colod.run("web", ["sh", "-c", f"while :; do echo >>{folder}/log; sync {folder}/log; done"])
        figures.rise({f'host_journal_commit_seconds{{device="{guest.spare_drive.name}"}}': 0.2})


@pytest.mark.guests(full=["v2", "v1", "old"])
def test_system_time_retransmits_slab_and_dying_cgroups(colod, guest):
    figures = Figures(colod)
    spinner = colod.run("etl", ["dd", "if=/dev/zero", "of=/dev/null", "bs=1M"])
    risen = figures.rise({"host_system_seconds_total": 3, f"group_system_seconds_total{ETL}": 3})
    assert risen[f"group_system_seconds_total{WEB}"] < 0.5
    colod.end(spinner)

    with disk.prepared(
        "ip link set lo up; tc qdisc add dev lo root netem loss 20%", "tc qdisc del dev lo root"
    ):
        server = colod.spawn(["iperf3", "-s", "-B", "127.0.0.1"], stdout=subprocess.DEVNULL)
        client = colod.run("etl", ["sh", "-c", "while :; do iperf3 -c 127.0.0.1 -P8 -t60 >/dev/null; done"])
        by_group = {f"group_tcp_retransmits_total{ETL}": 20} if kernel.V2 and guest.kernel != "5.10" else {}
        figures.rise({"host_tcp_retransmits_total": 20} | by_group)
        colod.end(server, client)

    with disk.prepared("mkdir -p /mnt/t; mount -t tmpfs none /mnt/t", "umount /mnt/t"):
        script = (
            "import os\nfor n in range(20000): os.mknod(f'/mnt/t/{n}')\nos.execlp('sleep', 'sleep', '1000')"
        )
        colod.run("etl", [sys.executable, "-ISc", script])
        figures.rise(
            {"host_slab_bytes": 12 * MIB} | ({f"group_slab_bytes{ETL}": 12 * MIB} if kernel.V2 else {})
        )
        for number in range(12):  # the page that each leaves behind keeps its cgroup
            colod.run("etl", ["sh", "-c", f"echo >/mnt/t/page{number}"]).wait()
        figures.rise({"host_dying_cgroups": 10, f"group_dying_cgroups{ETL}": 10} if kernel.V2 else {})
        if not kernel.V2:
            until(lambda: figures.now()["host_dying_cgroups"] >= 10, timeout=90, every=2)


@pytest.mark.guests(full=["v2"])
def test_direct_reclaim_and_compaction(colod):
    figures = Figures(colod)
    with memory.sparse_file("cache", 1024) as file, sysctl("vm.nr_hugepages", 0):
        script = f"while :; do cat {file} >/dev/null; sysctl -q vm.nr_hugepages=150 vm.nr_hugepages=0; done"
        job = colod.run("web", ["sh", "-c", script])
        figures.rise(
            {"host_direct_reclaims_total": 5, "host_compactions_total": 5}
            | {f"group_{name}_seconds_total{WEB}": 0.01 for name in ("direct_reclaim", "compaction")}
        )
        colod.end(job)


@pytest.mark.guests(full=["v2", "debian13-7"])
def test_a_hung_task_and_a_soft_lockup(mounts, colod, guest, objects):
    folder, figures = mounts.enter_context(disk.ext4(guest.spare_drive, "defaults")), Figures(colod)
    assert figures.rest["host_hung_tasks_total"] == figures.rest["host_soft_lockups_total"] == 0
    frozen = disk.prepared(f"fsfreeze -f {folder}", f"fsfreeze -u {folder}")
    with sysctl("kernel.hung_task_timeout_secs", 2), frozen:
        colod.run("web", ["touch", f"{folder}/file"])
        figures.rise({"host_hung_tasks_total": 1, f"group_hung_tasks_total{WEB}": 1})

    Path("/run/packet").write_bytes(bytes(64))
    loaded = disk.prepared(f"bpftool prog load {objects}/spin.o /sys/fs/bpf/spin", "rm /sys/fs/bpf/spin")
    with sysctl("kernel.softlockup_panic", 0), sysctl("kernel.watchdog_thresh", 1), loaded:
        command = ["bpftool", "prog", "run", "pinned", "/sys/fs/bpf/spin", "data_in", "/run/packet"]
        assert colod.run("etl", command).wait() == 0
    risen = figures.rise({"host_soft_lockups_total": 1, f"group_soft_lockups_total{ETL}": 1})
    assert risen["host_soft_lockups_total"] == disk.sh("dmesg").count("BUG: soft lockup")
    assert {each["data"]["figure"] for each in colod.events("health")} >= {"hung_tasks", "soft_lockups"}
