"""A `latency_from` page that is wrong in each way. One daemon has them all."""

import http.server
import threading
import time
from contextlib import suppress

import pytest

from tests.support import answering
from tests.support.colod import SLEEP
from tests.support.waiting import until

WHOLE = 'x_bucket{{le="0.1"}} {0}\nx_bucket{{le="+Inf"}} {0}\nx_sum {0}e-2\n'
CAUSES = {
    "unreachable": "cannot reach its page: Connection refused",
    "missing": "status 404",
    "moved": "status 302",
    "silent": "takes over 2 s",
    "trickle": "takes over 2 s",
    "huge": "larger than 8 MiB",
    "binary": "line too long",
    "malformed": "malformed",
    "other": "has no histogram x",
    "reset": "was reset",
    "slow": "too long to read for trials",
}


class Page(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        kind, count = self.path[1:], int(time.monotonic() * 100)
        time.sleep({"silent": 3, "slow": 0.5}.get(kind, 0))
        pieces = {
            "trickle": (time.sleep(0.3) or b"#\n" for _ in range(20)),
            "huge": [b"y 1\n" * 2**18] * 9,
            "binary": [b"\xff" * 2**20],
            "malformed": [b'x_bucket{le="1"} many\n'],
            "other": [b"y 1\n"],
            "reset": [WHOLE.format(count % 300).encode()],
        }.get(kind, [WHOLE.format(count).encode()])
        with suppress(OSError):
            self.send_response({"missing": 404, "moved": 302}.get(kind, 200))
            self.end_headers()
            self.wfile.writelines(pieces)

    def log_message(self, *_):
        pass


@pytest.fixture
def port():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Page) as server:
        threading.Thread(target=server.serve_forever).start()
        yield server.server_port
        server.shutdown()


def test_each_fault_shows_in_status_and_delays_neither_the_loop_nor_a_good_page(colod, port):
    def group(name):
        url = f"http://127.0.0.1:{answering.free_port() if name == 'unreachable' else port}/{name}"
        return f'[groups.{name}]\nqos = "LS"\nlatency_from = {{ url = "{url}", histogram = "x" }}\n'

    colod.start("".join(map(group, [*CAUSES, "good"])))
    for name in (*CAUSES, "good"):
        colod.run(name, SLEEP)
    began, ticks = time.monotonic(), colod.status()["ticks"]
    for name, cause in CAUSES.items():
        until(lambda name=name, cause=cause: cause in colod.feature("latency")["problems"].get(name, ""))
    assert colod.feature("latency")["state"] == "degraded"
    assert "good" not in colod.feature("latency")["problems"]
    until(lambda: colod.group("good")["requests_per_second"] == pytest.approx(100, rel=0.2))
    assert colod.group("good")["latency_mean_us"] == 10_000
    assert colod.group("huge")["latency_p50_us"] is None
    assert colod.status()["ticks"] - ticks >= int(time.monotonic() - began) - 1
