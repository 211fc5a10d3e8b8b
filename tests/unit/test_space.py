"""Which job is held for disk space, when it goes on, and when it is evicted."""

import pytest
from msgspec.structs import replace

from colod.control.evict.actions import End
from colod.control.space.actions import FolderQuota, SpaceHold
from colod.control.space.controller import SpaceController
from colod.core.engine import Engine
from colod.core.readings.jobs import Holding
from colod.core.readings.space import Filling, Space, Supply
from colod.core.snapshot import Snapshot, Source
from colod.errors import ConfigError
from colod.host.kernel import mounts
from colod.host.space import filesystems
from tests.support.made_up import GIB, host_of, job

MIB = 2**20
GROUPS = '[groups.web]\nqos = "LS"\n[groups.etl]\nqos = "BE"\n'
A, B = job("etl", "a"), job("etl", "b")


class Disk:
    """Of 1,000 GiB, so its reserve is 4. A job that is held writes nothing, unless it cannot be frozen."""

    def __init__(self, config, free):
        self.host, self.free, self.now = host_of(config, "ab"), free * GIB, 0.0
        self.engine, self.held, self.ended, self.notes = Engine([SpaceController()]), set(), [], []
        self.loose, self.writer = frozenset(), "service web"

    def run(self, seconds, others=0, claimed=(), **rates):
        """In MiB a second. What is `claimed` is written without taking room."""
        for _ in range(seconds * 5):
            running = {A: rates.get("a", 0), B: rates.get("b", 0)}
            added = {j: int(r * MIB / 5) for j, r in running.items() if r and j not in self.held - self.loose}
            fall = sum(size for j, size in added.items() if j not in claimed) + int(others * MIB / 5)
            self.free, self.now = self.free - fall, self.now + 0.2
            filling = Filling(1000 * GIB, max(0, self.free), fall, added, self.writer)
            space = Space(self.now, {Supply("/data", "bytes"): filling})
            snapshot = Snapshot(self.now, frozenset({Source.SPACE}), space=space)
            self.view = self.engine.step(
                self.host, replace(snapshot, space_holding=Holding(loose=self.loose))
            )
            self.held = {
                each.job for each in self.view.outcomes["space"].desired if isinstance(each, SpaceHold)
            }
            self.ended += [each.what.victim.job for each in self.view.actions if isinstance(each.what, End)]
            self.notes += [note.message for note in self.view.notes]
        return self


@pytest.mark.parametrize("rate", [5, 200, 1000])
def test_the_job_that_fills_it_stops_at_the_reserve_and_its_neighbour_goes_on(read_config, rate):
    disk = Disk(read_config(GROUPS), free=8).run(4096 // rate + 30, a=rate, b=0.01)
    assert disk.held == {A} and 3.9 * GIB < disk.free < 4.6 * GIB and not disk.ended
    assert disk.run(310, a=rate, b=0.01).held == {A} and set(disk.ended) == {A}


def test_on_a_disk_that_is_always_nearly_full_a_small_job_may_still_write(read_config):
    disk = Disk(read_config(GROUPS), free=2).run(3, a=100).run(600, a=0.01)
    assert disk.notes == [] and disk.run(30, a=100).held == {A} and disk.free > 1.5 * GIB


def test_it_goes_on_when_room_is_made(read_config):
    disk = Disk(read_config(GROUPS), free=8).run(60, a=100).run(1, others=-1024, a=100)
    assert disk.held == {A} and disk.run(1, others=-20480, a=100).held == set()
    assert disk.notes[-1] == "released a of group etl: no service is short of room now"


def test_a_job_that_only_seemed_to_fill_it_is_let_go_within_seconds(read_config):
    disk = Disk(read_config(GROUPS), free=6).run(27, others=100, a=100, claimed=[A])
    assert disk.held == set() and [note.rpartition(": ")[2][:7] for note in disk.notes] == [
        "it is u",
        "holding",
    ]


def test_one_write_by_another_does_not_set_a_filler_free_for_good(read_config):
    disk = Disk(read_config(GROUPS), free=8)
    while not disk.held:
        disk.run(1, a=80)
    assert disk.run(1, others=400, a=80).run(120, a=80).held == {A} and disk.free > 1.5 * GIB


def test_a_job_is_not_evicted_for_a_service_that_writes_in_bursts(read_config):
    disk = Disk(read_config(GROUPS), free=5)
    for _ in range(100):
        disk.run(1, others=40, a=100, claimed=[A]).run(4, a=100, claimed=[A])
    assert disk.notes and not disk.ended


def test_on_a_full_disk_root_may_still_write_its_log(read_config):
    disk = Disk(read_config(GROUPS), free=0)
    assert disk.run(60, a=0.1).notes == [] and disk.run(5, a=100).held == {A}


def test_a_hold_outlasts_a_restart_of_the_service(read_config):
    disk = Disk(read_config(GROUPS), free=8).run(60, a=100)
    groups = disk.host.layout.groups
    disk.host = replace(
        disk.host, layout=replace(disk.host.layout, groups=groups | {"web": replace(groups["web"], jobs=())})
    )
    assert disk.run(50, a=100).held == {A} and disk.run(20, a=100).held == set()


def test_nothing_is_held_for_a_services_own_writes_or_where_none_writes(read_config):
    assert Disk(read_config(GROUPS), free=8).run(70, others=100, a=10).notes == []
    disk = Disk(read_config(GROUPS), free=8)
    disk.writer = None
    assert disk.run(70, a=100).notes == []


def test_a_job_that_cannot_be_frozen_is_evicted_before_the_room_is_gone(read_config):
    disk = Disk(read_config(GROUPS), free=8)
    disk.loose = frozenset({A})
    assert disk.run(55, a=100).ended == [] and disk.run(10, a=100).ended == [A] and disk.free > GIB


def test_an_exempt_job_stays_held_and_status_asks_for_help(read_config):
    disk = Disk(read_config(GROUPS + "evict_exempt = true"), free=8).run(400, a=100)
    assert (disk.held, disk.ended, disk.view.status("space").state) == ({A}, [], "degraded")


@pytest.mark.parametrize("tables", [["space"], ["io"], ["cpu", "memory", "evict", "net"]])
def test_an_upgrade_does_not_arm_a_host_that_observes(read_config, tables):
    text = "".join(f"[{table}]\nobserve = true\n" for table in tables) + "[io]\nenabled = false\n" * (
        len(tables) > 1
    )
    disk = Disk(read_config(text + GROUPS + 'disk_quotas = [{ folder = "/a", size = "1G" }]'), free=8).run(
        60, a=100
    )
    assert disk.view.outcomes["space"].desired == [] and disk.notes[0].startswith("would hold a of group etl")


def test_a_quota_stays_through_a_pause(read_config):
    host = host_of(read_config(GROUPS + 'disk_quotas = [{ folder = "/a/", size = "1GiB" }]'))
    view = Engine([SpaceController()]).step(host, Snapshot(), paused=True)
    assert view.outcomes["space"].desired == [FolderQuota("/a", GIB)]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[space]\nreserve = "10KiB"', "too small"),
        (
            GROUPS + 'disk_quotas = [{ folder = "/a", size = "1G" }, { folder = "/a/b", size = "1G" }]',
            "overlap",
        ),
        (GROUPS + 'disk_quotas = [{ folder = "/a" }]', "size: this key is required"),
        ('[groups.web]\nqos = "LS"\ndisk_quotas = [{ folder = "/a", size = "1G" }]', "only BE"),
    ],
)
def test_mistakes(read_config, text, cause):
    with pytest.raises(ConfigError, match=cause):
        read_config(text)


def test_mounts_that_share_their_room_are_one_filesystem():
    rows = [
        ("8:1", "/", "ext4 /dev/sda1 rw"),
        ("8:1", "/srv/bound", "ext4 /dev/sda1 rw"),
        ("8:2", "/var/lib/docker", "xfs /dev/sda2 rw"),
        ("0:9", "/var/lib/docker/o/merged", "overlay overlay rw,upperdir=/var/lib/docker/o/diff"),
        ("0:10", "/tank/a\\040b", "zfs tank/a rw"),
        ("0:11", "/tank", "zfs tank rw"),
        ("0:12", "/home", "nfs4 server:/home rw"),
        ("8:3", "/media", "ext4 /dev/sda3 ro"),
    ]
    table = mounts.parse("".join(f"1 0 {key} / {point} rw - {rest}\n" for key, point, rest in rows))
    assert filesystems.points(table) == {"8:1": "/", "8:2": "/var/lib/docker", "tank": "/tank"}
    assert [filesystems.name_of(each, table) for each in table[3:]] == ["8:2", "tank", "tank", None, None]
