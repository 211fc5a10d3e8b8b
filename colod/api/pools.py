"""What the users of one rank share: places, CPU time and memory. No rank can use up another's."""

import socket
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from enum import Enum, auto

from colod.api.pacing import Allowance, FairQueue

CPU_SHARE = 0.1
MAX_UNSENT_BYTES = 4 << 20


class Rank(Enum):
    ROOT = auto()
    MANAGER = auto()  # of some group
    ALLOWED = auto()  # to run jobs in some group
    OTHER = auto()


class ConnectionLimit:
    def __init__(self, per_user: int, in_all: int) -> None:
        self._per_user, self._in_all = per_user, in_all
        self._taken: Counter[int] = Counter()

    def take(self, uid: int) -> bool:
        """Tells whether there was one."""
        if self._taken[uid] >= self._per_user or self._taken.total() >= self._in_all:
            return False
        self._taken[uid] += 1
        return True

    def leave(self, uid: int) -> None:
        self._taken[uid] -= 1
        if not self._taken[uid]:
            del self._taken[uid]


class Pool:
    """Unless it is `limited`, only its places bound it."""

    def __init__(self, clients: ConnectionLimit, streams: ConnectionLimit, limited: bool) -> None:
        self.clients, self.streams, self.limited = clients, streams, limited
        self.allowance = Allowance(CPU_SHARE)
        self._turns = FairQueue()
        self._routes: defaultdict[str, FairQueue] = defaultdict(FairQueue)
        self._unsent: dict[socket.socket, int] = {}  # oldest first

    async def turn(self, uid: int) -> None:
        """Returns when the user may cost some more CPU time."""
        if self.limited:
            async with self._turns.front(uid):
                await self.allowance.paid()

    @asynccontextmanager
    async def turn_at(self, path: str, uid: int) -> AsyncIterator[None]:
        """A route works on one of the pool's requests at a time, so none pile up in another thread's queue."""
        if not self.limited:
            yield
            return
        async with self._routes[path].front(uid):
            await self.turn(uid)
            yield

    @contextmanager
    def sending(self, client: socket.socket, size: int) -> Iterator[None]:
        """Makes room for a reply by cutting off those who have been slowest to take theirs."""
        while self.limited and self._unsent and sum(self._unsent.values()) + size > MAX_UNSENT_BYTES:
            del self._unsent[slowest := next(iter(self._unsent))]
            with suppress(OSError):
                slowest.shutdown(socket.SHUT_RDWR)
        self._unsent[client] = size
        try:
            yield
        finally:
            self._unsent.pop(client, None)
