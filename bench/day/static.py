"""The static arm: fixed settings, as an admin would tune them on one day. docs/benchmarks.md tells how."""

from dataclasses import dataclass

from bench.day.shape import SINK_PORT, Host


@dataclass(frozen=True)
class Static:
    """A setting of 0 is left out."""

    cpu_percent: int = 0  # a quota for batch work, of all CPUs
    link_percent: int = 0  # an HTB tree with this rate, in which uploads get what the service leaves
    upload_percent: int = 0  # a cap on uploads, of the link
    tables_mib: int = 0  # further jobs are queued
    memory_high: int = 1  # batch work is throttled a little below its hard limit
    read_iops: int = 0
    io_cost: int = 0  # the kernel's model of the drive, as a percentage of its real rate


SETUPS = {
    "guest": Static(link_percent=90, tables_mib=900, read_iops=220),
    "native": Static(upload_percent=55),
}
JOB_SETTINGS = "Slice=batch.slice\nOOMScoreAdjust=1000\nIOSchedulingClass=idle\n"
OOMD_SETTINGS = "[OOM]\nDefaultMemoryPressureDurationSec=2s\n"
SERVICE_WEIGHT = 10_000
_WORKERS_MIB = 150  # beside the tables


def service_settings(host: Host) -> str:
    return f"""CPUWeight={SERVICE_WEIGHT}
MemoryMin={host.sessions_mib + 100}M
OOMScoreAdjust=-500
ManagedOOMPreference=omit
"""


def slices(static: Static, host: Host, drive: str, cpus: int) -> dict[str, str]:
    most = static.tables_mib + _WORKERS_MIB
    batch = [
        "CPUWeight=idle",
        f"MemoryMax={most + 50}M",
        "IOWeight=1",
        "ManagedOOMMemoryPressure=kill",
        "ManagedOOMMemoryPressureLimit=40%",
        *[f"CPUQuota={static.cpu_percent * cpus}%\nCPUQuotaPeriodSec=20ms"] * bool(static.cpu_percent),
        *[f"MemoryHigh={most}M"] * bool(static.memory_high),
        *[f"IOReadIOPSMax={drive} {static.read_iops}"] * bool(static.read_iops),
    ]
    return {
        "system.slice": f"[Slice]\nMemoryMin={host.sessions_mib + 100}M\nIOWeight=10000\n",
        "batch.slice": "\n".join(["[Slice]", *batch, ""]),
    }


def io_cost(static: Static, host: Host) -> dict[str, str]:
    """What follows the drive's numbers in each of the root cgroup's files."""
    iops = host.drive_iops * static.io_cost // 100
    model = " ".join(f"{way}bps=1000000000 {way}seqiops={iops} {way}randiops={iops}" for way in "rw")
    files = {
        "io.cost.model": f"ctrl=user model=linear {model}",
        "io.cost.qos": "enable=1 ctrl=user min=100 max=100",
    }
    return files if iops else {}


def tc_commands(static: Static, link: int) -> list[str]:
    """systemd cannot limit bandwidth, so tc does, and knows uploads by their port."""
    cap, whole = link * static.upload_percent // 100, link * static.link_percent // 100
    if whole:
        # With tc's default of about one frame, the service's own replies would wait for a timer.
        bursts = f"burst {link // 200} cburst {link // 200}"
        classes = [
            f"parent 1: classid 1:1 htb rate {whole}bit",
            f"parent 1:1 classid 1:2 htb rate {whole * 19 // 20}bit ceil {link}bit prio 0 {bursts}",
            f"parent 1:1 classid 1:3 htb rate {whole // 20}bit ceil {cap or whole}bit prio 1",
        ]
    else:
        classes = [f"parent 1: classid 1:3 htb rate {cap or link}bit"]
    return [
        "qdisc add dev eth0 root handle 1: htb default 2",
        *(f"class add dev eth0 {each} quantum 1514" for each in classes),
        # It splits large segments, any of which would hold the link for milliseconds.
        f"qdisc add dev eth0 parent 1:3 tbf rate {link}bit burst 3100 latency 20ms",
        f"filter add dev eth0 parent 1: protocol ip u32 match ip dport {SINK_PORT} 0xffff flowid 1:3",
    ]
