"""Reads the topology, and each node's memory, from /sys."""

import re
from collections.abc import Iterable
from contextlib import suppress

from colod.config import Config
from colod.control.cores.check import check_cores
from colod.control.cores.standing import reserves
from colod.core.readings.cores import NodeMemory
from colod.cpulist import parse_cpus
from colod.host.kernel import coresched, cpus, files
from colod.host.reader import Reader, Request
from colod.model.topology import Core, Topology

SYS = "/sys/devices/system"
_MEMINFO = re.compile(r"^Node \d+ (\S+): +(\d+)", re.MULTILINE)


def topology(root: str = SYS) -> Topology:
    """What a kernel or hypervisor does not show is taken to be one core for each CPU, one cache, one node."""
    online = parse_cpus(files.read(f"{root}/cpu/online"))
    nodes = {
        cpu: node for node in _list(f"{root}/node/online") for cpu in _list(f"{root}/node/node{node}/cpulist")
    }
    cores, seen = [], set[int]()
    caches: dict[int, int] = {}
    for cpu in sorted(online):
        if cpu in seen:
            continue
        folder = f"{root}/cpu/cpu{cpu}"
        siblings = (_list(f"{folder}/topology/thread_siblings_list") & online) - seen | {cpu}
        seen |= siblings
        if cpu not in caches:
            caches |= dict.fromkeys(_last_cache(folder) or online - caches.keys(), cpu) | {cpu: cpu}
        socket = max(0, int(_text(f"{folder}/topology/physical_package_id") or 0))
        cores.append(Core(tuple(sorted(siblings)), caches[cpu], nodes.get(cpu, 0), socket))
    memory_nodes = _list(f"{root}/node/has_memory") or frozenset({0})
    return Topology(tuple(cores), _list(f"{root}/cpu/isolated"), memory_nodes, coresched.available())


def await_hotplug(changed: Iterable[int]) -> None:
    """A CPU is listed as online before its siblings and caches are. Reading its own file waits for that."""
    for cpu in changed:
        _text(f"{SYS}/cpu/cpu{cpu}/online")


def check_host(config: Config) -> None:
    """Raises InvalidError if the reservations do not fit this host."""
    if config.cores.enabled and reserves(config):
        check_cores(config, topology(), cpus.present())


class NodesReader(Reader[dict[int, NodeMemory]]):
    def read(self, request: Request) -> dict[int, NodeMemory]:
        return node_memory(request.host.cores.topology.memory_nodes)


def node_memory(nodes: Iterable[int], root: str = SYS) -> dict[int, NodeMemory]:
    found = {}
    for node in nodes:
        folder = f"{root}/node/node{node}"
        with suppress(OSError, KeyError):
            kib = {name: int(value) for name, value in _MEMINFO.findall(files.read(f"{folder}/meminfo"))}
            huge = sum(
                int(re.sub(r"\D", "", size)) * int(files.read(f"{folder}/hugepages/{size}/nr_hugepages"))
                for size in files.names(f"{folder}/hugepages")
            )
            spare = kib["MemFree"] + kib["Inactive(file)"] + kib["Active(file)"] + kib["SReclaimable"]
            found[node] = NodeMemory((kib["MemTotal"] - huge) * 1024, spare * 1024, kib["AnonPages"] * 1024)
    return found


def _last_cache(folder: str) -> frozenset[int]:
    indexes = [
        f"{folder}/cache/{name}" for name in files.names(f"{folder}/cache") if name.startswith("index")
    ]
    last = max(indexes, key=lambda index: int(_text(f"{index}/level") or 0), default=None)
    return _list(f"{last}/shared_cpu_list") if last else frozenset()


def _list(path: str) -> frozenset[int]:
    return parse_cpus(_text(path))


def _text(path: str) -> str:
    try:
        return files.read(path).strip()
    except OSError:
        return ""
