"""Other managers that decide the same things as colod."""

import os
from collections.abc import Iterator
from typing import NamedTuple

from colod.config import Config
from colod.ctl.doctor.findings import Finding, Verdict
from colod.ctl.doctor.host import Host

_COMM_LENGTH = 15


class _Rival(NamedTuple):
    names: tuple[str, ...]  # of its process, and of its unit
    harm: str
    remedy: str


_KILLS = "may kill a process before colod has evicted a job"
_RIVALS = (
    _Rival(
        ("systemd-oomd",),
        "kills cgroups under memory pressure, which BE's ceiling causes on purpose, and ignores colod's priorities",
        "disable it, or see with `oomctl` that it watches neither -.slice nor colod's slices",
    ),
    _Rival(("oomd",), _KILLS, "disable it, or keep its rules off colod's cgroups"),
    _Rival(("earlyoom",), _KILLS, "disable it, or set its -m below 100 - evict.critical_percent"),
    _Rival(("nohang",), _KILLS, "disable it, or set its thresholds below those in [evict]"),
    _Rival(
        ("tuned",),
        "can set affinity, scheduling policies, cpusets and disk schedulers",
        "use a profile whose scheduler plug-in moves no process, or disable it",
    ),
    _Rival(
        ("ananicy", "ananicy-cpp", "system76-scheduler"),
        "changes processes' priorities, I/O classes or cgroups by rules of its own",
        "disable it, or remove its rules for the programs in colod's groups",
    ),
    _Rival(
        ("cgrulesengd", "cgred"),
        "moves processes between cgroups, which takes them out of their jobs",
        "turn the lines of /etc/cgrules.conf into match rules, and disable it",
    ),
    _Rival(
        ("numad",),
        "changes where processes run, against colod's CPU sets",
        "disable it, or exclude them with -x",
    ),
    _Rival(
        ("kubelet", "k3s", "k3s-agent", "k3s-server", "koordlet", "rubik"),
        "manages pods' cgroups, and evicts by its own view of the node",
        "keep kubepods out of colod's groups, and keep the node's eviction thresholds below those in [evict]",
    ),
    _Rival(
        ("slurmd",),
        "puts its jobs in cgroups of its own",
        "name no process or unit of Slurm's in a BE group; to make its jobs BE, give a group cgroups = "
        '["/system.slice/*slurmstepd.scope/job_*"], or on cgroup v1 ["/slurm*/uid_*/job_*"], '
        "and evict_exempt = true, since an eviction would end slurmstepd too",
    ),
)


def rivals(host: Host, config: Config) -> Iterator[Finding]:
    enabled = {os.path.basename(path) for path in host.glob("/etc/systemd/system/*.wants/*.service")}
    for rival in _RIVALS:
        for name in rival.names:
            pid = host.processes.get(name[:_COMM_LENGTH])
            if pid or f"{name}.service" in enabled:
                state = f"runs as process {pid}" if pid else "is enabled, though not running"
                yield Finding(
                    "managers", name, Verdict.CONFLICT, f"{name} {state}; it {rival.harm}", rival.remedy
                )
                break
    if host.read("/sys/kernel/sched_ext/state") == "enabled":
        name = host.read("/sys/kernel/sched_ext/root/ops")
        text = f"the eBPF scheduler {name} has replaced the kernel's, and need not honour quotas or the idle class"
        yield Finding("managers", "sched_ext", Verdict.CONFLICT, text, "stop that scheduler")
    if "irqbalance" in host.processes and any(group.cpus for group in config.groups.values()):
        text = "irqbalance may send interrupts to reserved cores"
        yield Finding(
            "managers", "irqbalance", Verdict.CONFLICT, text, "list them in IRQBALANCE_BANNED_CPULIST"
        )
