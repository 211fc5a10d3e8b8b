"""Stacks of devices in a fake sysfs, the kernel's counters, and the disk keys of the config."""

import os

import pytest

from colod.apply.journal import Journal
from colod.apply.settings.values import Values
from colod.config import Config
from colod.config.io import IoLimit
from colod.control.io import standing
from colod.control.io.status import status
from colod.core.readings.disks import Disk, DiskSurvey, Queue, Rates, Target
from colod.errors import ColodError, ConfigError
from colod.host.cgroups.tree import Tree
from colod.host.disks.counters import parse_diskstats, parse_io_stat, parse_throttle_stats
from colod.host.disks.devices import Devices
from colod.host.disks.meters import Meters
from colod.model.layout import HostState
from colod.model.settings import IO_MAX, SETTINGS, named
from tests.support.made_up import host_of

# Each device's folder under /sys/block, its numbers, and its holders.
BLOCKS = {
    "sda": "8:0",
    "sda/sda1": "8:1",
    "sda/sda2": "8:2 dm-0",
    "dm-0": "253:0 dm-1 dm-2",
    "dm-1": "253:1",
    "dm-2": "253:2",
    "sdb": "8:16 md0",
    "sdc": "8:32 md0",
    "md0": "9:0",
    "nvme0n1": "259:0",
    "zram0": "252:0",
}


@pytest.fixture
def devices(tmp_path):
    def put(path, text=""):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text(text)

    def build(*mounts):
        for name, line in BLOCKS.items():
            key, *holders = line.split()
            put(f"block/{name}/dev", f"{key}\n")
            put(f"block/{name}/{'start' if '/' in name else 'size'}", "2048\n")
            for holder in holders:
                put(f"block/{name}/holders/{holder}")
        put("block/nvme0n1/queue/iostats", "0\n")
        put("block/sdc/queue/rotational", "1\n")
        put("fs/ext4/dm-1/journal_task", "321\n")
        put("fs/jbd2/dm-1-8/info")
        put("fs/btrfs/1234/devices/dm-1")
        put("fs/btrfs/1234/devices/dm-2")
        put("self/mountinfo", "".join(f"1 1 {mount}\n" for mount in mounts))
        return Devices(tmp_path, tmp_path)

    return build


def test_drives_under_one_stack_are_one_disk(devices):
    mounts = ("8:1 / /boot\\040efi rw - vfat /dev/sda1 rw", "253:1 / /srv rw shared:1 - ext4 /dev/dm-1 rw")
    volumes = {"253:1": (), "253:2": (), "8:0": ("253:1", "253:2")}
    assert devices(*mounts).disks == {
        "sda": Disk("sda", ("8:0",), volumes, (("dm-1-8", 321),), ("/boot efi",)),
        "sdb+sdc": Disk("sdb+sdc", ("8:16", "8:32"), {"9:0": ()}, rotational=True),
        "nvme0n1": Disk("nvme0n1", ("259:0",), {"259:0": ()}, timed=False),
    }


def test_an_nvme_drive_with_hidden_paths_is_measured_by_them(devices, tmp_path):
    for name in ("nvme0c0n1", "nvme0c1n1", "nvme0c0n11"):
        (tmp_path / "block" / name).mkdir(parents=True)
    disk = devices().disks["nvme0n1"]
    assert disk.timed and disk.paths == {"nvme0c0n1": "259:0", "nvme0c1n1": "259:0"}
    lines = [f"0 0 {name} 3 0 8 5 0 0 0 0 1 4 9" for name in (*disk.paths, "nvme0c0n11")]
    for own, expected in (("0 0 0 0 0 0 0 0 0 0 0", (6, 10, 4)), ("7 0 16 11 0 0 0 0 2 5 18", (7, 11, 5))):
        found = parse_diskstats("\n".join([*lines, f"259 0 nvme0n1 {own}"]), ["259:0"], disk.paths)["259:0"]
        assert (found.requests[0], found.milliseconds[0], found.busy_milliseconds) == expected


def test_zfs_is_reported_as_out_of_reach(devices):
    found = devices("0:51 / /tank rw shared:9 - zfs tank rw,xattr", "0:52 / /snap ro - zfs tank@1 ro")
    shown = status(host_of(Config()), DiskSurvey(found.disks, on_zfs=found.on_zfs), {})
    assert found.on_zfs == ("/tank",) and shown.state == "degraded" and "/tank" in shown.reason


@pytest.mark.parametrize(
    ("device", "volumes"),
    [("8:1", "8:0"), ("8:2", "253:1 253:2"), ("253:2", "253:2"), ("8:0", "253:1 253:2 8:0"), ("8:32", "9:0")],
)
def test_a_device_stands_for_the_volumes_that_work_is_sent_to(devices, device, volumes):
    assert devices().resolve(device).volumes == tuple(volumes.split())


def test_a_filesystem_without_a_device_number_is_followed_or_refused(devices):
    assert os.major(os.stat("/proc").st_dev) == os.major(os.stat("/sys").st_dev) == 0
    btrfs = "0:40 / /sys rw - btrfs /dev/dm-2 rw"
    overlay = "0:41 / /proc rw - overlay overlay rw,lowerdir=/a,upperdir=/sys/fs,workdir=/b"
    assert devices(btrfs, overlay).resolve("/proc/self") == Target("sda", ("253:1", "253:2"))
    for device, reason in (
        ("/proc", "/proc is on nfs4"),
        ("252:0", "lies in memory"),
        ("/no/such", "cannot find"),
    ):
        with pytest.raises(ColodError, match=reason):
            devices("0:9 / /proc rw - nfs4 host:/ rw").resolve(device)


def test_counters():
    stat = "8:16 7:0 rbytes=1 wbytes=2 rios=3 wios=4 dbytes=0 dios=0 cost.usage=9\n8:0  cost.usage=0\n9:0 \n"
    assert parse_io_stat(stat) == {"7:0": Rates(1, 2, 3, 4)}
    sizes, counts = "8:0 Read 512\n8:0 Write 0\n8:0 Sync 512\n9:0 Read 0\nTotal 512", "8:0 Read 1\nTotal 1"
    assert parse_throttle_stats(sizes, counts) == {"8:0": Rates(512, 0, 1, 0)}
    lines = (f" 8 0 sda 10 0 80 {2**32 - 10} 0 0 0 0 2 0 0", " 8 0 sda 20 5 200 40 0 0 0 0 2 100 0 0 0")
    before, after = (parse_diskstats(f"{line}\n 8 1 sda1 x\n", {"8:0"})["8:0"] for line in lines)
    assert after.queue_since(before, 0.2) == Queue(0.005, None, 0.5)
    assert after.queue_since(after, 0.2) == Queue(0.2, 0.2, 1.0)
    assert after.done == Rates(102400, 0, 25, 0)


def test_resting_cgroups_are_read_in_turns_and_a_busy_one_at_every_tick(tmp_path):
    def count(name, reads):
        (tmp_path / name).mkdir(exist_ok=True)
        (tmp_path / name / "io.stat").write_text(f"8:0 rbytes=0 wbytes=0 rios={reads} wios=0")

    meters, tree, found = Meters(resting_reads=2), Tree(str(tmp_path), "", frozenset()), []
    for name in "abcdef":
        count(name, 0)
    meters.follow(f"/{name}" for name in "abcdef")
    for second in range(9):
        count("f", 10 * second)
        meters.read_some(tree, second)
        found.append(meters.rates == {"/f": {"8:0": Rates(reads=10)}})
    assert found == [False] * 2 + [True] * 7


def test_every_setting_is_found_by_its_name_in_the_journal():
    for setting in (*SETTINGS, *(row.at("8:0") for row in IO_MAX)):
        assert named(repr(setting)) is setting
    assert named("io.future 8:0") is None


def test_io_latency_is_written_for_the_drive_and_undone(tmp_path, read_config):
    """In a fake tree: no guest's kernel has the file."""

    class Cgroups:
        primary = Tree(str(tmp_path), "", frozenset({"io"}))

        def tree(self, controller):
            return self.primary

    file = tmp_path / "system.slice" / "io.latency"
    file.parent.mkdir()
    file.touch()
    host = HostState(read_config('[[io.disks]]\ndevice = "/srv"\nlatency_target = "8ms"\n'))
    disks = {"sda": Disk("sda", ("8:0",), {"253:1": ()})}
    survey = DiskSurvey(disks, {"/srv": Target("sda", ("253:1",))}, tops=("/system.slice",))
    values = Values(Cgroups(), Journal(tmp_path / "journal"))
    values.want("io", standing.host_wide(host, survey))
    values.flush(5)
    assert file.read_text() == "8:0 target=8000"

    after_a_crash = Values(Cgroups(), Journal(tmp_path / "journal"))
    after_a_crash.verify_all()
    after_a_crash.flush(5)
    assert file.read_text().startswith("8:0 target=max")


def limited(text, qos="BE"):
    return f'[groups.etl]\nqos = "{qos}"\nio_limits = [{{ {text} }}]\n'


def test_limits_as_people_write_them(read_config):
    config = read_config(
        limited('device = "sda", read_bps = "50 MB/s", write_bps = "1MiBps", read_iops = "2k"')
    )
    assert config.groups["etl"].io_limits == (IoLimit("/dev/sda", 50_000_000, 2**20, 2000),)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (limited('device = "8:0"'), "it limits nothing"),
        (limited("read_iops = 5"), "device: this key is required"),
        (limited('device = "data/x", read_iops = 5'), "not an absolute path"),
        (limited('device = "8:0", read_iops = 0'), "out of range"),
        (limited('device = "8:0", read_bps = 50'), "less than one block"),
        (limited('device = "8:0", read_bps = "100Mbit"'), "that is bits"),
        (limited('device = "8:0", read_iops = 5', qos="LS"), "only BE is ever limited"),
        ("[io]\nmin_percent = 90\n", "is above target_percent"),
    ],
)
def test_bad_keys_are_refused_with_the_cause(read_config, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read_config(text)
