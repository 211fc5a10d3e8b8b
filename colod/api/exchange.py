"""One request and its reply, as bytes on a socket. Nothing is read that has not been asked for."""

import asyncio
import select
import socket
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from http import HTTPStatus
from typing import Any

import h11
import msgspec

from colod.api.messages import Document, Stream
from colod.errors import ColodError, DeniedError, UsageError
from colod.text import printable


class RefusedError(ColodError):
    def __init__(self, status: int, message: str, hint: str = "") -> None:
        super().__init__(message, hint)
        self.status = status


def spelled(reply: Any, status: int = 200) -> bytes:
    """A whole response. It is JSON unless the reply is a Document."""
    if not isinstance(reply, Document):
        reply = Document("application/json", msgspec.json.encode(reply) + b"\n")
    headers = [
        ("content-type", reply.content_type),
        ("content-length", str(len(reply.body))),
        ("connection", "close"),
    ]
    head = h11.Response(status_code=status, headers=headers, reason=HTTPStatus(status).phrase)
    return b"".join([h11.Connection(h11.SERVER).send(head), reply.body])


def refusal(error: ColodError) -> bytes:
    if isinstance(error, RefusedError):
        status = error.status
    else:
        status = 403 if isinstance(error, DeniedError) else 400 if isinstance(error, UsageError) else 409
    return spelled({"error": printable(error.message), "hint": printable(error.hint)}, status)


class Exchange:
    """Its methods raise OSError once the client has gone, or has not taken what was sent within `seconds`."""

    def __init__(self, client: socket.socket, most_bytes: int, seconds: float) -> None:
        self._client, self._most_bytes, self._seconds = client, most_bytes, seconds
        self._http = h11.Connection(h11.SERVER, max_incomplete_event_size=most_bytes)
        self._loop = asyncio.get_running_loop()

    async def receive(self, turn: Callable[[], Awaitable[None]]) -> tuple[str, str, bytes]:
        """The method, the target and the body. Each piece waits for a `turn`, which is not the client's time."""
        method, target, body = "", "", b""
        room, seconds = self._most_bytes, self._seconds
        while not isinstance(event := self._next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Request):
                method, target = event.method.decode(), event.target.decode("latin-1")
            elif isinstance(event, h11.Data):
                body += event.data
            elif event is h11.NEED_DATA:
                began = self._loop.time()
                data = await self._read(room + 1, seconds)
                room, seconds = room - len(data), seconds - (self._loop.time() - began)
                await turn()
                if room < 0:
                    raise RefusedError(413, f"the request is over {self._most_bytes} bytes")
                self._http.receive_data(data)
            else:
                raise ConnectionResetError
        return method, target, body

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError:
            raise RefusedError(400, "the request is not valid HTTP/1.1") from None

    async def _read(self, size: int, seconds: float) -> bytes:
        if self._http.they_are_waiting_for_100_continue:
            await self.send(self._http.send(h11.InformationalResponse(status_code=100, headers=[])))
        try:
            return await asyncio.wait_for(self._loop.sock_recv(self._client, size), seconds)
        except asyncio.TimeoutError:
            raise RefusedError(408, f"the request did not arrive within {self._seconds:g} s") from None

    def abandoned(self) -> bool:
        """A client that has only stopped sending still waits for its reply."""
        poll = select.poll()
        poll.register(self._client, select.POLLHUP)
        return bool(poll.poll(0))

    async def send(self, data: bytes) -> None:
        try:
            await asyncio.wait_for(self._loop.sock_sendall(self._client, data), self._seconds)
        except asyncio.TimeoutError:
            raise ConnectionAbortedError from None

    async def stream(self, stream: Stream) -> None:
        headers = [("content-type", "application/x-ndjson"), ("connection", "close")]
        await self.send(self._http.send(h11.Response(status_code=200, headers=headers, reason="OK")))
        async with aclosing(stream.items) as items:
            async for item in items:
                await self.send(self._http.send(h11.Data(msgspec.json.encode(item) + b"\n")))
