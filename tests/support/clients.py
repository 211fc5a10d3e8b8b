"""Clients of any user for a socket that the test itself serves, and what they do to the daemon behind it."""

import json
import os
import pickle
import selectors
import signal
import socket
import time
import traceback
from contextlib import ExitStack, contextmanager, suppress
from itertools import pairwise
from pathlib import Path
from urllib.parse import urlencode

import psutil

from colod.record.history.reader import Reader
from colod.record.history.records import Tick

PATIENCE = 120


def request(method, path, **fields):
    query, body = (f"?{urlencode(fields)}", "") if method == "GET" else ("", json.dumps(fields))
    return f"{method} {path}{query} HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode()


def connect(address, uid=0, data=b""):
    """To a path, as that user, or to a port on loopback."""
    client = socket.socket(socket.AF_UNIX if isinstance(address, str) else socket.AF_INET)
    own = os.geteuid()
    os.seteuid(uid or own)
    try:
        client.connect(address if isinstance(address, str) else ("127.0.0.1", address))
    finally:
        os.seteuid(own)
    client.settimeout(PATIENCE)
    with suppress(ConnectionError):  # a refusal may come first
        client.sendall(data)
    return client


def reply(client):
    """The status, and all that was sent up to the end or to a stream's first line. 0 if nothing was."""
    data = b""
    with suppress(ConnectionError):
        while not (b"x-ndjson" in data and b"}\n" in data) and (more := client.recv(1 << 16)):
            data += more
    return int(data[9:12] or 0), data


def ask(address, data, uid=0):
    with connect(address, uid, data) as client:
        return reply(client)


@contextmanager
def crowd(address, uids, data=b""):
    """One open connection for each entry."""
    with ExitStack() as stack:
        yield [stack.enter_context(connect(address, uid, data)) for uid in uids]


def routes(path):
    """Every method and path that the daemon serves, by its own account."""

    def error(method, at):
        return json.loads(ask(path, request(method, at))[1].partition(b"\r\n\r\n")[2])

    return [
        (method, at)
        for at in error("GET", "/")["hint"].split(", ")
        for method in error("OPTIONS", at)["error"].partition(" takes ")[2].split(" or ")
    ]


@contextmanager
def process_of(uid, work):
    """Runs `work` in a process that is wholly that user's. Gives a function that waits for its result."""
    results, to_parent = os.pipe()
    if (pid := os.fork()) == 0:
        try:
            os.setgroups([])
            os.setgid(uid)
            os.setuid(uid)
            with open(to_parent, "wb") as stream:
                pickle.dump(work(), stream)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(0)
    os.close(to_parent)
    try:
        with open(results, "rb") as stream:
            yield lambda: pickle.load(stream)
    finally:
        os.kill(pid, signal.SIGKILL)
        os.waitpid(pid, 0)


def flood(address, requests):
    """Keeps each request open at all times, and never returns."""
    waiting = selectors.DefaultSelector()
    for data in requests:
        waiting.register(connect(address, data=data), selectors.EVENT_READ, data)
    while True:
        for key, _ in waiting.select():
            waiting.unregister(key.fileobj)
            with key.fileobj as client:
                reply(client)
            waiting.register(connect(address, data=key.data), selectors.EVENT_READ, key.data)


def knock(path):
    """Connects and hangs up as fast as it can, so that the backlog stays full. Never returns."""
    while True:
        with socket.socket(socket.AF_UNIX) as client:
            client.connect(path)


class Watch:
    """What has become of a daemon since this was made."""

    def __init__(self, colod):
        self._colod, self._process = colod, psutil.Process(colod.process.pid)
        self._began, self._cpu = time.time(), self._cpu_seconds()
        self._descriptors, self._resident = self._process.num_fds(), self._process.memory_info().rss

    def _cpu_seconds(self):
        return sum(self._process.cpu_times()[:2])

    def cores(self):
        return (self._cpu_seconds() - self._cpu) / (time.time() - self._began)

    def more_descriptors(self):
        return self._process.num_fds() - self._descriptors

    def more_mib(self):
        return (self._process.memory_info().rss - self._resident) / 2**20

    def tick_gaps(self):
        """In seconds, from the daemon's own history."""
        rows = Reader(Path(self._colod.get("history")["folder"])).rows("inputs", self._began, time.time())
        return [later - earlier for earlier, later in pairwise(r.at for r in rows if isinstance(r, Tick))]

    def summary(self):
        cores, gaps = self.cores(), self.tick_gaps()
        return (
            f"{len(gaps)} ticks in {time.time() - self._began:.1f} s, the longest gap {max(gaps):.2f} s; "
            f"{cores:.2f} cores; {self.more_mib():+.1f} MiB"
        )
