"""The parent that `colodctl run` keeps outside a job that is to run again if it is lost."""

import ctypes
import json
import os
import resource
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple, NoReturn

from colod.ctl.client import call
from colod.ctl.evict import events_about
from colod.ctl.run import Body, become, join, say
from colod.errors import ColodError

_ENDING = {signal.SIGHUP, signal.SIGINT, signal.SIGQUIT, signal.SIGTERM}
_HANDLED = _ENDING | {signal.SIGUSR1, signal.SIGUSR2, signal.SIGCHLD}
_PR_SET_PDEATHSIG = 1
_POLL_SECONDS = 0.2
_KILL_SECONDS = 3.0  # by then a kill by the kernel is on record
_FATAL_SECONDS = 10.0  # an earlier kill was not what ended the command
_PAUSE_SECONDS = 1.0  # between attempts


class _Loss(NamedTuple):
    words: str
    retry: bool
    held: int | None = None


def supervise(socket: str, command: list[str], quiet: bool, body: Body, retries: int) -> NoReturn:
    """Passes signals on to the command, and ends as its last attempt did."""
    ignored = {each for each in _HANDLED if signal.getsignal(each) is signal.SIG_IGN}
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    mask, offset = signal.pthread_sigmask(signal.SIG_BLOCK, _HANDLED), None
    with suppress(OSError):
        offset = os.lseek(0, 0, os.SEEK_CUR)
    for attempt in range(1, retries + 2):
        status, reply, stopped = _attempt(socket, command, quiet, body | {"attempt": attempt}, mask, ignored)
        loss = None
        with suppress(ColodError):  # colod is away, and so has evicted nothing
            loss = (
                _loss(socket, reply["job"], status, _ENDING - ignored)
                if reply.get("job") and not stopped
                else None
            )
        again = loss is not None and loss.retry and attempt <= retries
        if loss and not quiet:
            say(f"this job was {loss.words}" + f"; it will run again ({attempt} of {retries})" * again)
        if not (loss and again) or signal.sigtimedwait(_ENDING - ignored, _PAUSE_SECONDS):
            break
        body = body | {"held": loss.held or None, "deadline": reply.get("deadline")}
        if offset is not None:
            os.lseek(0, offset, os.SEEK_SET)
    _end_as(status)


def _attempt(
    socket: str,
    command: list[str],
    quiet: bool,
    body: Body,
    mask: Iterable[int],
    ignored: set[signal.Signals],
) -> tuple[int, Body, bool]:
    """Returns its status, colod's reply to it, and whether someone has asked this process to end."""
    replies, to_parent = os.pipe()
    if (child := os.fork()) == 0:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        for each in _HANDLED:
            signal.signal(each, signal.SIG_IGN if each in ignored else signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        os.write(to_parent, json.dumps(join(socket, body, quiet, patient=body["attempt"] > 1)).encode())
        become(command)
    os.close(to_parent)
    stopped = False
    while not (ended := os.waitpid(child, os.WNOHANG))[0]:
        info = signal.sigwaitinfo(_HANDLED)
        stopped |= info.si_signo in _ENDING - ignored
        # What the terminal sends has reached the command already.
        if info.si_signo != signal.SIGCHLD and info.si_code <= 0:
            os.kill(child, info.si_signo)
    with open(replies, "rb") as stream:
        return os.waitstatus_to_exitcode(ended[1]), json.loads(stream.read() or b"{}"), stopped


def _loss(socket: str, job: str, status: int, ending: set[signal.Signals]) -> _Loss | None:
    """Waits until an eviction is over, so that nothing of this attempt runs beside the next."""
    until = time.monotonic() + (_KILL_SECONDS if status in (-signal.SIGKILL, 128 + signal.SIGKILL) else 0)
    ended = time.time()
    while True:
        events = events_about(socket, job)
        start, end = events.get("evict.start"), events.get("evict.end")
        evicting = start and not (end and end["id"] > start["id"])
        if end and not evicting and end["data"]["ended"]:
            return _Loss(
                f"evicted: {end['data']['reason']}", end["data"].get("retry", False), end["data"]["memory"]
            )
        if evicting and call(socket, "GET", "/v1/status")["features"]["evict"].get("evicting") == job:
            until = time.monotonic() + _KILL_SECONDS
        kills = call(socket, "GET", "/v1/events?kind=job.oom")["events"] if status and not evicting else ()
        recent = (event for event in kills if event["time"] >= ended - _FATAL_SECONDS)
        if kill := next((event["data"] for event in recent if event["data"]["job"] == job), None):
            return _Loss("ended by the kernel's OOM killer", True, kill.get("memory"))
        if (time.monotonic() >= until and not evicting) or time.monotonic() >= until + _KILL_SECONDS:
            return None
        if signal.sigtimedwait(ending, _POLL_SECONDS):
            return None


def _end_as(status: int) -> NoReturn:
    if status < 0:
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # the command has left its own
        with suppress(OSError):
            signal.signal(-status, signal.SIG_DFL)
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [-status])
        os.kill(os.getpid(), -status)
    sys.exit(status if status >= 0 else 128 - status)
