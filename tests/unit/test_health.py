"""When a health figure is unusual, and the parsers for what no guest can be made to show."""

import os

import pytest

from colod.config import Config
from colod.control.health.controller import HealthController
from colod.core.engine import Engine
from colod.core.readings.health import Health, Series
from colod.core.snapshot import Snapshot, Source
from colod.ctl.doctor.filesystems import mount_options
from colod.ctl.doctor.host import Host
from colod.host.health import parsers
from tests.support.made_up import host_of


def unusual_after(figure, *amounts):
    """Each amount is one reading, 4 s after the last."""
    engine, host = Engine([HealthController()]), host_of(Config())
    for number, amount in enumerate(amounts):
        health = Health(number * 4.0, {Series(figure): amount})
        view = engine.step(host, Snapshot(health.time, frozenset({Source.HEALTH}), health=health))
    return view.status("health").figures["unusual"]


def test_a_figure_is_unusual_far_above_what_this_host_usually_has():
    assert unusual_after("steal", *[0.04] * 50, 2) == ["CPU time stolen by the hypervisor: 0.5 cores"]
    assert unusual_after("steal", *[0.0] * 50, 0.2) == []  # too little to matter
    assert unusual_after("steal", *[1.5] * 50, 2) == []
    assert unusual_after("steal", 2) == []  # nothing is known to be usual yet
    assert unusual_after("steal", *[0.04] * 50, *[2] * 5)
    assert unusual_after("steal", *[0.04] * 500, *[2] * 200) == []
    assert unusual_after("soft_lockups", *[1] * 50) == ["soft lockups: 0.25 a second"]


def test_steal_and_system_time_are_found_in_their_columns():
    ticks = os.sysconf("SC_CLK_TCK")
    found = parsers.cpu("cpu  1 2 4 8 16 32 64 128 256 512\ncpu0 0 0 0 0 0 0 0 0 0 0\n")
    assert found == pytest.approx({"system": 100 / ticks, "steal": 128 / ticks})


def test_doctor_names_the_mount_options_that_hurt(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/mountinfo").write_text(
        "1 0 8:1 / / rw,relatime - ext4 /dev/sda1 rw,errors=remount-ro\n"
        "2 1 8:2 / /data rw - ext4 /dev/sda2 rw,discard,data=journal\n"
        "3 1 0:9 / /pool rw,noatime - btrfs /dev/sda3 rw,discard=async\n"
    )
    found = [each.text.partition(":")[0] for each in mount_options(Host(tmp_path), Config())]
    assert found == [
        f"/data is mounted with {option}" for option in ("data=journal", "discard", "strictatime")
    ]
