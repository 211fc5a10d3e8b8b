"""The metrics' spelling and bounds, the TCP listener, and the files for Prometheus and Grafana."""

import re
import socket
import subprocess
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from colod.config import Config, Group, Qos
from colod.config.history import Address
from colod.control.probes.figures import figures
from colod.errors import ConfigError
from colod.record.metrics import listener
from colod.record.metrics.exposition import render
from colod.record.metrics.families import FAMILIES
from colod.record.metrics.replies import Replies
from tests.support.history import DASHBOARD, ETC, MARKUP, RULES, fetch, free_port, metrics_named, samples

NAMES = {family.name for family in FAMILIES}


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def page(count, name="d"):
    """With this many groups, disks and links. The last group is the only service."""
    groups = {f"g{n:04}": Group(Qos.LS if n == count - 1 else Qos.BE) for n in range(count)}
    side = {"rate": 800, "ceiling": None, "be_used": 80, "others_used": 8}
    status = {"version": "1", "driver": "systemd", "cgroups": "v2", "drift_repairs": {}}
    status["groups"] = [figures(()) | {"name": n, "qos": g.qos, "cpu_used": 0.5} for n, g in groups.items()]
    status["features"] = {
        "io": {"state": "active", "disks": [{"name": f"{name}{n}", "wait_ms": 2} for n in range(count)]},
        "net": {
            "state": "off",
            "links": [{"name": f"{name}{n}", "egress": side, "ingress": None} for n in range(count)],
        },
    }
    status["features"]["resctrl"] = {"state": "active", "classes": {"BE": {"cache_percent": 30}}}
    status["groups"][-1]["burst"] = [{"extra": 0.5}, {"extra": 1}]
    capacity = {"cpu": {"others_now": 2, "be_used": 1}}
    return render(FAMILIES, Replies(Config(groups=groups), status, capacity, Counter(), {})).decode()


def test_series_are_bounded_services_come_first_and_the_unknown_is_absent():
    many, most = samples(page(200)), samples(page(1000))
    assert len(many) == len(most) < 600
    assert (most['colod_omitted{kind="groups"}'], most['colod_omitted{kind="disks"}']) == (900, 968)
    assert most['colod_group_runq_target_seconds{group="g0999",qos="LS"}'] == 0.001
    assert most['colod_cpu_used_cores{qos="SYSTEM"}'] == 1.5
    assert most['colod_link_bytes_per_second{link="d0",direction="egress",work="be"}'] == 10
    assert most['colod_resctrl_share_ratio{qos="BE",resource="cache"}'] == 0.3
    assert most['colod_group_burst_cores{group="g0999",qos="LS"}'] == 1.5
    assert not [series for series in most if re.search("p99|ceiling|ingress", series)]


def test_any_name_stays_a_label():
    text = page(1, MARKUP + "\\\udcffé")
    promtool("check", "metrics", text=text)
    assert len(samples(text)) == len(samples(page(1)))
    assert r"""disk="<img src=x onerror=alert(1)>\"'&\\x1b[31m\\n</title></svg>\\\\udcffé0"} 0.002""" in text


def test_every_alert_fires_on_its_cause_and_on_nothing_else():
    promtool("test", "rules", Path(__file__).with_name("alerts.yml"))
    assert RULES.read_text().count("- alert:") == 13


def test_the_rules_the_dashboard_and_the_manual_name_only_metrics_that_exist():
    for file in (RULES, DASHBOARD):
        assert set() < metrics_named(file.read_text()) <= NAMES
    assert metrics_named((ETC.parent / "docs/metrics.md").read_text()) == NAMES


@pytest.mark.parametrize(
    ("spelled", "meant"),
    [
        ("9842", "127.0.0.1:9842"),
        ('"localhost:9842"', "127.0.0.1:9842"),
        ('":9842"', "0.0.0.0:9842"),
        ('"[::1]:9842"', "[::1]:9842"),
    ],
)
def test_addresses(read_config, spelled, meant):
    assert str(read_config(f"[metrics]\nlisten = {spelled}\n").metrics.listen) == meant


@pytest.mark.parametrize(
    "spelled", ["true", "80", '"10.0.0.1"', '"example:9842"', '"::1"', '"1.2.3.4:99999"']
)
def test_what_is_no_address_is_refused(read_config, spelled):
    with pytest.raises(ConfigError, match=r"metrics\.listen: .*127\.0\.0\.1:9842"):
        read_config(f"[metrics]\nlisten = {spelled}\n")


def connect(port):
    return socket.create_connection(("127.0.0.1", port), timeout=30)


def ask(port, request):
    with connect(port) as client:
        client.sendall(request)
        return client.makefile("rb").read()


def test_the_listener_only_lets_metrics_be_read_and_frees_its_port():
    port = free_port()
    with closing(listener.Listener(Address("127.0.0.1", port), lambda: b"page")):
        for line, start, end in (
            (b"GET /metrics?x=1", b"200", b"\r\n\r\npage"),
            (b"HEAD /metrics", b"200", b"\r\n\r\n"),
            (b"POST /metrics", b"405", b"read.\n"),
            (b"GET /v1/status", b"404", b"here.\n"),
            (b"POST /v1/pause", b"404", b"here.\n"),
            (b"\xff\x00", b"400", b"long.\n"),
        ):
            reply = ask(port, line + b" HTTP/1.1\r\nHost: x\r\n\r\n")
            assert reply.startswith(b"HTTP/1.1 " + start) and reply.endswith(end)
        assert b" 400 " in ask(port, b"GET /" + b"x" * listener.MOST_REQUEST_BYTES)
    with pytest.raises(ConnectionRefusedError):
        connect(port)


def test_slow_clients_lock_nobody_out_and_are_not_kept(monkeypatch):
    port = free_port()
    monkeypatch.setattr(listener, "CLIENT_SECONDS", 600)
    with ExitStack() as stack:
        stack.enter_context(closing(listener.Listener(Address("127.0.0.1", port), lambda: bytes(16 << 20))))
        silent = [stack.enter_context(connect(port)) for _ in range(listener.MOST_CLIENTS + 2)]
        assert len(fetch(port, "/metrics")) == 16 << 20
        assert [client.recv(1) for client in silent[:3]] == [b""] * 3

        monkeypatch.setattr(listener, "CLIENT_SECONDS", 0.3)
        deaf, halting = (stack.enter_context(connect(port)) for _ in range(2))
        deaf.sendall(b"GET /metrics HTTP/1.1\r\nHost: x\r\n\r\n")
        halting.sendall(b"GET /met")
        assert halting.recv(1) == b""
        assert len(deaf.makefile("rb").read()) < 16 << 20
