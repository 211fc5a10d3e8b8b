"""The kernel's and systemd's state as flat dictionaries, read without any of colod's code."""

import os
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import kernel
from tests.support.hoststate import PROPERTIES
from tests.support.units import systemctl

DROP_INS = Path("/run/systemd/system.control")
_THROTTLES = [f"blkio.throttle.{way}_{unit}_device" for way in ("read", "write") for unit in ("bps", "iops")]
# What each file shows while nothing is set.
HOLDS = dict.fromkeys((*_THROTTLES, "io.max"), "") | {
    "cpu.max": "max 100000",
    "cpu.cfs_quota_us": "-1",
    "cpu.cfs_period_us": "100000",
    "memory.high": "max",
    "cgroup.freeze": "0",
    "freezer.state": "THAWED",
}
_UNSET = HOLDS | {
    "cpu.idle": "0",
    "cpu.weight": "100",
    "cpu.shares": "1024",
    "memory.max": "max",
    "memory.limit_in_bytes": str(2**63 - 4096),
    "memory.low": "0",
    "memory.min": "0",
    "memory.oom.group": "0",
    "io.weight": "default 100",
    "io.bfq.weight": "default 100",
    "blkio.bfq.weight_device": "default 100",
    "pids.max": "max",
}
# What systemd writes by itself, for a unit that asks for nothing.
_SYSTEMDS = {"blkio.bfq.weight_device": "default 136"}


def cgroups(prefix):
    """The paths of colod's own cgroups, in any hierarchy."""
    found = set()
    for top in kernel.leftovers(prefix):
        found |= {folder.removeprefix(str(top.parent)) for folder, _, _ in os.walk(top)}
    return found


def occupied(prefix):
    """Those of colod's cgroups that hold a process, themselves or below."""
    found = set()
    for top in kernel.mount("").glob(f"{prefix}_*"):
        for procs in top.rglob("cgroup.procs"):
            with suppress(OSError):
                if procs.read_text():
                    path = Path("/", procs.relative_to(top.parent))
                    found |= set(map(str, path.parents[:-1]))
    return found


def values(paths):
    """What is set on these cgroups, by path and file."""
    found = {}
    for mount in kernel.mounts():
        for path in paths:
            with suppress(OSError):
                for name in _UNSET.keys() & os.listdir(f"{mount}{path}"):
                    with open(f"{mount}{path}/{name}", "rb", buffering=0) as file:
                        if (text := file.read().decode().strip()) not in (_UNSET[name], _SYSTEMDS.get(name)):
                            found[path, name] = text
    return found


def left(colod):
    """What a killed daemon has set on its cgroups, and its journal of values. It explains a failure."""
    found = [f"{path} {name} {text}" for (path, name), text in sorted(values(cgroups(colod.prefix)).items())]
    return found + [file.read_text().rstrip() for file in Path(f"{colod.socket}.journal").glob("value-*")]


def properties(units):
    shown = systemctl("show", "-p", PROPERTIES.replace("DropInPaths,", ""), *units).split("\n\n")
    pairs = (
        (unit, line.split("=", 1))
        for unit, text in zip(units, shown, strict=True)
        for line in text.split("\n")
    )
    return {(unit, name): value for unit, (name, value) in pairs}


def drop_ins():
    return {(file.parent.name.removesuffix(".d"), file.name): "exists" for file in DROP_INS.glob("*/*")}


def process(name, pid, prefix):
    places = Path(f"/proc/{pid}/cgroup").read_text().split()
    return {
        (name, "cgroup"): kernel.cgroup_of(pid),
        (name, "hierarchies with colod"): sorted(line.split(":")[1] for line in places if prefix in line),
        (name, "oom_score_adj"): int(Path(f"/proc/{pid}/oom_score_adj").read_text()),
        (name, "affinity"): os.sched_getaffinity(pid),
        (name, "policy"): os.sched_getscheduler(pid),
        (name, "io class"): tuple(map(int, psutil.Process(pid).ionice())),
    }


def network(namespace):
    """Filters hang on a qdisc, and every link that is up shows one."""
    links = Path(f"/proc/{namespace.pid}/net/dev").read_text().splitlines()[2:]
    return {
        ("network", "links"): sorted(line.split(":")[0].strip() for line in links),
        ("network", "qdiscs"): namespace.output("tc", "qdisc", "show"),
    }


def differences(expected, found):
    keys = sorted(key for key in expected.keys() | found.keys() if expected.get(key) != found.get(key))
    return [f"{' '.join(key)} is {found.get(key)!r}, not {expected.get(key)!r}" for key in keys]
