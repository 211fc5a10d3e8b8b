"""Calls the daemon's socket. http.client would take half of the time that `colodctl run` needs to start."""

import json
import re
import socket
import struct
from contextlib import suppress
from typing import Any

from colod.errors import ColodError, UsageError

TIMEOUT = 60.0
MAX_REPLY_BYTES = 256 << 20


class UnansweredError(ColodError):
    """colod gave no answer, as during a restart."""


class NotRunningError(UnansweredError):
    """Nothing listens on the socket."""


def connect(path: str, timeout: float) -> socket.socket:
    """Waits for room in the socket's backlog, which only a blocking `connect` does. Raises OSError."""
    connection = socket.socket(socket.AF_UNIX)
    try:
        limit = struct.pack("ll", *divmod(round(timeout * 1e6), 10**6))
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        connection.connect(path)
    except OSError:
        connection.close()
        raise
    connection.settimeout(timeout)
    return connection


def _exchange(connection: socket.socket, method: str, route: str, body: str) -> tuple[int, Any]:
    """The status and the reply. colod closes the connection after each."""
    request = f"{method} {route} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n\r\n{body}"
    received = bytearray()
    with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may be waiting
        connection.sendall(request.encode())
    with suppress(ConnectionResetError):  # which follows a refusal
        while len(received) < MAX_REPLY_BYTES and (more := connection.recv(1 << 18)):
            received += more
    if not (head := re.match(rb"HTTP/1\.. (\d{3}).*?\r\n\r\n", received, re.DOTALL)):
        raise ValueError("it is not HTTP" if received else "the connection was closed")
    return int(head[1]), json.loads(received[head.end() :])


def call(
    path: str, method: str, route: str, body: dict[str, Any] | None = None, timeout: float = TIMEOUT
) -> Any:
    """The reply, or a ColodError that says what went wrong."""
    try:
        connection = connect(path, timeout)
    except (FileNotFoundError, ConnectionRefusedError):
        raise NotRunningError(f"colod is not running on {path}", "start it, or name its --socket") from None
    except BlockingIOError:
        raise UnansweredError(f"{path} took no connection within {timeout:g} s", "see colod's log") from None
    except PermissionError:
        hint = "use sudo, or let this user reach the socket and its folder"
        raise ColodError(f"cannot connect to {path}: permission denied", hint) from None
    except OSError as error:
        raise ColodError(f"cannot connect to {path}: {error.strerror or error}", "check --socket") from None
    try:
        status, reply = _exchange(connection, method, route, "" if body is None else json.dumps(body))
    except (OSError, ValueError, RecursionError) as error:
        raise UnansweredError(f"no usable answer from {path}: {error}", "see colod's log") from None
    finally:
        connection.close()
    if status == 200:
        return reply
    if not isinstance(reply, dict) or not all(isinstance(reply.get(key), str) for key in ("error", "hint")):
        raise ColodError(f"what answers on {path} is not colod", "check --socket")
    if status == 503:
        raise UnansweredError(reply["error"], reply["hint"])
    if status == 404:
        raise ColodError(f"this colod has no {route.partition('?')[0]}", "restart it if it was upgraded")
    raise (UsageError if status == 400 else ColodError)(reply["error"], reply["hint"])
