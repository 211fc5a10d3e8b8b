"""Wakes a thread that sleeps in poll."""

import os
from contextlib import suppress


class Wakeup:
    def __init__(self) -> None:
        self._read, self.write_fd = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)

    def fileno(self) -> int:
        return self._read

    def ring(self) -> None:
        with suppress(BlockingIOError):
            os.write(self.write_fd, b"\0")

    def clear(self) -> None:
        with suppress(BlockingIOError):
            os.read(self._read, 65536)
