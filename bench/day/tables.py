"""Starts the jobs that need memory, in the order in which they fall due."""

import subprocess
import threading
import time
from collections.abc import Callable, Sequence

from bench.day.shape import Table

_POLL_SECONDS = 0.2


class TableQueue:
    """A job waits here until it fits into `most_mib`. Without that, it is for the command to wait, if at all."""

    def __init__(
        self,
        offered: Sequence[Table],
        midnight: float,
        most_mib: int | None,
        command: Callable[..., list[str]],
    ) -> None:
        self._offered, self._midnight, self._most_mib, self._command = offered, midnight, most_mib, command
        self._started: list[tuple[subprocess.Popen[bytes], int]] = []
        self._closed = threading.Event()
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self) -> None:
        for table in self._offered:
            if self._closed.wait(max(0.0, self._midnight + table.due - time.monotonic())):
                return
            while self._most_mib is not None and self._held_mib() + table.mib > self._most_mib:
                if self._closed.wait(_POLL_SECONDS):
                    return
            words = self._command("table", str(table.mib), str(table.seconds))
            self._started.append((job := subprocess.Popen(words, stdout=subprocess.PIPE), table.mib))
            job.stdout.read()

    def _held_mib(self) -> int:
        return sum(mib for job, mib in self._started if job.poll() is None)

    def lost(self) -> int:
        return sum(bool(job.poll()) for job, _ in self._started)

    def close(self) -> None:
        self._closed.set()
        for job, _ in self._started:
            job.kill()
