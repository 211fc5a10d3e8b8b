"""Turns what was measured into the capacity reply."""

from typing import Any, NamedTuple

from colod.control.capacity import formula
from colod.control.capacity.forecast import Forecast
from colod.model.layout import HostState

# The stream leaves out changes under this share of the host.
_DEAD_BAND = 0.005


class Usage(NamedTuple):
    """One resource. "Others" are the services and the system."""

    be: float | None
    others: float
    others_held: float  # their peak within `calm`


class Measured(NamedTuple):
    host: HostState
    cpu: Usage
    memory: Usage
    forecast: Forecast | None
    history: float  # seconds


def capacity_reply(reading: Measured) -> dict[str, Any]:
    host, cpu, memory, forecast, history = reading
    config, cpus, total = host.config, len(host.machine.cpus), host.machine.memory
    mid_cpu = mid_memory = None
    if forecast:
        mid_cpu = round(formula.batch_cpu(config, cpus, max(forecast.cpu, cpu.others_held)), 3)
        mid_memory = formula.batch_memory(config, total, max(forecast.memory, int(memory.others_held)))
    return {
        "batch_cpu": round(formula.batch_cpu(config, cpus, cpu.others_held), 3),
        "batch_memory": formula.batch_memory(config, total, int(memory.others_held)),
        "mid_cpu": mid_cpu,
        "mid_memory": mid_memory,
        "forecast_history": round(history),
        "margin_percent": config.capacity.margin_percent,
        "cpu": {
            "total": cpus,
            "factor": config.node.cpu_factor,
            "percent": config.capacity.cpu_percent,
            "reserved": config.node.reserved_cpu.of(cpus),
            "others_used": round(cpu.others_held, 3),
            "others_now": round(cpu.others, 3),
            "others_forecast": round(forecast.cpu, 3) if forecast else None,
            "be_used": None if cpu.be is None else round(cpu.be, 3),
        },
        "memory": {
            "total": total,
            "percent": config.capacity.memory_percent,
            "reserved": int(config.node.reserved_memory.of(total)),
            "others_used": int(memory.others_held),
            "others_now": int(memory.others),
            "others_forecast": forecast.memory if forecast else None,
            "be_used": None if memory.be is None else int(memory.be),
        },
    }


def is_news(told: Measured, now: Measured) -> bool:
    """Whether capacity may differ by enough to tell the stream's readers."""
    machine = now.host.machine
    return (
        now.host.config is not told.host.config
        or (machine.cpus, machine.memory) != (told.host.machine.cpus, told.host.machine.memory)
        or now.forecast != told.forecast
        or abs(now.cpu.others_held - told.cpu.others_held) > len(machine.cpus) * _DEAD_BAND
        or abs(now.memory.others_held - told.memory.others_held) > machine.memory * _DEAD_BAND
    )
