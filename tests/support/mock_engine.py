"""An imitation of a container engine on a socket of the test's own, and containers made of plain cgroups."""

import json
import os
import queue
import secrets
import socketserver
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler

from tests.support import kernel


class MockEngine:
    """`replies` replaces the whole reply to requests that start with a key; None there never answers."""

    def __init__(self, path, podman=False):
        self.path = str(path)
        self.containers, self.replies, self.requests = {}, {}, []
        self.late_head = False  # as Podman 5.2, which sends the head of /events with the first event
        self.on_stop = lambda id: 204
        self._headers = "Libpod-Api-Version: 4.3.1\r\n" * podman
        self._feeds = []
        self._closing = threading.Event()
        engine = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                with suppress(OSError):
                    engine._answer(self.command, self.path, self.wfile.write)

            do_POST = do_GET

        self._server = socketserver.ThreadingUnixStreamServer(self.path, Handler)
        self._server.daemon_threads = True
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()

    def add(self, id, pid, name, image="busybox", labels=None, announce=True):
        config = {"Image": image, "Labels": labels, "Env": ["PASSWORD=hunter2"]}
        self.containers[id] = {"Id": id, "Name": f"/{name}", "State": {"Pid": pid}, "Config": config}
        if announce:
            self.announce("start", id)

    def announce(self, action, id):
        self.send(json.dumps({"Type": "container", "Action": action, "Actor": {"ID": id}}).encode() + b"\n")

    def send(self, data):
        """To each reader of events; nothing ends its stream."""
        for feed in self._feeds:
            feed.put(data)

    def close(self):
        self._closing.set()
        self.send(b"")
        self._server.shutdown()
        self._server.server_close()
        with suppress(FileNotFoundError):
            os.unlink(self.path)

    def _answer(self, method, target, write):
        self.requests.append(f"{method} {target}")
        if key := next((key for key in list(self.replies) if target.startswith(key)), None):
            reply = self.replies.get(key)
            self._closing.wait(60) if reply is None else write(reply)
        elif target.startswith("/events"):
            self._feeds.append(feed := queue.SimpleQueue())
            head = f"HTTP/1.1 200 OK\r\n{self._headers}Transfer-Encoding: chunked\r\n\r\n".encode()
            if not self.late_head:
                write(head)
                head = b""
            while data := feed.get():
                write(head + b"%x\r\n%s\r\n" % (len(data), data))
                head = b""
        elif target == "/containers/json":
            write(reply_of([{"Id": id} for id in list(self.containers)], headers=self._headers))
        elif target == "/_ping":
            write(reply_of(b"OK", headers=self._headers))
        elif (id := target.split("/")[2]) not in self.containers:
            write(reply_of({"message": "no such container"}, 404, self._headers))
        elif method == "POST":
            write(reply_of(b"", self.on_stop(id), self._headers))
        else:
            write(reply_of(self.containers[id], headers=self._headers))


def reply_of(body, status=200, headers=""):
    data = body if isinstance(body, bytes) else json.dumps(body).encode()
    return f"HTTP/1.1 {status} X\r\n{headers}Content-Length: {len(data)}\r\n\r\n".encode() + data


class Boxed:
    """A process of the test's in a cgroup named like a container's. It goes with the daemon's own cgroups."""

    def __init__(self, colod, command, parent=None, owner=0):
        self.id = secrets.token_hex(32)
        self.path = f"{parent or f'/{colod.prefix}_engine{owner}'}/{self.id}"
        self.process = colod.spawn(command)
        self.pid = self.process.pid
        for mount in {kernel.mount(name).resolve() for name in ("", "cpu", "cpuacct")}:
            (folder := mount / self.path[1:]).mkdir(parents=True)
            (folder / "cgroup.procs").write_text(str(self.pid))
            for each in (folder, folder.parent) if owner else ():
                os.chown(each, owner, owner)
