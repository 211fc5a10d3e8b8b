"""Serves /metrics, and nothing else, over TCP. Whoever can reach the port can cost the daemon only a little."""

import asyncio
import socket
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus

import h11
import structlog

from colod.config.history import Address
from colod.record.metrics.exposition import CONTENT_TYPE

MOST_CLIENTS = 32  # one more ends the oldest, so that idle connections cannot lock Prometheus out
CLIENT_SECONDS = 10.0  # for the whole exchange
MOST_REQUEST_BYTES = 8192
_ACCEPT_PAUSE = 0.02
_READ_PAUSE = 0.01
_BACKLOG = 128
_STOP_SECONDS = 2.0

log = structlog.get_logger()


class Listener:
    def __init__(self, address: Address, page: Callable[[], bytes]) -> None:
        """Raises OSError if the address cannot be had."""
        self.address = address
        self._page = page
        self._socket = socket.socket(socket.AF_INET6 if ":" in address.host else socket.AF_INET)
        try:
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            # Or the kernel keeps a page for minutes after the close, for each client that does not read it.
            self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, round(CLIENT_SECONDS * 1000))
            self._socket.bind(tuple(address))
            self._socket.listen(_BACKLOG)
            self._socket.setblocking(False)
            self._loop = asyncio.new_event_loop()
        except OSError:
            self._socket.close()
            raise
        self._accepting = self._loop.create_task(self._accept())
        self._thread = threading.Thread(target=self._run, name="metrics", daemon=True)
        self._thread.start()

    def close(self) -> None:
        with suppress(RuntimeError):  # it has ended already
            self._loop.call_soon_threadsafe(self._accepting.cancel)
        self._thread.join(_STOP_SECONDS)

    def _run(self) -> None:
        with self._socket, suppress(asyncio.CancelledError):
            self._loop.run_until_complete(self._accepting)
        self._loop.close()

    async def _accept(self) -> None:
        clients: list[asyncio.Task[None]] = []
        try:
            while True:
                with suppress(OSError):
                    connection, _ = await self._loop.sock_accept(self._socket)
                    clients = [client for client in clients if not client.done()]
                    if len(clients) >= MOST_CLIENTS:
                        clients[0].cancel()
                    clients.append(self._loop.create_task(self._serve(connection)))
                await asyncio.sleep(_ACCEPT_PAUSE)
        finally:
            for client in clients:
                client.cancel()
            await asyncio.gather(*clients, return_exceptions=True)

    async def _serve(self, connection: socket.socket) -> None:
        with connection, suppress(OSError, asyncio.TimeoutError):
            await asyncio.wait_for(self._exchange(connection), CLIENT_SECONDS)

    async def _exchange(self, connection: socket.socket) -> None:
        http = h11.Connection(h11.SERVER, max_incomplete_event_size=MOST_REQUEST_BYTES)
        request = await self._receive(http, connection)
        status, body = self._answer(request)
        headers = [
            ("content-type", CONTENT_TYPE),
            ("content-length", str(len(body))),
            ("connection", "close"),
        ]
        headers += [("allow", "GET, HEAD")] * (status is HTTPStatus.METHOD_NOT_ALLOWED)
        head = http.send(h11.Response(status_code=status, headers=headers, reason=status.phrase))
        await self._loop.sock_sendall(connection, head)
        if not (request and request.method == b"HEAD"):
            await self._loop.sock_sendall(connection, body)

    async def _receive(self, http: h11.Connection, connection: socket.socket) -> h11.Request | None:
        """None if it is not HTTP, or too long."""
        with suppress(h11.RemoteProtocolError):
            while True:
                http.receive_data(await self._loop.sock_recv(connection, MOST_REQUEST_BYTES))
                if isinstance(event := http.next_event(), h11.Request):
                    return event
                if event is not h11.NEED_DATA:
                    raise ConnectionResetError
                # The pause grows with the crowd, so that all who send a byte at a time cost no more than one.
                await asyncio.sleep(_READ_PAUSE * len(asyncio.all_tasks()))
        return None

    def _answer(self, request: h11.Request | None) -> tuple[HTTPStatus, bytes]:
        if request is None:
            return HTTPStatus.BAD_REQUEST, b"The request is not valid HTTP/1.1, or is too long.\n"
        if request.target.partition(b"?")[0] != b"/metrics":
            return HTTPStatus.NOT_FOUND, b"Only /metrics is served here.\n"
        if request.method not in (b"GET", b"HEAD"):
            return HTTPStatus.METHOD_NOT_ALLOWED, b"/metrics can only be read.\n"
        try:
            return HTTPStatus.OK, self._page()
        except Exception:
            log.exception("a scrape failed")
            return HTTPStatus.INTERNAL_SERVER_ERROR, b"The scrape failed inside colod; see its log.\n"
