"""Lets any thread wake the streams that the socket's thread serves."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress


class Notifier:
    def __init__(self) -> None:
        self._listeners: set[asyncio.Event] = set()
        self._loop: asyncio.AbstractEventLoop | None = None

    def ring(self) -> None:
        """Costs nothing while nobody listens."""
        if self._listeners and self._loop:
            self._loop.call_soon_threadsafe(self._wake)

    def _wake(self) -> None:
        for listener in self._listeners:
            listener.set()

    @contextmanager
    def listening(self) -> Iterator[Callable[[float], Awaitable[None]]]:
        """Gives a function that waits some seconds at most, for a ring since its last call."""
        listener, self._loop = asyncio.Event(), asyncio.get_running_loop()

        async def rung(seconds: float) -> None:
            with suppress(asyncio.TimeoutError):
                await asyncio.wait_for(listener.wait(), seconds)
            listener.clear()

        self._listeners.add(listener)
        try:
            yield rung
        finally:
            self._listeners.remove(listener)
