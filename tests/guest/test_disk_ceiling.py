"""The moving ceiling, and what it does about buffered writes."""

import math
import os
import time

import pytest

from tests.lab.drive import spare_drive_held
from tests.support import disk, kernel
from tests.support.waiting import settles, until

MIB = 2**20
GROUPS = '[cpu]\nenabled = false\n[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
# A slow drive, so that its queue stands far above the emulator's own delays.
IOPS = 200
TOLERANT = '[io]\nmax_delay = "40ms"\nidle_after = "2s"\nprobe_after = "10s"\n'


def mean_read_wait(drive, seconds):
    reads, _, _, milliseconds, *_ = disk.rates(lambda: disk.device_stat(drive), seconds)
    return milliseconds / reads / 1000 if reads else math.inf


@pytest.mark.guests(full=["v2", "v1", "v2-6.12", "debian13", "debian13-7", "old", "v2-nvme"])
def test_the_ceiling_follows_the_services(colod, guest):
    drive = guest.spare_drive
    path = colod.start(TOLERANT + GROUPS).group("etl")["cgroup"]

    def ceiling():
        return disk.limit(path, drive, "riops")

    with spare_drive_held(iops=IOPS):
        batch = colod.run("etl", disk.random_reads(drive, 64))
        until(lambda: mean_read_wait(drive, 0.5) > 0.2 and disk.moved(batch.pid) > MIB, timeout=60)
        settles(lambda: ceiling() > 10 * IOPS and disk.byte_rates([batch], 1)[0] > 0.9 * IOPS * 4096)

        service = colod.run("web", disk.random_reads(drive, 8, "--rate_iops=50"))
        settles(lambda: ceiling() < IOPS)

        def shared():
            wait = mean_read_wait(drive, 2)
            assert ceiling() > 0.5 * (IOPS - 50) and wait < 0.05, (
                service.poll(),
                ceiling(),
                colod.feature("io"),
            )
            return True

        settles(shared, timeout=60)
        cut = colod.events("io.cut")[0]["data"]
        assert cut["applied"] and cut["name"] == drive.name and cut["delay_ms"] > cut["allowed_ms"]
        status = colod.feature("io")
        assert status["state"] == "active" and f"% of {drive.name}" in status["reason"]
        assert ("buffered writes" in status["reason"]) != kernel.V2

        # Services that want the whole drive leave BE its floor.
        flood = colod.run("web", disk.random_reads(drive, 32))
        settles(lambda: ceiling() < 0.15 * IOPS and disk.byte_rates([batch], 2)[0] > 3 * 4096)

        colod.end(service, flood)
        settles(lambda: ceiling() > 10 * IOPS)
        settles(lambda: disk.byte_rates([batch], 1)[0] > 0.9 * IOPS * 4096)
        assert colod.events("io.lift")

        colod.run("web", disk.reader(drive, "4K"))
        until(lambda: ceiling() < IOPS)
        colod.stop()
        assert disk.limits(path, drive) == {}


def append_and_sync(file):
    """Returns the seconds that it took."""
    start = time.monotonic()
    with open(file, "ab", buffering=0) as log:
        log.write(b"x" * 4096)
        os.fsync(log)
    return time.monotonic() - start


def dirtier(file, mebibytes):
    return ["dd", "if=/dev/zero", f"of={file}", "bs=1M", f"count={mebibytes}", "status=none"]


@pytest.mark.guests(full=["v2"])
def test_buffered_writes_are_limited_until_that_stalls_an_fsync(colod, guest):
    drive = guest.spare_drive
    colod.start(TOLERANT + GROUPS + f'io_limits = [{{ device = "{drive}", write_bps = "2MiB" }}]\n')
    path = colod.group("etl")["cgroup"]
    until(lambda: disk.limit(path, drive, "wbps") == 2 * MIB)

    with disk.ext4(drive, "defaults") as folder:
        append_and_sync(f"{folder}/log")
        colod.run("etl", dirtier(f"{folder}/pile", 64)).wait()
        flusher = colod.run("etl", ["sync", f"{folder}/pile"])
        try:
            written = disk.rates(lambda: disk.device_stat(drive), 12)[6] * 512
            assert MIB < written < 2.3 * MIB
            # Here a commit does not wait for BE's data.
            assert max(append_and_sync(f"{folder}/log") for _ in range(10)) < 3
            assert flusher.poll() is None
        finally:
            colod.post("pause")
            flusher.wait()
    colod.post("resume")
    until(lambda: disk.limit(path, drive, "wbps") == 2 * MIB)

    # Here it does: under the limit, the fsync would take 48 s.
    with disk.ext4(drive, "nodelalloc,commit=600") as folder:
        colod.run("etl", dirtier(f"{folder}/pile", 96)).wait()
        assert append_and_sync(f"{folder}/log") < 15
        assert disk.limit(path, drive, "wbps") == math.inf
        status = colod.feature("io")
        assert status["state"] == "degraded" and "held up an ext4 journal" in status["reason"]
        assert colod.events("io.relief")
    until(lambda: disk.limit(path, drive, "wbps") == 2 * MIB)


@pytest.mark.guests(full=["v2"])
def test_a_buffered_writer_yields_to_a_reading_unit_beside_it(colod, units, guest):
    drive = guest.spare_drive
    with disk.ext4(drive, "defaults") as folder:
        disk.sh(f"dd if=/dev/zero of={folder}/data bs=1M count=16 conv=fsync")
        colod.start(TOLERANT + GROUPS.replace('"LS"\n', '"LS"\nunits = "db"\n') + 'units = "load"\n')
        try:
            with spare_drive_held(bps=10 * MIB):
                load = disk.fio(f"{folder}/pile", "--rw=write", "--bs=1M", "--size=400M")
                units.start("load.service", " ".join(load))
                until(lambda: disk.rates(lambda: disk.device_stat(drive), 1)[6] * 512 > 8 * MIB, timeout=60)
                units.start("db.service", " ".join(disk.random_reads(f"{folder}/data", 1, "--rate_iops=20")))
                until(lambda: disk.limit("/system.slice/load.service", drive, "wiops") < math.inf)

                def shared():
                    reads, _, _, milliseconds, _, _, sectors, *_ = disk.rates(
                        lambda: disk.device_stat(drive), 4
                    )
                    assert reads > 15 and milliseconds / reads < 60 and sectors * 512 > 3 * MIB
                    return True

                settles(shared, timeout=60)
        finally:
            colod.stop()
            units.close()
