"""Which classes get a resctrl group, and what keeps a share from being what the config says."""

from typing import NamedTuple

from colod.config import Qos
from colod.config.resctrl import Resctrl, Share, ShareMode
from colod.core.laws import remembered
from colod.core.readings.resctrl import Hardware
from colod.model.layout import HostState
from colod.model.status import Problem


class Claim(NamedTuple):
    qos: Qos
    path: str  # of its resctrl group
    share: Share
    cgroups: tuple[str, ...]


@remembered
def claims(host: HostState) -> list[Claim]:
    """BE's comes first, since the hardware may have too few groups for all."""
    config, found = host.config.resctrl, []
    shares = {Qos.BE: config.be, Qos.LSE: config.lse, Qos.LSR: config.lsr, Qos.LS: config.ls}
    for qos, share in shares.items() if config.enabled else ():
        if share != Share() or (qos is Qos.BE and config.mode is ShareMode.FEEDBACK):
            groups = [group for group in host.layout.groups.values() if group.qos is qos]
            cgroups = tuple(cgroup.path for group in groups if group.jobs for cgroup in group.cgroups)
            if groups:
                found.append(
                    Claim(qos, f"{config.path}/{host.config.daemon.prefix}_{qos.lower()}", share, cgroups)
                )
    return found


def has_smt(host: HostState) -> bool:
    return any(len(core) > 1 for core in host.machine.cores)


def band(host: HostState, hardware: Hardware) -> tuple[Share, Share]:
    """The least and the most of BE's share.

    Bandwidth stays put where its limit binds the whole core, since a cut would slow the service too.
    """
    config = host.config.resctrl
    cache = config.min_cache_percent if hardware.divides_cache else 100
    moves = hardware.divides_bandwidth(config.bandwidth) and not (has_smt(host) and hardware.throttles_core)
    bandwidth = config.min_bandwidth_percent if moves else 100
    return Share(min(cache, config.be.cache_percent), min(bandwidth, config.be.bandwidth_percent)), config.be


def shortfall(config: Resctrl, hardware: Hardware, wanted: list[Claim]) -> Problem | None:
    """What the config asks for, and the hardware cannot do."""
    if not hardware.divides_cache and any(claim.share.cache_percent < 100 for claim in wanted):
        return Problem("this CPU cannot divide its L3 cache", "remove cache_percent")
    limits = any(claim.share.bandwidth_percent < 100 for claim in wanted)
    moves = config.mode is ShareMode.FEEDBACK and config.min_bandwidth_percent < 100
    if "MB" not in hardware.default:
        return (
            Problem("this CPU cannot limit memory bandwidth", "remove bandwidth_percent") if limits else None
        )
    if (limits or moves) and not hardware.divides_bandwidth(config.bandwidth):
        return Problem(
            "memory bandwidth is not limited, because here the kernel takes a rate and not a percentage",
            'set resctrl.bandwidth to what the cores of one L3 cache can draw, such as "40GB/s"',
        )
    return None
