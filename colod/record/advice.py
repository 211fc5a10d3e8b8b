"""Works out from the history how large each service is, and how much room each hour of the day leaves."""

import math
import time
from collections import defaultdict
from collections.abc import Container, Iterable
from typing import Any

from colod.config import Config, Qos
from colod.control.capacity import formula
from colod.control.capacity.forecast import (
    CPU_QUANTILE,
    FIRST_BYTES,
    FIRST_CORES,
    MEMORY_QUANTILE,
    bucket_of,
    quantile,
)
from colod.record.history.records import Figure, GroupUse, Node

# A shorter history has missed a part of the day, and so perhaps the peak.
LEAST_SECONDS = 23 * 3600
_LEAST_OF_AN_HOUR = 1800
_SIZE_QUANTILE = 0.99
_MIB = 1 << 20
_MOST_PROTECTED = 0.9  # of memory, by all services together


class _Spread:
    """How long a figure was at each level."""

    def __init__(self, first: float) -> None:
        self.seconds = self.peak = 0.0
        self._first = first
        self._buckets: dict[int, float] = defaultdict(float)

    def add(self, value: float | None, seconds: float) -> None:
        if value is not None and seconds > 0:
            self._buckets[bucket_of(value / self._first)] += seconds
            self.seconds, self.peak = self.seconds + seconds, max(self.peak, value)

    def level(self, share: float) -> float:
        return min(self.peak, self._first * quantile(self._buckets, share))


class _Use:
    def __init__(self) -> None:
        self.cpu, self.memory = _Spread(FIRST_CORES), _Spread(FIRST_BYTES)
        self.qos = ""


def advise(rows: Iterable[Figure], config: Config, groups: Container[str] | None) -> dict[str, Any]:
    """Only services that are still among the `groups` are sized, if those are known."""
    services: dict[str, _Use] = defaultdict(_Use)
    hours, node = [_Use() for _ in range(24)], None
    for row in rows:
        if isinstance(row, Node):
            node, use = row, hours[time.localtime(row.at + row.seconds / 2).tm_hour]
            use.cpu.add(row.lse + row.lsr + row.ls + row.system, row.seconds)
            use.memory.add(_others_memory(row), row.seconds)
        elif isinstance(row, GroupUse) and row.qos not in (Qos.BE, Qos.SYSTEM):
            use = services[row.name]
            use.qos = row.qos
            use.cpu.add(row.cpu, row.seconds)
            use.memory.add(row.memory, row.seconds)
    seconds = sum(hour.cpu.seconds for hour in hours)
    enough, margin = seconds >= LEAST_SECONDS, 1 + config.capacity.margin_percent / 100
    sizes = [
        _service(name, use, margin)
        for name, use in sorted(services.items())
        if groups is None or name in groups
    ]
    return {
        "seconds": round(seconds),
        "needed_seconds": LEAST_SECONDS,
        "enough": enough,
        "services": _with_lines(sizes, node) if node else [],
        "hours": [_room(hour, use, node, config, margin) for hour, use in enumerate(hours)]
        if node and enough
        else [],
    }


def _others_memory(row: Node) -> int | None:
    """A row without that field tells it only if BE held nothing."""
    return row.others_memory if row.others_memory is not None else None if row.be_memory else row.memory_used


def _service(name: str, use: _Use, margin: float) -> dict[str, Any]:
    cpu, memory = use.cpu, use.memory
    return {
        "name": name,
        "qos": use.qos,
        "seconds": round(cpu.seconds),
        "cpu_median": round(cpu.level(0.5), 3),
        "cpu_peak": cpu.peak,
        "memory_median": round(memory.level(0.5)) if memory.seconds else None,
        "memory_peak": round(memory.peak) if memory.seconds else None,
        "cpu": round(cpu.level(_SIZE_QUANTILE) * margin, 2) if cpu.seconds >= LEAST_SECONDS else None,
        "memory": math.ceil(memory.peak * margin / _MIB) * _MIB if memory.seconds >= LEAST_SECONDS else None,
    }


def _with_lines(services: list[dict[str, Any]], node: Node) -> list[dict[str, Any]]:
    """Together they must pass `colod --check`. A line that would not, or that would change a class, is a comment."""
    cores = {each["name"]: max(1, math.ceil(each["cpu"])) for each in services if each["cpu"] is not None}
    reserved = sum(cores.get(each["name"], 0) for each in services if each["qos"] != Qos.LS)
    fits = sum(each["memory"] or 0 for each in services) <= node.memory_total * _MOST_PROTECTED
    for each in services:
        lines = []
        if count := cores.get(each["name"]):
            if each["qos"] == Qos.LS:
                lines.append(f'# cpus = {count}  # only with qos = "LSR", which gives it cores of its own')
            else:
                too_many = "  # together, the services would leave no core to share"
                lines.append(f"cpus = {count}" if reserved < node.cpus else f"# cpus = {count}{too_many}")
        if each["memory"]:
            line = f'memory_low = "{each["memory"] // _MIB}MiB"'
            lines.append(line if fits else f"# {line}  # together, the services would take nearly all memory")
        each["config"] = [f'[groups."{each["name"]}"]', *lines] if lines else []
    return services


def _room(hour: int, use: _Use, node: Node, config: Config, margin: float) -> dict[str, Any]:
    cpu = (
        formula.batch_cpu(config, node.cpus, use.cpu.level(CPU_QUANTILE) * margin) if use.cpu.seconds else 0.0
    )
    others = use.memory.level(MEMORY_QUANTILE) * margin if use.memory.seconds else 0
    memory = formula.batch_memory(config, node.memory_total, int(others))
    return {
        "hour": hour,
        "batch_cpu": round(cpu, 2) if use.cpu.seconds >= _LEAST_OF_AN_HOUR else None,
        "batch_memory": memory if use.memory.seconds >= _LEAST_OF_AN_HOUR else None,
    }
