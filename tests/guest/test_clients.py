"""The socket and the metrics port under clients that behave badly. All the tests share one daemon."""

import os
import resource
import select
import socket
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from colod.api import server
from colod.record.metrics import listener
from tests.support import clients, hoststate, kernel
from tests.support.clients import ask, connect, crowd, process_of, reply, request
from tests.support.colod import SLEEP, Colod
from tests.support.waiting import until

pytestmark = pytest.mark.guests("v2")

ALLOWED, MANAGER, MATCHED, STRANGER = 4001, 4002, 4003, 5000
PORT = 19842
SECRET = "hunter2"
CONFIG = f"""[metrics]
listen = {PORT}
[probes]
enabled = false
[latency]
enabled = false
[groups.web]
qos = "LS"
allow_users = [{ALLOWED}]
[groups.etl]
qos = "BE"
manager = {{ user = {MANAGER} }}
match = [{{ user = {MATCHED}, cmdline = "password=" }}]
take_from = ["*"]
"""
CAPACITY, STREAM, SCRAPE = (request("GET", path) for path in ("/v1/capacity", "/v1/stream", "/metrics"))
HEAD = b"POST /v1/jobs HTTP/1.1\r\nHost: x\r\n"
BAD = {
    b"GET /" + b"x" * 100_000: 413,
    HEAD + b"a: b\r\n" * 10_000: 413,
    HEAD + b"Transfer-Encoding: chunked\r\n\r\nffffffff\r\n" + b"x" * 100_000: 413,
    HEAD + b"Content-Length: " + b"9" * 5000 + b"\r\n\r\n": 400,
    HEAD + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n": 400,
    HEAD + b"Content-Length: 9000\r\n\r\n" + b"[" * 9000: 400,
    HEAD + b'Content-Length: 14\r\n\r\n{"group":"\xff\x00"}': 400,
    b"\x16\x03\x01\x02\x00\x01\x00": 400,  # the start of TLS
    b"GET /v1/events?after=%ff%00 HTTP/1.0\r\n\r\n": 400,
}
STANDING = ("cgroup.procs", "cgroup.freeze", "freezer.state", "cpu.idle", "cpu.weight", "cpu.shares")


@pytest.fixture(scope="module")
def daemon():
    colod, limits = Colod(), resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))
    try:
        colod.start(CONFIG)
        until(lambda: colod.status()["ticks"] > 3)  # by then, it holds the files that it reads at each tick
        yield colod
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
        print(colod.close())


@pytest.fixture
def watch(daemon, request):
    """Whatever the clients did, the loop ticked meanwhile, and descriptors and memory come back."""
    made = clients.Watch(daemon)
    yield made
    until(lambda: made.more_descriptors() < 10, timeout=90)
    print(f"{request.node.name}: {made.summary()}")
    assert len(made.tick_gaps()) > 2
    assert made.more_mib() < 20
    assert "Traceback" not in daemon.log.read_text()


def matched_job(daemon):
    """A process with secrets, once the reconciler has made a job of it."""
    command = ["sh", "-c", "sleep 1000; exit", f"password={SECRET}"]
    process = daemon.spawn(command, user=MATCHED, env={"TOKEN": SECRET, "PATH": os.defpath})
    until(lambda: daemon.prefix in kernel.cgroup_of(process.pid), timeout=90)
    return process, os.path.basename(kernel.cgroup_of(process.pid))


def still_serves(daemon):
    """The loop, the reconciler and explain's thread all get on."""
    ticks = daemon.status()["ticks"]
    assert daemon.post("pause")["paused"] and not daemon.post("resume")["paused"]
    assert daemon.get("explain?target=etl")["name"] == "etl"
    assert ask(daemon.socket, request("GET", "/v1/manager", group="etl"), MANAGER)[0] == 200
    until(lambda: daemon.status()["ticks"] > ticks + 3, every=0.5)


def state(daemon, pids):
    status = daemon.status()
    return {
        "paused": status["paused"],
        "jobs": {group["name"]: group["jobs"] for group in status["groups"]},
        "manager": daemon.get("manager?group=etl"),
        "events": [e for e in daemon.events() if e["kind"].startswith(("pause", "re", "evict"))],
        "processes": [hoststate.of_process(pid) for pid in pids],
        "cgroups": {
            f"{folder}/{name}": Path(folder, name).read_text()
            for top in kernel.leftovers(daemon.prefix)
            for folder, _, names in os.walk(top)
            for name in set(STANDING).intersection(names)
        },
    }


def settled(daemon, pids):
    """The state, once it has outlasted a pass of the reconciler: a new job gets its settings one by one."""
    earlier, later = None, state(daemon, pids)
    while later != earlier:
        time.sleep(2.5)
        earlier, later = later, state(daemon, pids)
    return later


@pytest.mark.guests("v2", full=["v1"])
def test_a_stranger_gains_nothing_by_any_route(daemon, watch):
    (victim, job), own = matched_job(daemon), daemon.spawn(SLEEP, user=STRANGER)
    until(lambda: daemon.group("etl")["job_count"] == 1)
    # A route that needs arguments and has none here answers 400, which fails the test.
    attempts = {
        ("POST", "/v1/jobs"): [{"group": "web"}, {"group": "etl"}]
        + [{"group": "etl", "pid": pid} for pid in (1, daemon.process.pid, victim.pid, own.pid)],
        ("POST", "/v1/evictions"): [{"job": job, "now": True}],
        ("GET", "/v1/evictions"): [{"job": job}],
        ("GET", "/v1/explain"): [{"target": target} for target in ("etl", job, own.pid, victim.pid)],
        ("GET", "/v1/manager"): [{"group": "etl"}],
        ("POST", "/v1/manager/claim"): [{"group": "etl", "notice": 1}],
        ("POST", "/v1/manager/act"): [{"group": "etl", "notice": 1, "job": job, "action": "kill"}],
        ("POST", "/v1/manager/order"): [{"group": "etl", "last": [job]}],
    }
    served = clients.routes(daemon.socket)
    assert attempts.keys() <= set(served)
    requests = [request(*route, **fields) for route in served for fields in attempts.get(route, [{}])]
    reads = [data for data in requests if data.startswith(b"GET")]
    private = [request("GET", "/v1/manager", group="etl"), request("GET", "/v1/explain", target=victim.pid)]

    daemon.configure(CONFIG + '[groups.reloaded]\nqos = "BE"\n')
    before = settled(daemon, (victim.pid, own.pid))
    with process_of(STRANGER, lambda: {data: ask(daemon.socket, data) for data in requests}) as result:
        replies = result()
    assert {data: status for data, (status, _) in replies.items()} == {
        data: 200 if data in reads and data not in private else 403 for data in requests
    }
    assert state(daemon, (victim.pid, own.pid)) == before
    daemon.configure(CONFIG)

    texts = [text for _, text in replies.values()] + [ask(daemon.socket, data)[1] for data in private]
    daemon.post("evictions", job=job, now=True)
    until(lambda: daemon.events("evict.end"), timeout=90, every=0.3)
    texts += [str(daemon.events()).encode(), daemon.log.read_bytes(), ask(PORT, SCRAPE)[1]]
    assert any(b"groups.etl.match[0]" in text for text in texts)
    assert not [text for text in texts if SECRET.encode() in text or b"sleep 1000" in text]
    daemon.end(victim, own)


@pytest.mark.full
@pytest.mark.parametrize("users", [1, 20])
def test_a_thousand_at_once_keep_out_neither_root_nor_a_manager(daemon, watch, users):
    with crowd(daemon.socket, [STRANGER + n % users for n in range(1000)], b"GET /v1/sta") as silent:
        still_serves(daemon)
        assert watch.more_descriptors() < min(users * server.MAX_CLIENTS_PER_USER, server.MAX_CLIENTS) + 20
        assert Counter(reply(client)[0] for client in silent).keys() == {408, 503}
    assert ask(daemon.socket, CAPACITY, STRANGER)[0] == 200


@pytest.mark.full
def test_oversized_malformed_and_slow_clients_are_turned_away(daemon, watch):
    assert {data: ask(daemon.socket, data, STRANGER)[0] for data in BAD} == BAD
    with connect(daemon.socket, STRANGER, b"GET /") as dripping:
        with suppress(ConnectionError):
            while True:
                dripping.send(b"x")
                time.sleep(0.2)
        assert reply(dripping)[0] == 408

    for _ in range(250):  # until the events are more than a socket's buffer holds
        daemon.configure(f"{'x' * 2000} = 1")
        assert ask(daemon.socket, request("POST", "/v1/reload"))[0] == 400
    daemon.reload(CONFIG)
    events = request("GET", "/v1/events", limit=1000)
    whole, hung_up = len(ask(daemon.socket, events, STRANGER)[1]), select.poll()
    with crowd(daemon.socket, [STRANGER + n % 4 for n in range(60)], events) as deaf:
        still_serves(daemon)
        for client in deaf:
            hung_up.register(client, select.POLLHUP)
        until(lambda: len(hung_up.poll(0)) == len(deaf), timeout=120)
        sizes = [len(reply(client)[1]) for client in deaf]
        assert 0 < min(sizes) <= max(sizes) < whole, sizes


@pytest.mark.full
def test_streams_have_a_limit_and_leave_room_for_requests(daemon, watch):
    users = range(STRANGER, STRANGER + server.MAX_STREAMS // server.MAX_STREAMS_PER_USER)
    with ExitStack() as stack:
        for uid in users:
            streams = stack.enter_context(crowd(daemon.socket, [uid] * server.MAX_STREAMS_PER_USER, STREAM))
            assert {reply(stream)[0] for stream in streams} == {200}
            if uid == STRANGER:
                assert b"too many streams" in ask(daemon.socket, STREAM, uid)[1]
        assert b"too many streams" in ask(daemon.socket, STREAM, users.stop)[1]
        assert [ask(daemon.socket, STREAM, uid)[0] for uid in (0, MANAGER, ALLOWED)] == [200] * 3
        assert ask(daemon.socket, CAPACITY, STRANGER)[0] == 200
        still_serves(daemon)
    until(lambda: ask(daemon.socket, STREAM, STRANGER)[0] == 200, timeout=90, every=1)


@pytest.mark.full
def test_floods_of_requests_and_of_connections_starve_no_thread(daemon, watch):
    costly = [request("GET", path) for path in ("/v1/status", "/v1/usage", "/v1/history", "/v1/load")]
    costly += [
        request("GET", "/v1/explain", target="no-such.service"),
        request("POST", "/v1/jobs", group="web"),
    ]
    with ExitStack() as stack:
        for uid in (STRANGER, STRANGER + 1):
            stack.enter_context(process_of(uid, lambda: clients.flood(daemon.socket, costly * 10)))
        until(lambda: watch.more_descriptors() > 100)
        still_serves(daemon)
        daemon.end(matched_job(daemon)[0])
        assert ask(daemon.socket, CAPACITY, STRANGER + 2)[0] == 200
    with process_of(STRANGER, lambda: clients.knock(daemon.socket)):
        until(lambda: backlog_is_full(daemon.socket), timeout=90)
        assert daemon.status()["ticks"]


def backlog_is_full(path):
    with socket.socket(socket.AF_UNIX) as client:
        client.setblocking(False)
        return client.connect_ex(path) != 0


@pytest.mark.full
def test_the_metrics_port_outlasts_the_same(daemon, watch):
    def held_by_the_kernel():
        rows = map(str.split, Path("/proc/net/tcp").read_text().splitlines())
        return [row for row in rows if row[1].endswith(f":{PORT:04X}") and int(row[4][:8], 16)]

    until(lambda: daemon.feature("metrics")["listen"])
    for data in BAD:
        assert ask(PORT, data)[0] in (0, 400, 404)  # a reset may overtake the refusal
    for method, path in clients.routes(daemon.socket):
        assert ask(PORT, request(method, path))[0] == (200 if path == "/metrics" else 404)
    with ExitStack() as stack:
        deaf = stack.enter_context(socket.socket())
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        deaf.connect(("127.0.0.1", PORT))
        deaf.sendall(SCRAPE)
        until(held_by_the_kernel)
        with ExitStack() as thousand:
            for _ in range(1000):
                client = thousand.enter_context(socket.socket())
                client.setblocking(False)
                client.connect_ex(("127.0.0.1", PORT))
            until(
                lambda: len(psutil.Process(daemon.process.pid).net_connections("tcp")) > listener.MOST_CLIENTS
            )
            still_serves(daemon)
            assert watch.more_descriptors() < listener.MOST_CLIENTS + 20
            assert b"colod_ticks_total" in ask(PORT, SCRAPE)[1]
        until(lambda: not held_by_the_kernel(), timeout=60, every=0.5)
