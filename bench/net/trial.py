"""One run of one arm: BE alone on the link, then a step in the service's load, then both together."""

import io
import json
import math
import os
import socket
import statistics
import subprocess
import sys
import time
from contextlib import ExitStack, closing, redirect_stdout
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import psutil
from pyroute2.iproute import IPRoute

from tests.support import kernel
from tests.support.network import PEER, NetColod, Network
from tests.support.waiting import until

ARMS = ("alone", "unmanaged", "fixed", "colod")
FIXED_PERCENT = 60
CONNECTIONS, SMALL, LARGE = 16, 100, 2800
WARM, IDLE, STEP, ACTIVE = 0.5, 1.0, 1, 2
_SEGMENT, _HEADERS = 1448, 66
_SERVICE = [sys.executable, "-S", str(Path(__file__).with_name("service.py"))]
_PIPES: dict[str, Any] = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}


class Setup(NamedTuple):
    way: str
    rate: int
    bucket: float  # how long a burst the bottleneck lets through, in seconds
    congestion: str
    requests: int  # each second

    @property
    def left(self) -> int:
        """What the service's frames leave of the link, in the direction under test."""
        return self.rate - self.requests * 8 * (LARGE + _HEADERS * math.ceil(LARGE / _SEGMENT))


def trial(setup: Setup, arm: str, seed: int) -> dict[str, Any]:
    with ExitStack() as stack:
        network = stack.enter_context(closing(Network())).connect_through(setup.rate, setup.bucket)
        colod = NetColod(network.host, 'driver = "cgroupfs"\n')
        stack.enter_context(redirect_stdout(io.StringIO()))  # the daemon's log
        stack.callback(colod.close)
        if managed := arm in ("fixed", "colod"):
            band = f"min_percent = {FIXED_PERCENT}\nmax_percent = {FIXED_PERCENT}\n" if arm == "fixed" else ""
            link = f'name = "eth0", egress = {setup.rate}, ingress = {setup.rate}'
            colod.start(f'[net]\ninterfaces = [{{ {link} }}]\n{band}[groups.batch]\nqos = "BE"\n')
        client = _start_service(stack, network, setup, seed)
        device = until(lambda: colod.side(setup.way))["device"] if managed else None
        if arm != "alone":
            receiver = _start_batch(stack, network, colod, setup, managed)
            time.sleep(WARM + IDLE + 0.1)
        before, began, used = psutil.cpu_times(), time.monotonic(), _cpu_seconds(colod)
        print(file=client.stdin, flush=True)
        cut = _time_cut(network, device, setup.left) if arm == "colod" else None
        requests = json.loads(client.communicate(timeout=60)[0])
        result = {
            "p99_ms": _p99([took for due, took in requests if due >= STEP]),
            "step_p99_ms": _p99([took for due, took in requests if due < STEP]),
            "p50_ms": 1000 * statistics.median(took for due, took in requests if due >= STEP),
            "cut_ms": cut,
            "stolen_ms": 1000 * (psutil.cpu_times().steal - before.steal),  # by the hypervisor
        }
        if managed:
            result["daemon_cpu_percent"] = 100 * (_cpu_seconds(colod) - used) / (time.monotonic() - began)
            result["daemon_mb"] = psutil.Process(colod.process.pid).memory_info().rss / 1e6
        if arm != "alone":
            report = json.loads(receiver.communicate(timeout=60)[0])
            steady = WARM + IDLE + 0.1 + STEP
            result["idle_percent"] = 100 * _goodput(report, WARM, WARM + IDLE) / setup.rate
            result["active_percent"] = 100 * _goodput(report, steady, steady + ACTIVE - 0.1) / setup.left
        return result


def _started(stack: ExitStack, process: subprocess.Popen[str]) -> subprocess.Popen[str]:
    stack.enter_context(process)
    stack.callback(process.kill)
    return process


def _tune(end: socket.socket, setup: Setup) -> socket.socket:
    end.setsockopt(socket.SOL_TCP, socket.TCP_CONGESTION, setup.congestion.encode())
    end.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
    return end


def _start_service(stack: ExitStack, network: Network, setup: Setup, seed: int) -> subprocess.Popen[str]:
    sizes = (SMALL, LARGE) if setup.way == "egress" else (LARGE, SMALL)
    near, far = [], []
    with network.peer.socket() as listener:
        _tune(listener, setup).bind((PEER, 0))
        listener.listen()
        for _ in range(CONNECTIONS):
            near.append(stack.enter_context(_tune(network.host.socket(), setup)))
            near[-1].connect(listener.getsockname())
            far.append(stack.enter_context(listener.accept()[0]))
    for ends, role, more in ((near, "serve", ()), (far, "ask", (setup.requests, STEP + ACTIVE, seed))):
        numbers = [end.fileno() for end in ends]
        command = [*_SERVICE, role, ",".join(map(str, numbers)), *map(str, (*sizes, *more))]
        client = _started(stack, subprocess.Popen(command, pass_fds=numbers, **_PIPES))
    assert client.stdout and client.stdout.readline() == "ready\n"
    return client


def _start_batch(
    stack: ExitStack, network: Network, colod: NetColod, setup: Setup, managed: bool
) -> subprocess.Popen[str]:
    """Four streams. Returns the iperf3 that receives them."""
    iperf = ["iperf3", "--json", "--interval", "0.1"]
    server = _started(
        stack, subprocess.Popen([*network.peer.enter, *iperf, "--server", "--one-off"], **_PIPES)
    )
    until(lambda: network.peer.output("ss", "-Hltn", "sport", "5201"))
    command = [
        *iperf,
        "--client",
        PEER,
        "--parallel",
        "4",
        "--length",
        "16K",
        "--congestion",
        setup.congestion,
    ]
    command += ["--time", str(math.ceil(WARM + IDLE + STEP + ACTIVE))] + ["--reverse"] * (
        setup.way == "ingress"
    )
    start = partial(colod.run, "batch") if managed else colod.spawn
    if setup.way == "ingress":
        return start(command, **_PIPES)
    start(command, stdout=subprocess.DEVNULL)
    return server


def _time_cut(network: Network, device: str | None, left: int) -> float:
    """Milliseconds until the kernel shows a ceiling that fits beside the service."""
    start = time.monotonic()

    def watch() -> float:
        with IPRoute() as ip:
            (index,) = ip.link_lookup(ifname=device)
            while time.monotonic() - start < STEP + ACTIVE:
                (top,) = (each for each in ip.get_classes(index) if each["handle"] == 0xC010_0001)
                if 8 * top.get_attr("TCA_OPTIONS").get_attr("TCA_HTB_PARMS")["ceil"] <= left:
                    return 1000 * (time.monotonic() - start)
                time.sleep(0.01)
        return math.inf

    return network.host.call(watch)


def _cpu_seconds(colod: NetColod) -> float:
    return kernel.cpu_seconds(os.listdir(f"/proc/{colod.process.pid}/task")) if colod.process else 0.0


def _p99(seconds: list[float]) -> float:
    return 1000 * statistics.quantiles(seconds, n=100)[-1]


def _goodput(report: dict[str, Any], start: float, end: float) -> float:
    parts = [part["sum"] for part in report["intervals"] if start <= part["sum"]["start"] + 0.05 < end]
    return 8 * sum(part["bytes"] for part in parts) / sum(part["seconds"] for part in parts)
