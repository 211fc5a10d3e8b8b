"""Fixed disk limits, the names of devices, and the standing I/O settings."""

import math
import subprocess
from pathlib import Path

import psutil
import pytest
from pytest import approx

from tests.support import disk, kernel
from tests.support.colod import SLEEP
from tests.support.disk import prepared
from tests.support.units import show, systemctl
from tests.support.waiting import settles, until

KIB, MIB = 2**10, 2**20
FIXED_ONLY = "[cpu]\nenabled = false\n[io]\nceiling = false\nidle_class = true\n"


def group(name, device, limits, more=""):
    return f'[groups.{name}]\nqos = "BE"\nio_limits = [{{ device = "{device}", {limits} }}]\n{more}'


def binding(path, node):
    """Without the limit that only makes v1 count."""
    return {field: value for field, value in disk.limits(path, node).items() if value != 10_000_000}


def hold(processes, expected):
    """Waits until each has its rate within a tenth, and keeps it."""
    until(lambda: all(disk.moved(process.pid) for process in processes))

    def measure():
        assert disk.byte_rates(processes, 2) == approx(expected, rel=0.1)
        return True

    settles(measure)


@pytest.mark.parametrize("driver", ["systemd", pytest.param("cgroupfs", marks=pytest.mark.full)])
@pytest.mark.guests("v2", full=["v1"])
def test_fixed_limits_hold_are_repaired_and_go_with_colod(colod, guest, driver):
    drive = guest.spare_drive
    config = f'[daemon]\ndriver = "{driver}"\n{FIXED_ONLY}'
    config += group("ops", drive, "read_iops = 40, write_iops = 20")
    config += group("bytes", disk.key(drive), 'read_bps = "1MiB/s", write_bps = "512K"')
    colod.start(config)
    ops, size = colod.group("ops")["cgroup"], colod.group("bytes")["cgroup"]
    until(lambda: binding(ops, drive) == {"riops": 40, "wiops": 20})
    until(lambda: binding(size, drive) == {"rbps": MIB, "wbps": 512 * KIB})
    jobs = [
        colod.run("ops", disk.reader(drive, "4K")),
        colod.run("ops", disk.writer(drive, "4K")),
        colod.run("bytes", disk.reader(drive, "32K")),
        colod.run("bytes", disk.writer(drive, "32K")),
    ]
    hold(jobs, [40 * 4 * KIB, 20 * 4 * KIB, MIB, 512 * KIB])
    assert all(psutil.Process(job.pid).ionice().ioclass == psutil.IOPRIO_CLASS_IDLE for job in jobs)
    settles(lambda: colod.group("ops")["io"]["read_iops"] == approx(40, rel=0.25), seconds=1)

    second = colod.run("ops", disk.reader(drive, "4K"))
    until(lambda: disk.moved(second.pid))
    assert sum(disk.byte_rates([jobs[0], second], 2)) < 1.3 * 40 * 4 * KIB

    status = colod.feature("io")
    assert (status["state"], status["buffered_writes"]) == (
        ("active", True) if kernel.V2 else ("degraded", False)
    )
    assert kernel.V2 or "cgroup v1 does not limit buffered writes" in status["reason"]

    disk.set_limit(ops, drive, "riops", 5000)
    until(lambda: disk.limit(ops, drive, "riops") == 40 and colod.status()["drift_repairs"]["io.max"])

    colod.kill()
    assert colod.restore().returncode == 0
    assert disk.limits(ops, drive) == disk.limits(size, drive) == {}
    assert all(job.poll() is None for job in jobs)


@pytest.mark.guests(full=["v2", "v1"])
def test_a_unit_keeps_its_own_limits_and_bad_devices_are_explained(colod, units, guest):
    drive, path = guest.spare_drive, "/system.slice/own.service"
    own = (f"IOReadBandwidthMax={drive} 1M", f"IOWriteBandwidthMax={drive} 9M", "IOSchedulingPriority=2")
    main = psutil.Process(units.start("own.service", "/bin/sleep 1000", *own))
    priority = main.ionice()
    config = FIXED_ONLY + group(
        "etl", drive, 'read_bps = "5MB", write_bps = "5MB", read_iops = 70', 'units = "own"\n'
    )
    config += group("a", "/dev/shm", "read_iops = 9") + group("b", "/no/such", "read_iops = 9")
    colod.start(config + group("c", "99:99", "read_iops = 9"))
    until(lambda: binding(path, drive) == {"rbps": 10**6, "wbps": 5 * 10**6, "riops": 70})
    assert main.ionice().ioclass == psutil.IOPRIO_CLASS_IDLE

    status = colod.feature("io")
    assert status["state"] == "degraded"
    assert "groups.a.io_limits: /dev/shm is on tmpfs" in status["reason"]
    assert "groups.b.io_limits: cannot find /no/such" in status["reason"]
    assert "there is no device 99:99" in status["reason"]

    # systemd rewrites all four limits of the device. Only the admin's new one may outlast colod.
    systemctl("set-property", "--runtime", "own.service", f"IOWriteBandwidthMax={drive} 7M")
    show("own.service", "MainPID")  # answered only once systemd has written it
    until(lambda: binding(path, drive) == {"rbps": 10**6, "wbps": 5 * 10**6, "riops": 70})
    colod.stop()
    assert disk.limits(path, drive) == {"rbps": 10**6, "wbps": 7 * 10**6}
    assert main.ionice() == priority
    assert show("own.service", "IOAccounting") == "no"


STACKS = """
printf ',64M\\n,128M\\n,32M\\n,32M\\n' | sfdisk -q {drive}; udevadm settle
printf key >/run/key
cryptsetup -q luksFormat --type luks1 --pbkdf-force-iterations 1000 {drive}2 /run/key
cryptsetup open --key-file /run/key {drive}2 vault
vgcreate -q stack /dev/mapper/vault; lvcreate -qy -Zn -Wn -L 96M -n data stack
mdadm -q --create /dev/md7 --run --level=1 --assume-clean --raid-devices=2 {drive}3 {drive}4
for each in {drive}1:plain /dev/stack/data:lvm /dev/md7:md; do
    mkfs.ext4 -q -E nodiscard,lazy_itable_init=0 ${{each%:*}}; mount --mkdir ${{each%:*}} /mnt/${{each#*:}}
done
"""
UNSTACK = """
umount /mnt/plain /mnt/lvm /mnt/md; udevadm settle
mdadm -q --stop /dev/md7; vgchange -qan stack; cryptsetup close vault
wipefs -qa {drive}?; wipefs -qa {drive}
"""


@pytest.mark.guests(full=["v2"])
def test_a_path_is_limited_through_partitions_luks_lvm_and_md(colod, guest):
    drive = guest.spare_drive
    places = {"plain": "/mnt/plain", "lvm": "/mnt/lvm", "md": "/mnt/md", "under": f"{drive}2"}
    colod.start(FIXED_ONLY + "".join(group(name, at, 'write_bps = "512K"') for name, at in places.items()))
    until(lambda: "cannot find /mnt/lvm" in colod.feature("io")["reason"])
    with prepared(STACKS.format(drive=drive), UNSTACK.format(drive=drive)):
        expected = {"plain": drive, "lvm": "/dev/stack/data", "md": "/dev/md7", "under": "/dev/stack/data"}
        for name, node in expected.items():
            path = colod.group(name)["cgroup"]
            until(lambda path=path, node=node: binding(path, node) == {"wbps": 512 * KIB})
        folders = places | {"under": "/mnt/lvm"}
        jobs = [colod.run(name, disk.writer(f"{folder}/{name}", "64K")) for name, folder in folders.items()]
        try:
            hold(jobs, [512 * KIB] * 4)
        finally:
            colod.end(*jobs)
    # The devices have gone from under their limits.
    until(lambda: f"cannot find {drive}2" in colod.feature("io")["reason"])
    assert colod.stop() == 0
    assert not Path(f"{colod.socket}.journal").exists()


@pytest.mark.guests(full=["v2", "v1"])
def test_weights_stand_and_host_wide_settings_are_undone(colod, units, guest):
    drive, scheduler = guest.spare_drive, f"/sys/block/{guest.spare_drive.name}/queue/scheduler"
    units.start("own.service", "/bin/sleep 1000")
    config = f'[[io.disks]]\ndevice = "{drive}"\ncost = true\nlatency_target = "10ms"\n'
    config += '[groups.etl]\nqos = "BE"\nunits = "own"\n[groups.spare]\nqos = "BE"\npriority = "free"\n'
    names = ["io.weight", "io.bfq.weight"] if kernel.V2 else ["blkio.bfq.weight"]

    def weights(path):
        return {int(kernel.read(path, name).split()[-1]) for name in names}

    def cost():
        return kernel.V2 and f"{disk.key(drive)} enable=1" in kernel.read("/", "io.cost.qos")

    with prepared(f"modprobe bfq; echo bfq >{scheduler}", f"echo none >{scheduler}"):
        colod.start(config).run("etl", SLEEP)
        paths = (colod.top("etl"), colod.group("etl")["cgroup"], colod.group("spare")["cgroup"])
        until(lambda: [weights(p) for p in (*paths, "/system.slice/own.service")] == [{1}, {10}, {1}, {1}])
        until(lambda: cost() == kernel.V2)
        # Debian builds its kernels without io.latency.
        until(lambda: "latency_target: this host has no io.latency" in colod.feature("io")["reason"])
        assert ("this host has no io.cost" in colod.feature("io")["reason"]) != kernel.V2
        colod.kill()
        assert cost() == kernel.V2
        assert colod.restore().returncode == 0
        assert not cost()
        assert weights(paths[0]) == {1}  # it still holds a job
        assert show("own.service", "IOWeight") == "[not set]"


@pytest.mark.full
@pytest.mark.guests("v1")
def test_off_touches_nothing_and_on_reaches_running_jobs(colod, units, guest):
    drive, limited = guest.spare_drive, group("etl", guest.spare_drive, "read_iops = 40", 'units = "in"\n')
    job = colod.start("[io]\nenabled = false\n" + limited).run("etl", disk.reader(drive, "512"))
    assert psutil.Process(job.pid).ionice().ioclass == psutil.IOPRIO_CLASS_NONE
    assert kernel.V2 or colod.prefix not in kernel.cgroup_of(job.pid, "blkio")
    colod.reload(FIXED_ONLY + limited)
    hold([job], [40 * 512])

    # On v1 this gives every job a cgroup of its own, which the group's limit does not reach.
    command = subprocess.list2cmdline(["/bin/dd", *disk.reader(drive, "512")[1:]])
    unit = psutil.Process(
        units.start("in.service", command, f"Slice={colod.group('etl')['slice']}", "IOAccounting=yes")
    )
    settles(lambda: sum(disk.byte_rates([job, unit], 2)) == approx(40 * 512, rel=0.15))

    colod.reload("[io]\nobserve = true\n" + limited)
    settles(lambda: min(disk.byte_rates([job, unit], 1)) > 80 * 512)
    assert disk.limit(colod.group("etl")["cgroup"], drive, "riops") == math.inf
    assert psutil.Process(job.pid).ionice().ioclass == psutil.IOPRIO_CLASS_NONE
    assert colod.feature("io")["state"] == "observing"
