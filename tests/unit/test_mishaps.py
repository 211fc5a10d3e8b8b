"""Damaged files, full disks and wrong dates, where no kernel is needed."""

import itertools
import random
import resource
import time
from unittest.mock import Mock

import pytest

from colod.apply.journal import Journal, TopRecord
from colod.config.history import History
from colod.daemon import pause as pause_module
from colod.daemon.pause import Pause
from colod.events import Events
from colod.model.layout import Cgroup
from colod.record.history import store
from tests.support.crash import plans

DAY = 86400


@pytest.fixture
def clocks(monkeypatch):
    """The date and the time since boot, which stand still until the test moves them."""

    class Clocks:
        date, uptime = time.time(), 1000.0

        def wait(self, seconds):
            self.date, self.uptime = self.date + seconds, self.uptime + seconds

    made = Clocks()
    monkeypatch.setattr(time, "time", lambda: made.date)
    for module in (pause_module, store):
        monkeypatch.setattr(module, "uptime", lambda: made.uptime)
    return made


def test_a_record_that_is_cut_or_garbled_anywhere_costs_only_itself(tmp_path):
    whole, torn = TopRecord(Cgroup("/a"), "systemd"), TopRecord(Cgroup("/b"), "systemd")
    Journal(tmp_path).put(torn)
    (file,) = tmp_path.iterdir()
    Journal(tmp_path).put(whole)
    data = file.read_bytes().rstrip()
    for at in range(len(data)):
        file.write_bytes(data[:at])
        journal = Journal(tmp_path)
        assert journal.all(TopRecord) == [whole] and journal.lost(torn) and not journal.lost(whole)
        file.write_bytes(data[:at] + b"\xff" + data[at + 1 :])
        assert whole in Journal(tmp_path).all(TopRecord)


def test_a_record_that_cannot_be_read_now_is_kept(tmp_path):
    (file := tmp_path / "top-0.json").symlink_to(file)
    assert Journal(tmp_path).all(TopRecord) == [] and file.is_symlink()


def test_events_that_half_fitted_on_the_disk_are_stored_once(tmp_path, monkeypatch):
    monkeypatch.setattr("colod.events.log", Mock())  # the size limit holds for every file of this process
    events, limits = Events(tmp_path), resource.getrlimit(resource.RLIMIT_FSIZE)
    (tmp_path / "events.jsonl").mkdir()  # so that several wait
    for _ in range(9):
        events.record("a", "", level="debug", text="x" * 2**17)
    events.flush(5)
    (tmp_path / "events.jsonl").rmdir()
    resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, limits[1]))
    try:
        events.record("a", "", level="debug")
        events.flush(5)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert "too large" in events.problem
    events.record("a", "", level="debug")
    events.flush(5)
    assert [event.id for event in Events(tmp_path).since()] == list(range(1, 12))


@pytest.mark.parametrize(("date", "left"), [(100, 500), (-30 * DAY, 600)])
def test_after_a_reboot_a_pause_goes_by_the_date_but_never_grows(tmp_path, monkeypatch, clocks, date, left):
    Pause(tmp_path, Events(None)).begin(600)
    monkeypatch.setattr(pause_module, "boot_id", lambda: "the next")
    clocks.date, clocks.uptime = clocks.date + date, 20.0
    pause = Pause(tmp_path, Events(None))
    clocks.wait(left - 1)
    assert pause.active
    clocks.wait(2)
    assert not pause.active


def add(kept, config, data=b"\n"):
    kept.add("events", data, time.time())
    kept.save(config)
    assert kept.wait(60)


def test_history_from_before_a_jump_forward_expires_at_its_real_age(tmp_path, clocks):
    add(kept := store.Store(tmp_path), History())
    (old,) = store.list_files(tmp_path / "events")
    clocks.date += 365 * DAY
    for days, there in ((0, True), (6, True), (2, False)):
        clocks.wait(days * DAY)
        add(kept, History())
        assert (old in store.list_files(tmp_path / "events")) == there


def test_history_from_before_a_jump_back_makes_room_for_the_new(tmp_path, clocks):
    kept, config, noise = store.Store(tmp_path), History(max_size=4 << 20), random.Random(1)
    for jump in (0, -30 * DAY):
        clocks.date += jump
        for _ in range(20):
            clocks.wait(60)
            add(kept, config, noise.randbytes(30_000))
    starts = [file.start for file in store.list_files(tmp_path / "events")]
    assert len(starts) > 5 and max(starts) <= clocks.date


def test_the_campaign_has_each_kind_of_each_phase_with_both_recoveries_on_both_guests():
    planned = {(plans.guest_of(seed), *plans.plan(seed)[:3:2]) for seed in plans.SEEDS}
    kinds = [kind for phase in plans.PHASES.values() for kind in phase]
    assert planned == set(itertools.product(("v2", "v1"), kinds, ("restore", "start")))
    wide = {(plans.guest_of(seed), plans.plan(seed).kind) for seed in plans.WIDE}
    assert wide == set(itertools.product(("v2", "v1"), kinds))
    assert [plans.plan(seed).trap.phase for seed in sorted(plans.SAMPLE, key=lambda seed: seed % 6)] == [
        *plans.PHASES
    ]
