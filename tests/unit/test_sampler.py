"""When the sampler reads what, on a clock that the test sets."""

import errno
import os
import threading

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from colod.config import Config
from colod.control.cores.controller import CoresController
from colod.control.cpu.controller import CpuController
from colod.core.engine import Engine
from colod.core.readings.cpu import CpuUse
from colod.core.snapshot import AT_REST, EACH_TICK, Source
from colod.host.reader import AlarmFile, Reader
from colod.host.sampler import HUNG_SECONDS, Sampler
from colod.host.turns import Turns
from colod.model.layout import HostState
from tests.support.made_up import host_of
from tests.support.waiting import until

HOST = HostState(Config())


class Noting(Reader):
    def __init__(self):
        self.times, self.error, self.closed = [], None, 0

    def read(self, request):
        self.times.append(round(request.now, 2))
        if self.error:
            raise self.error
        return CpuUse(request.now, 0.2, 1.0)

    def close(self):
        self.closed += 1


class Rig:
    def __init__(self, **readers):
        self.now = 100.03
        self.sampler = Sampler({Source(name): reader for name, reader in readers.items()}, lambda: self.now)

    def run(self, seconds, needs, host=HOST):
        for _ in range(round(seconds * 100)):
            self.sampler.ask_for(host, needs)
            self.sampler.wait(self.now)
            snapshot, self.now = self.sampler.sample(), round(self.now + 0.01, 2) + 1e-6
        return snapshot


def test_readings_of_any_pace_fall_due_together_and_only_while_they_are_needed():
    rig = Rig(cpu=(fast := Noting()), memory=(slow := Noting()), disks=(unused := Noting()))
    rig.run(2.1, {Source.CPU: EACH_TICK, Source.MEMORY: AT_REST})
    assert slow.times == [100.03, 101, 102] and len(fast.times) == 11 and set(slow.times) < set(fast.times)
    snapshot = rig.run(2, {Source.CPU: AT_REST})
    assert (fast.times[11:], slow.times[3:], unused.times) == ([103, 104], [], [])
    assert (snapshot.memory, slow.closed) == (None, 1)


def test_a_new_state_of_the_host_is_read_within_a_tick():
    rig, needs = Rig(cpu=(reader := Noting())), {Source.CPU: 10.0}
    rig.run(0.05, needs)
    rig.run(2, needs, replace(HOST))
    assert reader.times == [100.03, 100.2]


def test_ceilings_are_lifted_while_the_host_cannot_be_measured(read_config):
    host = host_of(read_config('[cpu]\nmode = "threshold"\n[groups.etl]\nqos = "BE"\n'))
    rig, engine = Rig(cpu=(reader := Noting())), Engine([CoresController(), CpuController()])

    def after(seconds):
        view = engine.step(replace(host), rig.run(seconds, {Source.CPU: EACH_TICK}))
        return bool(view.outcomes["cpu"].desired), "Too many open files" in view.status("cpu").reason

    with capture_logs() as logs:
        assert after(0.5) == (True, False)
        reader.error = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        assert [after(0.5), after(1)] == [(True, True), (False, True)] and len(logs) == 1
        reader.error = None
        assert after(0.5) == (True, False)


def test_an_alarm_is_answered_at_once_and_one_whose_reader_fails_does_not_spin():
    (reading, writing), reader = os.pipe(), Noting()
    reader.alarm = AlarmFile(reading)
    rig, needs = Rig(probes=reader), {Source.PROBES: AT_REST}
    rig.run(0.1, needs)
    os.write(writing, b"!")
    reader.error = KeyError()
    with capture_logs():
        snapshot = rig.run(0.5, needs)
    assert reader.times[1] == 100.13 and len(reader.times) == 4
    assert "KeyError" in snapshot.failed[Source.PROBES].cause
    os.close(reading), os.close(writing)


def test_a_reader_that_hangs_holds_up_no_other_and_is_named():
    class Hanging(Reader):
        blocks = True

        def read(self, request):
            return release.wait(60)

    release, needs = threading.Event(), {Source.CPU: AT_REST, Source.DISK_SURVEY: AT_REST}
    rig = Rig(disk_survey=Hanging(), cpu=(cpu := Noting()))
    assert "hangs" in rig.run(HUNG_SECONDS + 1, needs).failed[Source.DISK_SURVEY].cause
    assert len(cpu.times) > HUNG_SECONDS
    release.set()
    until(lambda: (snapshot := rig.run(0.01, needs)).disk_survey and not snapshot.failed)


@pytest.mark.parametrize("step", [0.2, 1.0])
def test_turns_reach_every_item_at_the_same_rate_however_often_they_are_taken(step):
    turns, taken = Turns(per_second=3), []
    for number in range(round(10 / step)):
        turns.follow([*range(20), f"new {number}"])
        taken += turns.take(number * step)
    assert set(range(20)) <= set(taken) and len(taken) == pytest.approx(31, abs=1.5)
