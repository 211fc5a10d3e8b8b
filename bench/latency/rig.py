"""A server under colod, its client outside every group, and batch jobs in colod's care or in a plain cgroup."""

import array
import bisect
import os
import signal
import socket
import subprocess
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from bench.cpu.static import cgroup
from bench.latency.programs import BUILT, Server, job
from tests.support import kernel
from tests.support.answering import free_port
from tests.support.colod import CPU_ONLY, Colod
from tests.support.waiting import until

GROUPS = '[groups.web]\nqos = "LS"\n[groups.batch]\nqos = "BE"\n'
CPUS = len(os.sched_getaffinity(0))
Process = subprocess.Popen[bytes]


class Load(NamedTuple):
    rate: float = 1000  # 0: a closed loop
    connections: int = 8
    bursts: tuple[float, float] = (0, 0)  # in a closed loop, the first is the rest after each reply


class Span(NamedTuple):
    start: float
    end: float
    batch: float  # cores
    spare: float  # those that the service and its client left


def send(processes: Sequence[Process], sign: int) -> None:
    for process in processes:
        os.killpg(process.pid, sign)


class Rig:
    def __init__(self, stack: ExitStack, config: str, forced: str) -> None:
        self.users, self.static = (stack.enter_context(cgroup(role)) for role in ("users", "static"))
        self.colod = Colod(forced=forced)
        stack.callback(self.colod.close)
        self.colod.start(config)
        self.static.idle()  # on v2, its slices have switched the controller on by now
        self._output = self.colod.folder / "latencies"
        self._client: Process | None = None

    def serve(self, make: Callable[[Path, int], Server], load: Load, pinned: bool = False) -> None:
        port = free_port()
        server, script = make(self.colod.folder, port), self.colod.folder / "script"
        pin = ["taskset", "-c", str(min(os.sched_getaffinity(0)))] * pinned
        self.colod.run(
            "web", [*pin, *server.command], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, cwd="/"
        )
        until(lambda: socket.create_connection(("127.0.0.1", port)).close() or True)
        time.sleep(1)  # PostgreSQL listens before it is ready
        script.write_bytes(server.script())
        kind = "tls" if server.tls else "tcp"
        arguments = (
            BUILT / "latency-client",
            port,
            kind,
            load.connections,
            script,
            self._output,
            load.rate,
            *load.bursts,
        )
        self._client = self.colod.spawn(self.users.command([*pin, *map(str, arguments)]))
        until(lambda: self._output.stat().st_size and not self.colod.feature("probes").get("loading"))
        paths = (kernel.directory("", self.colod.top(name)) for name in ("web", "batch"))
        self._accounts = [*paths, self.users.paths[-1], self.static.paths[-1]]

    def managed(self, names: Sequence[str]) -> list[Process]:
        return [
            self.colod.run("batch", job(name, self.colod.folder), stdout=subprocess.DEVNULL) for name in names
        ]

    def unmanaged(self, names: Sequence[str]) -> list[Process]:
        commands = (self.static.command(job(name, self.colod.folder)) for name in names)
        return [self.colod.spawn(command, stdout=subprocess.DEVNULL) for command in commands]

    def measure(self, seconds: float) -> Span:
        def used() -> list[float]:
            return [int((path / "cpu.stat").read_text().split()[1]) / 1e6 for path in self._accounts]

        start, before = time.monotonic(), used()
        time.sleep(seconds)
        end = time.monotonic()
        service, managed, users, static = (
            (new - old) / (end - start) for new, old in zip(used(), before, strict=True)
        )
        return Span(start, end, managed + static, CPUS - service - users)

    def latencies(self, spans: Sequence[Span]) -> list[list[float]]:
        """In microseconds, of the requests that fell due in each span."""
        time.sleep(1.5)
        assert self._client and self._client.poll() is None, "the client has ended"
        data = self._output.read_bytes()
        numbers = array.array("d", data[: len(data) // 16 * 16])
        records = sorted(zip(numbers[::2], numbers[1::2], strict=True))
        ends = (
            (bisect.bisect(records, (span.start,)), bisect.bisect(records, (span.end,))) for span in spans
        )
        return [[took * 1e6 for _, took in records[first:last]] for first, last in ends]

    def daemon_stopped(self) -> AbstractContextManager[None]:
        """So that it neither acts on another arm's turn, nor learns from it."""
        return self._signalled(signal.SIGSTOP, signal.SIGCONT)

    def daemon_running(self) -> AbstractContextManager[None]:
        return self._signalled(signal.SIGCONT, signal.SIGSTOP)

    @contextmanager
    def _signalled(self, first: int, last: int) -> Iterator[None]:
        self.colod.process.send_signal(first)
        try:
            yield
        finally:
            self.colod.process.send_signal(last)

    def end_client(self) -> None:
        """Before its server, or it would complain."""
        self.colod.end(*filter(None, [self._client]))

    def holds(self) -> list[dict[str, Any]]:
        return list(self.colod.feature("latency")["holds"])


@contextmanager
def rig(config: str = GROUPS, forced: str = CPU_ONLY) -> Iterator[Rig]:
    with ExitStack() as stack:
        yield (made := Rig(stack, config, forced))
        made.end_client()
