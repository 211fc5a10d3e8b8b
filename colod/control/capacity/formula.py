"""The batch capacity formula."""

from colod.config import Config


def _spare(total: float, percent: float, reserved: float, others_used: float) -> float:
    return max(0.0, total * percent / 100 - reserved - others_used)


def batch_cpu(config: Config, cpus: float, others_used: float) -> float:
    """The cores that a scheduler may fill with batch work, when services and the system use `others_used`.

    The arguments count this host's cores. The result counts those of a host whose `cpu_factor` is 1.
    """
    spare = _spare(cpus, config.capacity.cpu_percent, config.node.reserved_cpu.of(cpus), others_used)
    return spare * config.node.cpu_factor


def batch_memory(config: Config, total: int, others_used: int) -> int:
    """The same for bytes of memory."""
    return int(
        _spare(total, config.capacity.memory_percent, config.node.reserved_memory.of(total), others_used)
    )
