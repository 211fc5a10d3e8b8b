"""Runs one day on a stage: starts the service, its users and the batch work, and takes notes."""

import array
import itertools
import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from signal import SIGKILL
from typing import Any, Protocol

import psutil

from bench.day import shape, summary
from bench.day.shape import KEYS, SERVICE_PORT, SINK_PORT, WARM_UP, Host, Worker
from bench.day.tables import TableQueue
from tests.support.network import HOST, PEER, Network
from tests.support.waiting import until

PROGRAMS = Path(__file__).resolve().parents[2] / "build/lab"
_BUCKET_SECONDS = 0.001


class Stage(Protocol):
    """One arm on one kind of host."""

    folder: Path
    drive: str
    has_batch_work: bool
    tables_mib: int | None  # how much the tables may hold at a time, if the arm fixes that

    def start_service(self, command: list[str]) -> None: ...

    def add_workers(self, commands: dict[str, list[str]]) -> None: ...

    def start_workers(self, names: list[str]) -> None: ...

    def is_busy(self, name: str) -> bool: ...

    def as_table(self, command: list[str]) -> list[str]:
        """The command, made to run as batch work."""

    def elsewhere(self, command: list[str]) -> list[str]:
        """For what stands in for other machines: the command, made to run in a top-level cgroup of its own."""

    def notes(self) -> dict[str, Any]:
        """What else is worth keeping when the day is over."""


def connect(stack: ExitStack, host: Host) -> Network:
    network = Network()
    stack.callback(network.close)
    return network.connect_through(host.link, _BUCKET_SECONDS)


def run(stage: Stage, network: Network, host: Host, day: int, seconds: int) -> dict[str, Any]:
    log, schedule, answers = (stage.folder / name for name in ("jobs.log", "schedule", "answers"))
    log.touch()
    due = array.array("d", itertools.chain.from_iterable(shape.arrivals(host, day, seconds)))
    schedule.write_bytes(due)
    jobs, workers = [f"{PROGRAMS}/jobs", str(log)], shape.workers(host, day, seconds) * stage.has_batch_work
    stage.add_workers(
        {w.name: [*jobs, *map(str, (w.name, w.shift, w.kind, *_sizes(stage, host)[w.kind]))] for w in workers}
    )
    _start_redis(stage, network, host)
    with ExitStack() as stack:

        def on_peer(*command: object) -> subprocess.Popen[bytes]:
            words = stage.elsewhere([*network.peer.enter, *map(str, command)])
            process = stack.enter_context(subprocess.Popen(words, stdin=subprocess.PIPE, process_group=0))
            stack.callback(_end, process)
            return process

        on_peer(*jobs, "sink", SINK_PORT)
        until(lambda: network.peer.output("ss", "-Hltn", "sport", str(SINK_PORT)))
        kinds = [(_resp("EVAL", script, "0"), size) for script, size in shape.requests(host)]
        client = on_peer(PROGRAMS / "client", HOST, SERVICE_PORT, schedule, answers, *sum(kinds, ()))
        midnight = time.monotonic() + WARM_UP + 0.5
        os.write(client.stdin.fileno(), f"{midnight}\n".encode())
        offered = list(shape.tables(host, day, seconds)) * stage.has_batch_work
        tables = TableQueue(
            offered, midnight, stage.tables_mib, lambda *words: stage.as_table([*jobs, *words])
        )
        stack.callback(tables.close)
        used = _watch(stage, workers, midnight, seconds)
        lost, busy = tables.lost(), {worker.name for worker in workers if stage.is_busy(worker.name)}
        lines = [line.split() for line in log.read_text().splitlines()]
        notes = stage.notes()
        if client.wait(30):
            raise SystemExit("the service's client failed")
    return {
        **summary.service(due[::2], array.array("d", answers.read_bytes()), seconds),
        **summary.batch(lines, midnight, seconds),
        "lost": lost + summary.lost_shifts(lines, busy),
        **used,
        **notes,
    }


def _end(process: subprocess.Popen[bytes]) -> None:
    if process.poll() is None:
        os.killpg(process.pid, SIGKILL)


def _sizes(stage: Stage, host: Host) -> dict[str, tuple[object, ...]]:
    return {
        "hash": (),
        "flood": (host.flood_mib,),
        "scan": (stage.drive, host.scan_reads),
        "upload": (PEER, SINK_PORT, host.upload_bytes),
    }


def _resp(*words: str) -> str:
    return f"*{len(words)}\r\n" + "".join(f"${len(word)}\r\n{word}\r\n" for word in words)


def _start_redis(stage: Stage, network: Network, host: Host) -> None:
    settings = [f"bind {HOST}", "protected-mode no", 'save ""', "loglevel warning", 'logfile "/dev/null"']
    settings += [
        "enable-debug-command yes",
        f'dir "{stage.folder}/data"',
        "appendfsync always",
        f"appendonly {'yes' if host.writes else 'no'}",
    ]
    (stage.folder / "data").mkdir(exist_ok=True)
    (stage.folder / "redis.conf").write_text("\n".join(settings))
    stage.start_service(["/usr/bin/redis-server", str(stage.folder / "redis.conf")])

    def store_page() -> bool:
        with suppress(ConnectionError), network.peer.socket() as connection:
            connection.connect((HOST, SERVICE_PORT))
            keys = _resp("DEBUG", "POPULATE", str(KEYS))
            connection.sendall((keys + _resp("SET", "page", "x" * host.reply_bytes)).encode())
            with connection.makefile("rb") as replies:
                return replies.read(10) == b"+OK\r\n" * 2
        return False

    until(store_page)


def _watch(stage: Stage, workers: Sequence[Worker], midnight: float, seconds: int) -> dict[str, Any]:
    """Once a second: reads the host's use, and starts the shifts that are due."""
    busy, memory, before = [], [], None
    shifts = sorted((at, worker.name) for worker in workers for at in worker.starts)
    for second in range(seconds + 1):
        time.sleep(max(0.0, midnight + second - time.monotonic()))
        times, moment = psutil.cpu_times(), time.monotonic()
        if before:
            idle = (times.idle + times.iowait - before[1]) / (moment - before[0]) / os.cpu_count()
            busy.append(round(1 - idle, 3))
            memory.append(psutil.virtual_memory().percent)
        before = moment, times.idle + times.iowait
        if due := {name: at for at, name in shifts if at <= second < seconds and not stage.is_busy(name)}:
            stage.start_workers(list(due))
            shifts = [(at, name) for at, name in shifts if at > second or name not in due]
    return {"cpu_busy": busy, "memory_percent": memory}
