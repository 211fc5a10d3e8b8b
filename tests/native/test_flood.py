"""Requests that cost a client nothing and the daemon a lot, at the size for which colod is built."""

import time
from contextlib import ExitStack

import pytest

from tests.support import clients
from tests.support.clients import ask, process_of, request
from tests.support.colod import SLEEP
from tests.support.waiting import until

STRANGER = 5000
CONFIG = '[cpu]\nmode = "threshold"\n[probes]\nenabled = false\n' + "".join(
    f'[groups.g{n}]\nqos = "{"BE" if n % 2 else "LS"}"\n' for n in range(500)
)
COSTLY = [
    request("GET", "/v1/status"),
    request("GET", "/v1/usage"),
    request("GET", "/v1/events", limit=1000),
    request("GET", "/v1/explain", target="g" * 256),
    request("POST", "/v1/jobs", group="g0"),
]


@pytest.mark.full
def test_strangers_who_flood_500_groups_leave_the_loop_the_reconciler_and_root_their_time(colod):
    colod.start(CONFIG)
    until(lambda: colod.status()["ticks"] > 10, every=1)
    watch = clients.Watch(colod)
    time.sleep(5)
    print("idle:", watch.summary())
    watch, waits = clients.Watch(colod), []
    with ExitStack() as stack:
        for uid in range(STRANGER, STRANGER + 4):
            stack.enter_context(process_of(uid, lambda: clients.flood(colod.socket, COSTLY * 12)))
        for _ in range(15):
            time.sleep(1)
            began = time.monotonic()
            assert ask(colod.socket, request("GET", "/v1/capacity"))[0] == 200
            waits.append(time.monotonic() - began)
        print("flooded:", watch.summary(), f"; root waited {max(waits):.3f} s at most")
        assert watch.more_descriptors() > 200
        assert watch.cores() < 0.7  # without a limit, they fill one
        assert colod.get("explain?target=g1")["name"] == "g1"
        colod.run("g1", SLEEP)
    until(lambda: watch.more_descriptors() < 5, timeout=90)
    assert watch.more_mib() < 30
