"""`colodctl topology`: draws nodes, caches, cores and their siblings, and who holds each."""

from itertools import groupby

from colod.cpulist import format_cpus
from colod.ctl.views import Reply, table
from colod.text import size_text

_CORES_IN_A_ROW = 6
_CLOSED = {
    "reserved": "closed to BE: its group is busy",
    "smt": "closed to BE: a service is busy on it",
    "node_cpu": "closed to BE: the node's CPUs are full",
    "node_memory": "closed to BE: the node is short of memory",
}


def draw(reply: Reply) -> list[str]:
    lines = []
    for node in reply["nodes"]:
        lines += [_heading(node), *_caches(node["cores"], set(reply["isolated"])), ""]
    lines.append("[ ] is one physical core, with its SMT siblings.")
    lines += [
        f"{key.capitalize()}: {format_cpus(reply[key])}" for key in ("offline", "isolated") if reply[key]
    ]
    if not reply["applied"]:
        lines.append("None of this is applied: [cores] is off or observing.")
    rows = [
        (
            g["name"],
            g["qos"],
            g["reserved_cpus"],
            g["memory_nodes"],
            *map(_size, (g["memory_local"], g["memory_remote"])),
        )
        for g in reply["groups"]
    ]
    head = ("GROUP", "QOS", "CPUS", "BOUND TO NODE", "LOCAL MEMORY", "REMOTE MEMORY")
    return [*lines, "", *table(head, rows)] if rows else lines


def _size(value: int | None) -> str | None:
    return None if value is None else size_text(value)


def _heading(node: Reply) -> str:
    parts = [f"{node['cpu_count']} CPUs"]
    if node["cpu_headroom"] is not None:
        parts[0] += f", headroom {node['cpu_headroom']:.1f}"
    if node["memory"] is not None:
        parts.append(f"{size_text(node['memory'])}, headroom {size_text(node['memory_headroom'])}")
    if node["be_memory_closed"]:
        parts.append("its memory is closed to BE")
    return f"node {node['node']}: {'; '.join(parts)}"


def _caches(cores: list[Reply], isolated: set[int]) -> list[str]:
    def cache(core: Reply) -> tuple[int, int]:
        return core["socket"], core["cache"]

    def holder(core: Reply) -> str:
        if core["group"]:
            who = f"{core['group']} ({core['qos']})"
        elif isolated.issuperset(core["cpus"]):
            who = "isolated"
        else:
            who = "shared" if core["managed"] else "not managed"
        use = ("lent to BE" if core["group"] else "open to BE") if core["be"] else _CLOSED.get(core["closed"])
        return f"{who}, {use}" if use else who

    rows: list[tuple[str, str]] = []
    for (socket, _), alike in groupby(sorted(cores, key=cache), cache):
        members = list(alike)
        cpus = format_cpus(cpu for core in members for cpu in core["cpus"])
        rows.append((f"  socket {socket}, cache of CPUs {cpus}", ""))
        for who, run in groupby(members, holder):
            boxes = [f"[{' '.join(map(str, core['cpus']))}]" for core in run]
            for start in range(0, len(boxes), _CORES_IN_A_ROW):
                rows.append((f"    {' '.join(boxes[start : start + _CORES_IN_A_ROW])}", who))
    width = max((len(left) for left, who in rows if who), default=0)
    return [f"{left.ljust(width)}  {who}".rstrip() for left, who in rows]
