"""What the kernel counts as a request, and what it leaves out."""

import random
import ssl
import statistics
import subprocess
import time

import pytest

from tests.support import answering
from tests.support.answering import ask, connect
from tests.support.colod import SLEEP
from tests.support.waiting import holds, until

NAMES = ("plain", "six", "tls", "batch", "caller", "stream", "poll", "multiplexed", "stalled")


@pytest.fixture
def serve(colod):
    """Starts a server in a group. Each has a group of its own, so that one daemon serves a whole test."""
    colod.start("".join(f'[groups.{name}]\nqos = "LS"\n' for name in NAMES) + '[groups.etl]\nqos = "BE"\n')

    def start(group, *more):
        port = answering.free_port()
        colod.run(
            group, answering.command("serve", port, colod.folder / "clock", *more), stderr=subprocess.DEVNULL
        )
        return port

    with connect(start("plain")) as connection:
        until(lambda: ask(connection, "wait 50") and colod.group("plain")["latency_source"])
    return start


def test_requests_are_timed_as_their_client_times_them(colod, serve):
    key = colod.folder / "key"
    options = "-x509", "-subj", "/CN=x", "-newkey", "rsa:2048", "-nodes", "-keyout", key, "-out", key
    subprocess.run(["openssl", "req", *options], check=True, capture_output=True)
    context = ssl.create_default_context(cafile=key)
    ports = serve("six"), serve("tls", key)
    connections = {
        "six": connect(ports[0], "::1"),
        "tls": context.wrap_socket(connect(ports[1]), server_hostname="x"),
        "stalled": connect(serve("stalled")),
    }
    time.sleep(1.5)
    for name, connection in connections.items():
        took = []
        for number in range(100):
            if name == "stalled" and number % 10 == 0:
                connection.sendall(b" ")
                time.sleep(0.1)
            took.append(ask(connection, f"wait {20 if number % 20 == 10 else 4}"))
        connection.close()
        time.sleep(1.1)
        group = colod.group(name)
        assert group["latency_mean_us"] == pytest.approx(statistics.fmean(took) * 1e6, rel=0.1)
        assert 3500 < group["latency_p50_us"] < 5500 and 17_000 < group["latency_p99_us"] < 30_000
        assert (group["latency_source"], group["latency_left_out"]) == ("kernel", {})
    assert colod.group("etl").keys().isdisjoint(["latency_source"])


@pytest.mark.full
def test_neither_a_batch_client_nor_a_call_that_the_service_makes_counts(colod, serve):
    port = serve("batch")
    colod.run("etl", SLEEP)
    time.sleep(1)
    colod.run("etl", answering.command("client", port, "wait 1"))
    with connect(port) as connection:
        holds(lambda: ask(connection, "wait 40"), seconds=2.5, every=0)
    group = colod.group("batch")
    assert group["latency_p50_us"] > 30_000 and 1 < group["requests_per_second"] < 25

    colod.run("caller", answering.command("client", port, "wait 1"))
    until(lambda: colod.group("batch")["requests_per_second"] > 100)
    figures = (
        "requests_per_second",
        "latency_p50_us",
        "latency_p99_us",
        "latency_source",
        "slowdown_percent",
    )
    assert [colod.group("caller")[name] for name in (*figures, "slowdown_range")] == [None] * 6
    assert colod.feature("latency")["signals"]["caller"] == "waits"


@pytest.mark.full
def test_streams_long_polls_and_multiplexed_requests_are_left_out(colod, serve):
    ports = {name: serve(name) for name in ("stream", "poll", "multiplexed")}
    time.sleep(1)
    colod.spawn(answering.command("client", ports["stream"], "stream 200"))
    colod.spawn(answering.command("client", ports["poll"], "wait 400"))
    dice = random.Random(0)
    with connect(ports["multiplexed"]) as connection:
        for _ in range(1200):
            connection.sendall(f"later {dice.uniform(5, 40)}\n".encode())
            time.sleep(dice.expovariate(250))
        groups = {name: colod.group(name) for name in ports}
    for name, kind, least in (
        ("stream", "streams", 12),
        ("poll", "long_polls", 6),
        ("multiplexed", "multiplexed", 300),
    ):
        assert groups[name]["latency_left_out"][kind] >= least
        assert groups[name]["requests_per_second"] * 5 < groups[name]["latency_left_out"][kind] / 3
