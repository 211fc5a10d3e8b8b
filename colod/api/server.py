"""Serves routes from a thread of its own, so that no client can delay the loop."""

import asyncio
import os
import socket
import stat
import struct
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from contextlib import suppress
from urllib.parse import parse_qsl

import structlog

from colod.api.exchange import Exchange, RefusedError, refusal, spelled
from colod.api.messages import Delayed, Peer, Request, Route, Stream
from colod.api.pacing import Allowance
from colod.api.pools import ConnectionLimit, Pool, Rank
from colod.errors import ColodError, DeniedError

MAX_REQUEST_BYTES = 16 * 1024
MAX_CLIENTS_PER_USER = 64
MAX_STREAMS_PER_USER, MAX_STREAMS = 16, 128  # they last, so they get only some of the places
MAX_CLIENTS = 256  # of each rank
CLIENT_SECONDS = 5.0  # to send a request, and again to take the reply
_BACKLOG = 1024
_ACCEPTED_AT_ONCE = 16
_ACCEPT_SHARE = 0.2  # of a CPU. Who has connected is not known before that, so root waits for it too.
_RETRY_SECONDS = 0.1
_CREDENTIALS = struct.Struct("iI4x")
_CROWDED = refusal(RefusedError(503, "too many clients at once", "try again"))

log = structlog.get_logger()


def _pool(rank: Rank) -> Pool:
    if rank is Rank.ROOT:
        return Pool(
            ConnectionLimit(MAX_CLIENTS, MAX_CLIENTS),
            ConnectionLimit(MAX_CLIENTS, MAX_CLIENTS),
            limited=False,
        )
    clients, streams = (
        ConnectionLimit(MAX_CLIENTS_PER_USER, MAX_CLIENTS),
        ConnectionLimit(MAX_STREAMS_PER_USER, MAX_STREAMS),
    )
    return Pool(clients, streams, limited=True)


class Server:
    def __init__(
        self, path: str, routes: Iterable[Route], rank: Callable[[int], Rank] = lambda uid: Rank.OTHER
    ) -> None:
        """`rank` is asked about each user but root."""
        self._path = path
        self._routes = {(route.method, route.path): route for route in routes}
        self._rank = rank
        self._pools = {each: _pool(each) for each in Rank}
        self._tasks: set[asyncio.Task[None]] = set()  # asyncio itself holds them only weakly
        self._socket = socket.socket(socket.AF_UNIX)
        self._inode = 0

    def start(self) -> None:
        """Replaces a socket that an earlier daemon left, and nothing else."""
        try:
            with suppress(FileNotFoundError):
                if not stat.S_ISSOCK(os.lstat(self._path).st_mode):
                    raise ColodError(
                        f"{self._path} exists and is not a socket", "set daemon.socket to a free path"
                    )
                os.unlink(self._path)
            self._socket.bind(self._path)
            self._socket.listen(_BACKLOG)
            self._socket.setblocking(False)
            os.chmod(self._path, 0o666)
            self._inode = os.stat(self._path).st_ino
        except OSError as error:
            raise ColodError(f"cannot listen on {self._path}: {error.strerror}") from None
        threading.Thread(target=self._serve, name="api", daemon=True).start()

    def close(self) -> None:
        with suppress(OSError):
            if os.stat(self._path).st_ino == self._inode:
                os.unlink(self._path)

    def _serve(self) -> None:
        allowance = Allowance(_ACCEPT_SHARE)
        asyncio.run(allowance.run(self._accept(allowance)))

    async def _accept(self, allowance: Allowance) -> None:
        loop = asyncio.get_running_loop()
        while True:
            try:
                for _ in range(_ACCEPTED_AT_ONCE):
                    self._admit((await loop.sock_accept(self._socket))[0])
            except OSError:  # out of descriptors or memory; those who wait stay in the backlog
                await asyncio.sleep(_RETRY_SECONDS)
            await allowance.paid()

    def _admit(self, client: socket.socket) -> None:
        credentials = client.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
        peer = Peer(*_CREDENTIALS.unpack(credentials))
        pool = self._pools[self._rank(peer.uid) if peer.uid else Rank.ROOT]
        if pool.clients.take(peer.uid):
            task = asyncio.create_task(pool.allowance.run(self._attend(client, peer, pool)))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.remove)
        else:
            with client, suppress(OSError):
                client.send(_CROWDED)

    async def _attend(self, client: socket.socket, peer: Peer, pool: Pool) -> None:
        try:
            exchange = Exchange(client, MAX_REQUEST_BYTES, CLIENT_SECONDS)
            reply = await self._answer(exchange, peer, pool)
            if isinstance(reply, Stream):
                try:
                    await exchange.stream(reply)
                finally:
                    pool.streams.leave(peer.uid)
            else:
                with pool.sending(client, len(reply)):
                    await exchange.send(reply)
        except OSError as error:  # the client has gone, or does not read
            error.__traceback__ = None  # a cycle, which would keep the reply until the next collection
        except Exception:
            log.exception("a reply failed")
        finally:
            pool.clients.leave(peer.uid)
            client.close()

    async def _answer(self, exchange: Exchange, peer: Peer, pool: Pool) -> bytes | Stream:
        """A stream has taken a place."""
        try:
            method, target, body = await exchange.receive(lambda: pool.turn(peer.uid))
            path, _, query = target.partition("?")
            route = self._route(method, path, peer)
            async with pool.turn_at(path, peer.uid):
                if pool.limited and method == "GET" and exchange.abandoned():
                    raise ConnectionResetError
                reply = route.handle(Request(peer, dict(parse_qsl(query)), body, pool.allowance.charge))
                if isinstance(reply, Future):
                    reply = await asyncio.wrap_future(reply)
            if isinstance(reply, Delayed):
                reply = await reply.reply()
            if not isinstance(reply, Stream):
                return spelled(reply)
            if not pool.streams.take(peer.uid):
                raise RefusedError(503, "too many streams at once", "close one")
            return reply
        except ColodError as error:
            return refusal(error)
        except ConnectionError:
            raise
        except Exception:
            log.exception("a request failed")
            return refusal(RefusedError(500, "the request failed inside colod", "see its log"))

    def _route(self, method: str, path: str, peer: Peer) -> Route:
        route = self._routes.get((method, path))
        if route is None:
            if methods := [known for known, at in self._routes if at == path]:
                raise RefusedError(405, f"{path} takes {' or '.join(methods)}")
            raise RefusedError(
                404, "there is no such route", ", ".join(sorted({at for _, at in self._routes}))
            )
        if route.root_only and peer.uid != 0:
            raise DeniedError("only root may do this", "use sudo")
        return route
