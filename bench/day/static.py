"""The static arm: the best that fixed settings did here. docs/benchmark-day.md tells how they were chosen."""

from dataclasses import dataclass

from bench.day.shape import SINK_PORT


@dataclass(frozen=True)
class Static:
    service_weight: int = 10000
    memory_slots: int = 6
    memory_max_mib: int = 850
    read_iops: int = 170
    net_percent: int = 40  # batch's cap, of the link
    net_borrows: int = 0  # 1: that is instead the cap on all traffic, and batch gets what the service leaves


SETUPS = {
    "guest": {"static": Static(), "static-htb": Static(net_percent=88, net_borrows=1)},
    "native": {"static": Static(), "static-htb": Static(net_percent=88, net_borrows=1)},
}


def service_settings(static: Static, sessions_mib: int) -> str:
    return f"""CPUWeight={static.service_weight}
MemoryMin={sessions_mib + 100}M
OOMScoreAdjust=-500
ManagedOOMPreference=omit
"""


JOB_SETTINGS = "Slice=batch.slice\nOOMScoreAdjust=1000\nIOSchedulingClass=idle\n"
OOMD_SETTINGS = "[OOM]\nDefaultMemoryPressureDurationSec=2s\n"


def slices(static: Static, drive: str, sessions_mib: int) -> dict[str, str]:
    return {
        "system.slice": f"[Slice]\nMemoryMin={sessions_mib + 100}M\n",
        "batch.slice": f"""[Slice]
CPUWeight=idle
MemoryMax={static.memory_max_mib}M
IOWeight=1
IOReadIOPSMax={drive} {static.read_iops}
ManagedOOMMemoryPressure=kill
ManagedOOMMemoryPressureLimit=40%
""",
    }


def tc_commands(static: Static, link: int) -> list[str]:
    """systemd cannot limit bandwidth, so tc does, and knows uploads by their port."""
    cap = link * static.net_percent // 100
    if static.net_borrows:
        classes = [
            f"parent 1: classid 1:1 htb rate {cap}bit",
            f"parent 1:1 classid 1:2 htb rate {cap * 19 // 20}bit ceil {link}bit prio 0",
            f"parent 1:1 classid 1:3 htb rate {cap // 20}bit ceil {cap}bit prio 1",
        ]
    else:
        classes = [f"parent 1: classid 1:3 htb rate {cap}bit"]
    return [
        "qdisc add dev eth0 root handle 1: htb default 2",
        *(f"class add dev eth0 {each} quantum 1514" for each in classes),
        # It splits large segments, any of which would hold the link for milliseconds.
        f"qdisc add dev eth0 parent 1:3 tbf rate {link}bit burst 3100 latency 20ms",
        f"filter add dev eth0 parent 1: protocol ip u32 match ip dport {SINK_PORT} 0xffff flowid 1:3",
    ]
