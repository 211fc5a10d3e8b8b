"""Hadoop's files, and a stand-in for the replies that no real server can be made to give."""

import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from xml.sax.saxutils import escape


def write_site(file, settings):
    file.parent.mkdir(exist_ok=True)
    lines = (
        f"<property><name>{name}</name><value>{escape(str(value))}</value></property>\n"
        for name, value in settings.items()
    )
    file.write_text(f"<configuration>\n{''.join(lines)}</configuration>\n")


class StandIn:
    """One node and its ResourceManager, on loopback. `fault` is the bytes to answer with instead of the latter."""

    def __init__(self):
        self.size, self.containers, self.updates = (4096, 4), [], []
        self.fault, self.faulted = None, 0
        self.scheduler, self.open = "capacityScheduler", True  # whether it shows its settings
        self.used, self.unscheduled = 0, 0  # MB; and for how many more requests the scheduler lacks the node
        stand_in = self

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
                self.wfile.write(stand_in._answer(*self.path.partition("?")[::2], body))

            do_POST = do_GET

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.address = f"127.0.0.1:{self._server.server_port}"
        self.url = f"http://{self.address}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def site(self):
        return {f"yarn.{name}manager.webapp.address": self.address for name in ("node", "resource")}

    def _answer(self, path, query, body):
        if (fault := self.fault) is not None and "/cluster/" in path:
            self.faulted += 1
            return fault
        if body:
            self.updates.append(update := tuple(map(int, re.findall(r">(\d+)<", body))))
            self.size = update[:2]
        resource = dict(zip(("memory", "vCores"), self.size, strict=True))
        replies = {
            "/node/info": {"nodeInfo": {"id": "here:1"}},
            "/node/containers": {
                "containers": {"container": [{"id": name, "state": "RUNNING"} for name in self.containers]}
            },
            "/cluster/info": {"clusterInfo": {"resourceManagerVersion": "3.3.6"}},
            "/cluster/scheduler": {"scheduler": {"schedulerInfo": {"type": self.scheduler}}},
            "/conf": {"property": {"value": "1024" if "-mb" in query else "1"}}
            if "types" not in query and self.open
            else None,
            "/cluster/nodes": {"nodes": None},
            "/cluster/nodes/here:1": {
                "node": {"state": "RUNNING", "numContainers": 0, "totalResource": resource}
                | ({} if self._is_between() else {"usedResource": {"memory": self.used, "vCores": 1}})
            },
            "/cluster/nodes/here:1/resource": resource,
        }
        found = replies.get(path.removeprefix("/ws/v1"))
        return reply(200, json.dumps(found)) if found else reply(404, "{}")

    def _is_between(self):
        self.unscheduled = max(-1, self.unscheduled - 1)
        return self.unscheduled >= 0

    def close(self):
        self._server.shutdown()
        self._server.server_close()


def reply(status, body, *headers):
    return "\r\n".join([f"HTTP/1.0 {status} x", *headers, "", body]).encode()
