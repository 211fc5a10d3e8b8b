"""Fetches frames, and shows them: in place on a terminal, and one after another anywhere else."""

import json
import os
import select
import shutil
import signal
import sys
import termios
import time
import tty
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

from colod.config.keys import DURATION
from colod.ctl import terminal
from colod.ctl.client import call
from colod.ctl.top.frame import frame
from colod.errors import ColodError, UsageError

_INTERVAL = DURATION.within("100ms", "1h")
_EVENTS = 30
_ENTER, _LEAVE = "\x1b[?1049h\x1b[?25l\x1b[?7l", "\x1b[?7h\x1b[?25h\x1b[?1049l"


def top(socket: str, interval: str, count: int | None, as_json: bool) -> None:
    try:
        seconds = _INTERVAL.parse(interval)
    except ValueError as error:
        raise UsageError(f"--interval: cannot use {interval!r}: {error}", f"write {_INTERVAL.hint}") from None
    if count is not None and count < 1:
        raise UsageError(f"--count: cannot print {count} frames", "write 1 or more")
    if count is None and not as_json and terminal.is_terminal():
        _live(socket, seconds)
        return
    for number in range(count or 1):
        time.sleep(seconds if number else 0)
        sample, width = _fetch(socket), shutil.get_terminal_size().columns
        if as_json:
            print(json.dumps(sample), flush=True)
        else:
            lines = (
                terminal.paint(line, terminal.has_colour(), width) for line in frame(sample, width, None)
            )
            print("\n" * bool(number) + "\n".join(lines), flush=True)


def _fetch(socket: str) -> dict[str, Any]:
    routes = {
        "status": "status",
        "usage": "usage",
        "capacity": "capacity",
        "events": f"events?limit={_EVENTS}",
    }
    sample = {name: call(socket, "GET", f"/v1/{route}") for name, route in routes.items()}
    return sample | {"time": round(time.time(), 3), "events": sample["events"]["events"]}


def _live(socket: str, seconds: float) -> None:
    sample, problem = _fetch(socket), None
    keys = [sys.stdin.fileno()] if sys.stdin and sys.stdin.isatty() else []
    with _signals() as signals, _Screen(keys) as screen:
        due = time.monotonic() + seconds
        while True:
            _draw(sample, problem)
            ready = select.select([signals, *keys], [], [], max(0.0, due - time.monotonic()))[0]
            if signals in ready:
                if signal.SIGTSTP in os.read(signals, 256):
                    screen.suspend()
            elif ready and ((typed := os.read(keys[0], 256)) in (b"", b"\x04") or b"q" in typed.lower()):
                return
            if time.monotonic() >= due:
                try:
                    sample, problem = _fetch(socket), None
                except ColodError as error:  # it may be restarting
                    problem = error.message
                due = time.monotonic() + seconds


def _draw(sample: dict[str, Any], problem: str | None) -> None:
    width, height = shutil.get_terminal_size()
    lines = frame(sample, width, height, problem)
    # A line is erased before it is written: afterwards, that would take the last column of a full one.
    painted = (f"\x1b[K{terminal.paint(line, terminal.has_colour(), width)}" for line in lines)
    rest = "\n\x1b[J" if len(lines) < height else ""
    sys.stdout.write("\x1b[H" + "\n".join(painted) + rest)
    sys.stdout.flush()


@contextmanager
def _signals() -> Iterator[int]:
    """A descriptor that gives the numbers of the signals that need a redraw or a stop."""

    def end(number: int, _: object) -> NoReturn:
        sys.exit(128 + number)

    readable, writable = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
    for number in (signal.SIGWINCH, signal.SIGTSTP):
        signal.signal(number, lambda *_: None)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT):
        signal.signal(number, end)
    signal.set_wakeup_fd(writable)
    try:
        yield readable
    finally:
        signal.set_wakeup_fd(-1)
        os.close(readable)
        os.close(writable)


class _Screen:
    """The terminal's second screen, with keys read as they are typed. However top ends, both are given back."""

    def __init__(self, keys: list[int]) -> None:
        self._keys = keys

    def __enter__(self) -> "_Screen":
        self._modes = {fd: termios.tcgetattr(fd) for fd in self._keys}
        for fd in self._keys:
            tty.setcbreak(fd)
        print(_ENTER, end="", flush=True)
        return self

    def __exit__(self, *_: object) -> None:
        with suppress(OSError, termios.error):  # the terminal has hung up
            print(_LEAVE, end="", flush=True)
            for fd, modes in self._modes.items():
                termios.tcsetattr(fd, termios.TCSADRAIN, modes)

    def suspend(self) -> None:
        self.__exit__()
        os.kill(os.getpid(), signal.SIGSTOP)
        self.__enter__()
