"""The disk controllers, against a model of a drive with one queue."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from colod.config.io import Io, IoLimit
from colod.control.io import ceiling, plan, relief
from colod.control.io.ceiling import DiskCeiling
from colod.control.io.plan import Holder, Lane
from colod.control.io.relief import Relief
from colod.core.readings.disks import Disk, DiskSample, Queue, Rates, total
from colod.model.layout import Cgroup

TICK = 0.2
CONFIG = Io(max_delay=0.005)
SDA = Disk("sda", ("8:0",), {"8:0": ()})


def reads(count, size=0):
    return Rates(count * size, 0, count, 0)


class Drive:
    """BE keeps `depth` requests going. They queue once the drive is asked for more than it can do."""

    def __init__(self, rate, depth=64):
        self.rate, self.depth = rate, depth
        self.state, self.time, self.queued = DiskCeiling(), 0.0, 0.0

    def run(self, seconds, service, hiccup=0.0):
        """Returns BE's rate and the wait, for each tick."""
        history = []
        for _ in range(round(seconds / TICK)):
            spare = self.rate - service
            be = min(
                self.state.units or math.inf, max(spare, 0.05 * self.rate) + (self.depth - self.queued) / TICK
            )
            before, self.queued = self.queued, min(self.depth, max(0.0, self.queued + (be - spare) * TICK))
            wait = (self.queued + 1) / self.rate + hiccup
            queue = Queue(wait, None, 1.0 if self.queued else (be + service) / self.rate)
            self.time += TICK
            done = reads(service + be - (self.queued - before) / TICK)
            sample = DiskSample(
                self.time, TICK, {"/be": {"8:0": reads(be)}}, reads(service), queue, done=done
            )
            self.state = ceiling.step(self.state, CONFIG, CONFIG.max_delay, sample)
            history.append((be, wait))
        return history


def mean_rate(history):
    return sum(be for be, _ in history) / len(history)


def test_be_has_the_drive_until_a_service_comes_and_after_it_goes():
    drive = Drive(500)
    drive.run(5, 0)
    assert drive.state.units is None
    drive.run(TICK, 50)
    assert drive.state.units < 250
    drive.run(5, 50)
    assert drive.state.units == approx(0.85 * 450, rel=0.02)
    drive.run(CONFIG.idle_after - 2 * TICK, 0)
    assert drive.state.units is not None
    drive.run(3 * TICK, 0)
    assert drive.state.units is None


@pytest.mark.parametrize(("rate", "depth"), [(500, 64), (3000, 128), (20000, 1024)])
@pytest.mark.parametrize("busy", [0.1, 0.5])
@pytest.mark.parametrize("first", ["be", "both"])
def test_services_seldom_wait_and_be_gets_most_of_the_rest(rate, depth, busy, first):
    drive = Drive(rate, depth)
    drive.run(3 if first == "be" else 0, 0)
    drive.run(15, rate * busy)
    history = drive.run(300, rate * busy)
    assert mean_rate(history) > 0.75 * rate * (1 - busy)
    assert sum(wait > 0.01 for _, wait in history) < 0.02 * len(history)


def test_the_ceiling_follows_the_services_before_any_queue_forms():
    drive = Drive(500)
    drive.run(3, 0)
    drive.run(10, 50)
    drive.run(2 * TICK, 110)
    assert drive.state.units < 0.85 * 420
    assert max(wait for _, wait in drive.run(10, 110)) == 1 / 500


def test_a_drive_that_changes_its_rate_is_learnt_again():
    drive = Drive(1000)
    drive.run(3, 0)
    drive.run(10, 50)
    drive.rate = 300
    drive.run(20, 50)
    assert max(wait for _, wait in drive.run(10, 50)) < 0.01
    drive.rate = 3000
    drive.run(70, 50)
    assert mean_rate(drive.run(30, 50)) > 0.75 * 2950


def test_one_slow_tick_costs_be_a_moment_only():
    drive = Drive(500)
    drive.run(3, 0)
    drive.run(10, 50)
    before = drive.state.units
    drive.run(TICK, 50, hiccup=0.05)
    assert drive.state.units < 0.6 * before
    drive.run(3, 50)
    assert drive.state.units == approx(before, rel=0.01)


def test_services_that_fill_the_drive_leave_the_floor():
    drive = Drive(500)
    drive.run(3, 0)
    drive.run(20, 500)
    assert drive.state.units == approx(500 * CONFIG.min_percent / 100, rel=0.05)


def test_be_is_not_cut_while_it_adds_no_wait():
    slow_by_nature, behind_writes = (
        (reads(20), Queue(0.02, None, 1.0)),
        (Rates(writes=900), Queue(0.001, 0.5, 1.0)),
    )
    for be, queue in (slow_by_nature, behind_writes):
        sample = DiskSample(1.0, TICK, {"/be": {"8:0": be}}, reads(80), queue, done=total([be, reads(80)]))
        assert ceiling.step(DiskCeiling(), CONFIG, CONFIG.max_delay, sample).units is None


def test_a_burst_of_writeback_is_not_taken_for_the_drives_rate_nor_a_waiting_service_for_idle():
    state = DiskCeiling()
    for tick in range(30):
        be, others = Rates(writes=20000 if tick == 0 else 0), Rates(writes=5 if tick == 5 else 0)
        queue, done = Queue(None, 0.2 + tick * TICK, 1.0), Rates(writes=300)
        sample = DiskSample(tick * TICK, TICK, {"/be": {"8:0": be}}, others, queue, done=done)
        state = ceiling.step(state, CONFIG, CONFIG.max_delay, sample)
        assert (state.units is None) == (tick < 5)
    assert state.peak == approx(300, rel=0.02)


AMOUNTS = st.just(0.0) | st.floats(0.01, 1e9)
WAITS = st.none() | st.floats(0, 60)


@given(st.lists(st.tuples(AMOUNTS, AMOUNTS, WAITS, st.floats(0, 1), st.floats(0.01, 100)), max_size=40))
def test_any_history_gives_a_ceiling_that_is_finite_and_above_the_floor(ticks):
    state, now = DiskCeiling(), 0.0
    for be, others, wait, busy, interval in ticks:
        now += interval
        sent, queue = {"/be": {"8:0": reads(be)}}, Queue(wait, None, busy)
        sample = DiskSample(now, interval, sent, reads(others), queue, done=reads(be + others * busy))
        state = ceiling.step(state, CONFIG, CONFIG.max_delay, sample)
        assert state.units is None or 0 < ceiling.floor(state, CONFIG) <= state.units < math.inf


def holder(path, rank=2, occupied=True):
    return Holder(Cgroup(path), path, rank, occupied)


def test_one_ceiling_is_shared_by_priority_and_by_request_size():
    holders = [
        holder("/a"),
        holder("/b"),
        holder("/free", rank=3),
        holder("/resting"),
        holder("/no", 2, False),
    ]
    use = {("/a", "8:0"): reads(900), ("/b", "8:0"): reads(300, 2**17), ("/free", "8:0"): reads(900)}
    limits = plan.under_ceiling(SDA, holders, use, 600, 30)
    by_path = {lane.path: value for lane, value in limits.items() if lane.field == 2}
    assert by_path == approx({"/a": 297, "/b": 99, "/free": 6, "/resting": 30 / 4})


def test_a_drive_leaves_room_for_the_volume_on_it():
    disk = Disk("sda", ("8:0",), {"8:0": ("253:0",), "253:0": ()})
    direct = disk.direct({"8:0": reads(1000), "253:0": reads(500)})
    limits = plan.under_ceiling(disk, [holder("/a")], {("/a", key): r for key, r in direct.items()}, 400, 20)
    assert (limits[Lane("/a", "253:0", 2)], limits[Lane("/a", "8:0", 2)]) == (200, 400)


def test_a_fixed_limit_is_one_for_the_whole_group():
    limit, use = IoLimit("8:0", read_iops=100), {(path, "8:0"): reads(100) for path in ("/a", "/b")}
    (limits,) = plan.fixed(limit, SDA, ["8:0"], [holder("/a"), holder("/b")], use)
    assert list(limits.values()) == [50, 50]


@pytest.mark.parametrize("rates", [(20, 10), (30, 10), (20, 20), (10, 10), (22, 10)])
def test_a_small_shared_limit_is_reached_though_the_kernel_rounds_each_share_down(rates):
    use = {(path, "8:0"): reads(rate) for path, rate in zip(("/a", "/b"), rates, strict=True)}
    (limits,) = plan.fixed(IoLimit("8:0", read_iops=40), SDA, ["8:0"], [holder("/a"), holder("/b")], use)
    assert sum(limit // 10 * 10 for limit in limits.values()) == 40
    assert sum(limits.values()) <= 42


def test_a_limit_that_wobbles_is_not_written_again():
    lane = Lane("/a", "8:0", 2)
    assert [plan.steadied({lane: new}, {lane: 400})[lane] for new in (395, 412, 380, 430)] == [
        400,
        400,
        380,
        430,
    ]


def commit_waits(state, start, ticks, wait=0.001, writes=10):
    state = relief.step(state, DiskSample(start, TICK, others=Rates(writes=writes)))
    for tick in range(1, ticks + 1):
        state = relief.step(
            state, DiskSample(start + tick * TICK, TICK, queue=Queue(None, wait, 1.0), stuck=True)
        )
    return state


def test_limits_go_when_a_commit_waits_for_them_and_for_longer_if_that_recurs():
    first = commit_waits(Relief(), 0, 5)
    assert first.until == approx(TICK + 10)
    assert commit_waits(first, 12, 1).seconds == 20
    assert commit_waits(first, 500, 1).seconds == 10


def test_limits_stay_if_the_drive_itself_is_slow_or_nobody_else_writes():
    assert commit_waits(Relief(), 0, 5, wait=0.3).until < 0
    assert commit_waits(Relief(), 0, 50, writes=0).until < 0


def test_limits_are_left_alone_until_an_overrun_is_made_up_for():
    read, write = Lane("/a", "8:0", 2), Lane("/a", "8:0", 3)
    before, wanted, owed, held = {read: 100, write: 10}, {read: 50, write: 5}, {}, []
    for rate in (150, 50, 500, 0, 0, 0):
        owed = plan.debts(owed, before, DiskSample(0, TICK, {"/a": {"8:0": reads(rate)}}))
        held.append(plan.held_in_debt(wanted, before, owed) == before)
    assert held == [False, False, True, True, True, False]
