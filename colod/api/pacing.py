"""Bounds the CPU time that clients cost, and lets users take turns at it."""

import asyncio
import threading
import time
import types
from collections.abc import AsyncIterator, Callable, Coroutine, Generator
from contextlib import asynccontextmanager
from typing import Any
from weakref import WeakValueDictionary

# In seconds of CPU time: what can be saved up, and what can be owed.
_MOST_SAVED, _MOST_OWED = 0.25, 1.0


class Allowance:
    """A share of one CPU. Work is charged after it is done, and the next work waits until that is paid."""

    def __init__(self, share: float) -> None:
        self._share = share
        self._paid_at = 0.0  # on the monotonic clock
        self._lock = threading.Lock()

    def charge(self, seconds: float) -> None:
        """Any thread may call this."""
        with self._lock:
            now = time.monotonic()
            since = max(self._paid_at, now - _MOST_SAVED / self._share)
            self._paid_at = min(since + seconds / self._share, now + _MOST_OWED / self._share)

    async def paid(self) -> None:
        """Lets other tasks run even if nothing is owed."""
        await asyncio.sleep(self._paid_at - time.monotonic())

    async def run(self, work: Coroutine[Any, Any, None]) -> None:
        """Charges the CPU time of each of the coroutine's steps, and not of what runs between them."""
        await self._steps(work)

    @types.coroutine
    def _steps(self, work: Coroutine[Any, Any, None]) -> Generator[Any, Any, None]:
        step: Callable[[Any], Any] = work.send
        value = None
        while True:
            began = time.thread_time()
            try:
                awaited = step(value)
            except StopIteration:
                return
            finally:
                value = None
                self.charge(time.thread_time() - began)
            try:
                step, value = work.send, (yield awaited)
            except (Exception, asyncio.CancelledError) as error:  # that of what it awaited
                step, value = work.throw, error


class FairQueue:
    """Admits one task at a time. Each user has one place in it, however many of their tasks wait."""

    def __init__(self) -> None:
        self._front = asyncio.Lock()
        self._places: WeakValueDictionary[int, asyncio.Lock] = WeakValueDictionary()

    @asynccontextmanager
    async def front(self, uid: int) -> AsyncIterator[None]:
        async with self._places.setdefault(uid, asyncio.Lock()), self._front:
            yield
