"""One HTTP exchange with an engine's socket, bounded in time and size. The socket may be any user's."""

import os
import socket
import stat
import struct
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import h11

from colod.errors import ColodError
from colod.model.layout import lineage

_CREDENTIALS = struct.Struct("=iII")
_NOT_AN_ENGINE = "check that containers.sockets names Docker's or Podman's socket"


class EngineError(ColodError):
    """An engine could not be asked, or its answer is of no use."""


class NoSocketError(EngineError):
    pass


def malformed(path: str, cause: object) -> EngineError:
    return EngineError(f"{path} sent a malformed reply: {str(cause)[:120]}", _NOT_AN_ENGINE)


class Exchange:
    """Sends a request; `head` starts on the reply. `rest` is called before each read, with the user."""

    def __init__(
        self, path: str, method: str, target: str, timeout: float, rest: Callable[[int], float]
    ) -> None:
        self._path, self._timeout, self._rest = path, timeout, rest
        self._deadline = time.monotonic() + timeout
        self._http = h11.Connection(h11.CLIENT)
        self._socket = socket.socket(socket.AF_UNIX)
        self._socket.settimeout(timeout)
        try:
            with self._translated():
                self.uid = _connect(self._socket, path)
                headers = [("Host", "engine"), ("Content-Length", "0")]
                request = h11.Request(method=method, target=target, headers=headers)
                self._socket.sendall(self._http.send(request) or b"")
        except BaseException:
            self._socket.close()
            raise

    def head(self) -> h11.Response:
        with self._translated():
            return self._head()

    def head_within(self, seconds: float) -> h11.Response | None:
        """For a reply that may begin at any time."""
        self._deadline = time.monotonic() + seconds
        with self._translated(), suppress(TimeoutError):
            return self._head()
        return None

    def _head(self) -> h11.Response:
        while not isinstance(head := self._next(), h11.Response):
            pass
        return head

    def body(self, most: int) -> bytes:
        data = bytearray()
        with self._translated():
            while isinstance(event := self._next(), h11.Data):
                data += event.data
                if len(data) > most:
                    raise malformed(self._path, f"it is longer than {most} bytes")
        return bytes(data)

    def piece(self, seconds: float) -> bytes:
        """The next part of a body that never ends; nothing if none comes in time."""
        self._deadline = time.monotonic() + seconds
        with self._translated(), suppress(TimeoutError):
            if not isinstance(event := self._next(), h11.Data):
                raise ConnectionResetError
            return bytes(event.data)
        return b""

    def interrupt(self) -> None:
        """Ends another thread's wait."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self._socket.close()

    def _next(self) -> object:
        while (event := self._http.next_event()) is h11.NEED_DATA:
            self._deadline += self._rest(self.uid)
            if (left := self._deadline - time.monotonic()) <= 0:
                raise TimeoutError
            self._socket.settimeout(left)
            data = self._socket.recv(1 << 14)
            self._http.receive_data(data)
            if not data:
                try:
                    return self._http.next_event()  # a body of no stated length ends like this
                except h11.RemoteProtocolError:
                    raise ConnectionResetError from None
        if not isinstance(event, h11.Event) or isinstance(event, h11.ConnectionClosed):
            raise ConnectionResetError
        return event

    @contextmanager
    def _translated(self) -> Iterator[None]:
        path, check = self._path, "start the engine, or see its log"
        try:
            yield
        except FileNotFoundError:
            remedy = "start the engine (for Podman, podman.socket), or correct containers.sockets"
            raise NoSocketError(f"there is no engine socket {path}", remedy) from None
        except TimeoutError:
            raise EngineError(f"{path} did not answer within {self._timeout:g} s", check) from None
        except (ConnectionResetError, BrokenPipeError):
            raise EngineError(f"{path} closed the connection", check) from None
        except OSError as error:
            raise EngineError(f"cannot connect to {path}: {error.strerror}", check) from error
        except h11.RemoteProtocolError:  # its text quotes the reply
            raise malformed(path, "it is not HTTP") from None


def _connect(connection: socket.socket, path: str) -> int:
    """Returns whose engine it is: root's only if both the file and the listener are."""
    handle = os.open(path, os.O_PATH)
    try:
        found = os.fstat(handle)
        if not stat.S_ISSOCK(found.st_mode):
            raise EngineError(f"{path} is not a socket", _NOT_AN_ENGINE)
        # By a link, a user could otherwise have colod talk to any socket on the host.
        if others := {os.lstat(part).st_uid for part in lineage(path)} - {0, found.st_uid}:
            cause = f"user {min(others)} controls the path {path}, and it leads to another user's socket"
            raise EngineError(cause, "name the socket itself in containers.sockets")
        connection.connect(f"/proc/self/fd/{handle}")
    finally:
        os.close(handle)
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
    return found.st_uid or int(_CREDENTIALS.unpack(credentials)[1])
