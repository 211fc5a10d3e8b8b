"""Calls the daemon's socket."""

import http.client
import json
import socket
import struct
from contextlib import suppress
from typing import Any

from colod.errors import ColodError, UsageError

TIMEOUT = 60.0
MAX_REPLY_BYTES = 256 << 20  # or a false length would be allocated


class UnansweredError(ColodError):
    """colod gave no answer, as during a restart."""


class NotRunningError(UnansweredError):
    """Nothing listens on the socket."""


def connect(path: str, timeout: float) -> http.client.HTTPConnection:
    """Waits for room in the socket's backlog, which only a blocking `connect` does. Raises OSError."""
    connection = http.client.HTTPConnection("localhost")
    connection.sock = socket.socket(socket.AF_UNIX)
    try:
        limit = struct.pack("ll", *divmod(round(timeout * 1e6), 10**6))
        connection.sock.setsockopt(socket.SOL_SOCKET, socket.SO_SNDTIMEO, limit)
        connection.sock.connect(path)
    except OSError:
        connection.close()
        raise
    connection.sock.settimeout(timeout)
    return connection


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
        with suppress(BrokenPipeError, ConnectionResetError):  # a refusal may be waiting
            connection.request(method, route, None if body is None else json.dumps(body))
        response = connection.getresponse()
        reply = json.loads(response.read(MAX_REPLY_BYTES))
    except (OSError, ValueError, RecursionError, http.client.HTTPException) as error:
        raise UnansweredError(f"no usable answer from {path}: {error}", "see colod's log") from None
    finally:
        connection.close()
    if response.status == 200:
        return reply
    if not isinstance(reply, dict) or not all(isinstance(reply.get(key), str) for key in ("error", "hint")):
        raise ColodError(f"what answers on {path} is not colod", "check --socket")
    if response.status == 503:
        raise UnansweredError(reply["error"], reply["hint"])
    if response.status == 404:
        raise ColodError(f"this colod has no {route.partition('?')[0]}", "restart it if it was upgraded")
    raise (UsageError if response.status == 400 else ColodError)(reply["error"], reply["hint"])
