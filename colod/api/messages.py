"""What a route's handler is given."""

from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Any, NamedTuple, TypeVar

import msgspec

from colod.errors import UsageError

T = TypeVar("T")


class Peer(NamedTuple):
    """Who connected, as the kernel tells it."""

    pid: int
    uid: int


class Request(NamedTuple):
    peer: Peer
    query: dict[str, str]
    body: bytes
    # Takes the CPU seconds that another thread has spent on the request. The socket's own are counted anyway.
    charge: Callable[[float], None] = lambda seconds: None

    def json(self, shape: type[T]) -> T:
        try:
            return msgspec.json.decode(self.body or b"{}", type=shape)
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            raise UsageError(f"bad request body: {error}") from None

    def parameters(self, shape: type[T]) -> T:
        try:
            return msgspec.convert(self.query, shape, strict=False)
        except msgspec.ValidationError as error:
            raise UsageError(f"bad query: {error}") from None


class Stream(NamedTuple):
    """A reply without an end, sent as one line of JSON for each item."""

    items: AsyncGenerator[Any, None]


class Delayed(NamedTuple):
    """A reply that waits for something, while its route goes on to other requests."""

    reply: Callable[[], Awaitable[Any]]


class Document(NamedTuple):
    """A reply that is not JSON."""

    content_type: str
    body: bytes


class Route(NamedTuple):
    method: str
    path: str
    # Returns the reply, or a Future of it. It must not block.
    handle: Callable[[Request], Any]
    root_only: bool = False
