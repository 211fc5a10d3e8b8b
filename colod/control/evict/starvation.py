"""Decides whether BE is starved of CPU, and when a frozen job may run again."""

from colod.config import Config
from colod.config.evict import Evict, OnStarvation
from colod.control.evict.needs import Need, Trigger
from colod.core.readings.jobs import Demand

# BE is held by its limit if it uses this much of it, give or take the noise of one reading.
_PRESSING, _NOISE_CORES = 0.7, 0.05
# With this much of the host, nothing is holding BE back.
_FREE_RUN = 0.9
# A job is thawed only with this much more than BE needs not to starve.
_THAW_MARGIN = 1.2
# After one job has gone, starvation has to last this long again, if the window is longer.
RECHECK_SECONDS = 5.0


def action_for(config: Config, group: str) -> OnStarvation:
    """An exempt group is frozen only if it asks for that itself, and is never evicted."""
    own = config.groups[group].on_starvation
    if config.groups[group].evict_exempt:
        return OnStarvation.FREEZE if own is OnStarvation.FREEZE else OnStarvation.WAIT
    return own or config.evict.on_starvation


def starved(config: Evict, demand: Demand) -> bool:
    held = demand.limit < demand.cpus * _FREE_RUN and demand.used >= demand.limit * _PRESSING - _NOISE_CORES
    return held and demand.limit < demand.wanted * config.starvation_percent / 100


def need(config: Evict, demand: Demand, seconds: float) -> Need:
    reason = (
        f"BE has been starved of CPU for {seconds:.0f} s: it wants {demand.wanted:.1f} cores and may use "
        f"{demand.limit:.2f}, which is under {config.starvation_percent:g}% of that"
    )
    figures = {"cpu_wanted": demand.wanted, "cpu_limit": demand.limit, "cpu_used": demand.used}
    excess = demand.wanted - demand.limit * 100 / config.starvation_percent
    return Need(Trigger.CPU_STARVATION, reason, excess, {name: round(v, 3) for name, v in figures.items()})


def has_room(config: Evict, demand: Demand, more: float) -> bool:
    """Whether BE could want `more` cores without starving."""
    enough = (demand.wanted + more) * config.starvation_percent / 100 * _THAW_MARGIN
    return demand.limit >= min(enough, demand.cpus * _FREE_RUN)
