"""The service manager's readiness and watchdog protocol."""

import os
import socket
from contextlib import suppress


class Notifier:
    """Does nothing unless systemd started this process and asked to be told."""

    def __init__(self) -> None:
        # Removed, so that helpers and hooks cannot speak for the daemon.
        address = os.environ.pop("NOTIFY_SOCKET", "")
        self._address = "\0" + address[1:] if address.startswith("@") else address
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM | socket.SOCK_NONBLOCK)
        self._interval = int(os.environ.pop("WATCHDOG_USEC", "0")) / 1e6 / 4
        self._due = 0.0

    def send(self, message: str) -> None:
        if self._address:
            with suppress(OSError):
                self._socket.sendto(message.encode(), self._address)

    def feed(self, now: float) -> None:
        if self._interval and now >= self._due:
            self._due = now + self._interval
            self.send("WATCHDOG=1")
