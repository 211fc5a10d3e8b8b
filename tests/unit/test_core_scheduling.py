"""BE's cookie, against a stand-in for PR_SCHED_CORE: no kernel that the tests can boot has it."""

import ctypes
import errno
import itertools
import os
import threading
from types import SimpleNamespace

import pytest

from colod.apply.journal import CookieRecord, Journal
from colod.apply.tasks import cookies
from colod.apply.tasks.cookies import Cookies
from colod.host.kernel import coresched
from colod.model.layout import Cgroup

GET, CREATE, SHARE_TO, SHARE_FROM = range(4)


class StandIn:
    """Refuses what the kernel does, in the kernel's order. It keeps the cookies of made-up threads."""

    def __init__(self):
        self.smt, self.threads, self.guarded, self.jobs = True, {}, set(), {}
        self._caller, self._numbers = threading.local(), itertools.count(1000)

    def prctl(self, command, tid, scope, address):
        self._refuse(not self.smt, errno.ENODEV)
        self._refuse(scope > 2 or command > 3 or tid < 0 or (command != GET and address), errno.EINVAL)
        self._refuse(tid and tid not in self.threads, errno.ESRCH)
        self._refuse(tid in self.guarded, errno.EPERM)
        self._refuse(command in (GET, SHARE_FROM) and (scope or address & 7), errno.EINVAL)
        self._refuse(command == GET and not address, errno.EFAULT)
        own = getattr(self._caller, "cookie", 0)
        theirs = self.threads[tid] if tid else own
        new = next(self._numbers) if command == CREATE else own if command == SHARE_TO else theirs
        if command == GET:
            ctypes.c_uint64.from_address(address).value = theirs
        elif command == SHARE_FROM or not tid:
            self._caller.cookie = new
        else:
            self.threads[tid] = new

    def _refuse(self, wrong, code):
        if wrong:
            raise OSError(code, os.strerror(code))


@pytest.fixture
def host(monkeypatch):
    stand_in = StandIn()
    monkeypatch.setattr(coresched, "prctl", stand_in.prctl)
    monkeypatch.setattr(cookies, "_all_threads", lambda: list(stand_in.threads))
    stand_in.cgroups = SimpleNamespace(primary=SimpleNamespace(tids=lambda path: stand_in.jobs.get(path, [])))
    return stand_in


def test_this_kernel_answers_in_one_of_the_known_ways():
    try:
        coresched.cookie(0)
    except OSError as error:
        assert error.errno in (errno.EINVAL, errno.ENODEV) and not coresched.available()
    else:
        assert coresched.available()


def test_all_of_be_shares_one_cookie_across_a_crash_and_loses_it_on_leaving(host, tmp_path):
    host.threads = {1: 0, 10: 0, 11: 0, 12: 77, 20: 0}
    host.jobs = {"/a": [10, 11, 12, 13], "/b": [20]}  # 12 has a cookie of its own, and 13 has just ended
    first, both = Cookies(host.cgroups, Journal(tmp_path)), [Cgroup("/a"), Cgroup("/b")]
    first.sync(both[:1])
    cookie = Journal(tmp_path).get(CookieRecord, "/").cookie
    assert host.threads == {1: 0, 10: cookie, 11: cookie, 12: 77, 20: 0} and cookie
    assert coresched.cookie(0) == 0 and first.problem is None

    second = Cookies(host.cgroups, Journal(tmp_path))
    second.sync(both)
    assert host.threads[20] == cookie
    second.sync(both[1:], thorough=False)
    assert host.threads == {1: 0, 10: 0, 11: 0, 12: 77, 20: cookie}

    host.threads[21] = cookie  # forked, and then moved out by someone else
    Cookies(host.cgroups, Journal(tmp_path)).sync([])
    assert set(host.threads.values()) == {0, 77} and not list(tmp_path.iterdir())


def test_no_thread_is_tagged_without_an_undo_record_and_a_refusal_is_named(host, tmp_path):
    host.threads, host.jobs = {10: 0, 11: 0}, {"/a": [10, 11]}
    journal = Journal(tmp_path)
    tagger, journal.sealed = Cookies(host.cgroups, journal), True
    tagger.sync([Cgroup("/a")])
    assert tagger.problem and host.threads == {10: 0, 11: 0}
    journal.sealed, host.guarded = False, {10}
    tagger.sync([Cgroup("/a")], thorough=False)
    assert "thread 10" in tagger.problem and host.threads[11]
    host.smt = False
    assert not coresched.available()
