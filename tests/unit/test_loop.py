"""Failures inside the control loop, which nothing outside the daemon can provoke."""

import errno
import os
import threading
import time
from contextlib import contextmanager
from types import SimpleNamespace

from structlog.testing import capture_logs

from colod.apply.journal import Journal
from colod.apply.settings.values import Values
from colod.config import Config
from colod.daemon import loop as loop_module
from colod.daemon.loop import Loop
from colod.model.layout import Cgroup
from colod.model.layout import HostState
from colod.model.settings import IO_MAX, Want
from colod.core.readings.cpu import CpuUse
from colod.worker import Worker
from tests.support.waiting import holds, until


class Rig:
    """A loop with one feature, which always wants a ceiling."""

    def __init__(self):
        self.error, self.wanted = None, None
        values = SimpleNamespace(want=self._want, verify_some=lambda: None)
        self.loop = Loop(SimpleNamespace(sample=self._sample), values, lambda: False)
        self.feature = SimpleNamespace(name="cpu", tick=lambda *_: ["a ceiling"], acts=lambda _: True)

    def _want(self, name, wants):
        self.wanted = list(wants)

    def _sample(self, host, now):
        if self.error:
            raise self.error
        return CpuUse(now, 0.2, 0.0)

    @contextmanager
    def running(self):
        host = HostState(Config())
        thread = threading.Thread(target=self.loop.run, args=([self.feature], lambda: host, lambda _: None))
        thread.start()
        try:
            until(lambda: self.wanted)
            yield
        finally:
            self.loop.stop()
            thread.join()


def test_an_alarm_whose_handler_fails_is_watched_again_and_shows_until_then(monkeypatch):
    monkeypatch.setattr(loop_module, "_ALARM_FAILURE_SECONDS", 1.0)
    rig, (reading, writing), calls, broken = Rig(), os.pipe(), [], True

    def react():
        calls.append(None if broken else os.read(reading, 1))
        assert not broken

    rig.loop.watch(rig.feature, reading, react)
    with capture_logs() as logs, rig.running():
        os.write(writing, b"!")
        until(lambda: rig.loop.failures)
        holds(lambda: rig.loop.failures, seconds=1, every=0.01)
        assert 1 < len(calls) <= rig.loop.ticks + 1 and len(logs) == 1
        broken = False
        until(lambda: calls[-1] == b"!" and not rig.loop.failures)


def test_ceilings_are_lifted_while_the_host_cannot_be_measured():
    rig = Rig()
    with capture_logs() as logs, rig.running():
        rig.error = OSError(errno.EMFILE, os.strerror(errno.EMFILE))
        until(lambda: rig.wanted == [])
        assert "Too many open files" in rig.loop.blind and len(logs) == 1
        rig.error = None
        until(lambda: rig.wanted and not rig.loop.blind)


def test_failed_work_shows_until_the_same_work_succeeds():
    worker = Worker("disks")
    with capture_logs() as logs:
        for work, key in ((lambda: 1 / 0, "look"), (lambda: 1 / 0, "look"), (lambda: None, "other")):
            worker.submit(work, key)
            assert worker.wait(30) and "ZeroDivisionError" in worker.failure
    worker.submit(lambda: None, "look")
    assert worker.wait(30) and worker.failure is None and len(logs) == 1


def test_cuts_of_many_disk_limits_wait_for_their_slices_together(tmp_path):
    written = {}
    tree = SimpleNamespace(
        v1=False,
        inode=lambda path: 1,
        read=lambda path, name: written.get(path, ""),
        write=lambda path, name, text: written.update({path: text}),
    )
    cgroups = SimpleNamespace(tree=lambda _: tree)
    values = Values(cgroups, Journal(tmp_path))

    def limit(numbers, iops):
        setting = IO_MAX[2].at("8:0")
        values.want("io", [Want(Cgroup(f"/{number}", owned=True), setting, iops, "") for number in numbers])
        values.flush(30)

    # Each one's slices end shortly before those of the one that is named before it.
    for first in range(7, -1, -1):
        limit(range(first, 8), 100)
        time.sleep(0.011)

    began = time.monotonic()
    limit(range(8), 50)
    assert time.monotonic() - began < 0.4 and set(written.values()) == {"8:0 riops=50"}
