"""Reads command lines, which needs a lock that the process itself may hold for ever."""

import os
import queue
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait

MAX_READERS = 4
MAX_BYTES = 128 * 1024


def read_cmdline(pid: int) -> list[str]:
    with open(f"/proc/{pid}/cmdline", "rb") as stream:
        return os.fsdecode(stream.read(MAX_BYTES)).rstrip("\0").split("\0")


class CmdlineReader:
    """Gives up on a read that hangs. A stuck read keeps its thread, and there are at most MAX_READERS."""

    def __init__(self, read: Callable[[int], list[str]] = read_cmdline, patience: float = 0.25) -> None:
        self._read = read
        self._patience = patience
        self._requests: queue.SimpleQueue[tuple[int, Future[list[str]]]] = queue.SimpleQueue()
        self._stuck: dict[int, Future[list[str]]] = {}
        self._readers = 0

    @property
    def stuck(self) -> list[int]:
        return [pid for pid, future in self._stuck.items() if not future.done()]

    def get(self, pid: int) -> list[str]:
        """The arguments. Raises TimeoutError if they cannot be had now. For one calling thread."""
        self._stuck = {other: self._stuck[other] for other in self.stuck}
        if pid in self._stuck or len(self._stuck) >= MAX_READERS:
            raise TimeoutError
        if self._readers <= len(self._stuck):
            self._readers += 1
            threading.Thread(target=self._serve, name="cmdline", daemon=True).start()
        future: Future[list[str]] = Future()
        self._requests.put((pid, future))
        if not wait([future], self._patience).done:
            self._stuck[pid] = future
            raise TimeoutError
        return future.result()

    def _serve(self) -> None:
        while True:
            pid, future = self._requests.get()
            try:
                future.set_result(self._read(pid))
            except OSError as error:
                future.set_exception(error)
