"""`colodctl whatif`: the steady state of the two formulas, with no daemon."""

from collections.abc import Callable
from typing import Any, TypeVar

import psutil

from colod.config import load, quantities
from colod.control.capacity import formula
from colod.control.cpu.ceiling import steady_ceiling
from colod.errors import UsageError

T = TypeVar("T")


def flag(name: str, text: str, parse: Callable[[object], T]) -> T:
    """A flag's value, spelled as in the config."""
    try:
        return parse(text)
    except ValueError as error:
        hint = error.hint if isinstance(error, quantities.AmbiguousError) else "spell it as in the config"
        raise UsageError(f"--{name}: cannot use {text!r}: {error}", hint) from None


def whatif(path: str, figures: dict[str, str | None]) -> dict[str, Any]:
    """`figures` holds the flags by name. Without `memory`, this machine's is taken."""

    def value(name: str, parse: Callable[[object], T]) -> T:
        return flag(name.replace("_", "-"), figures[name] or "0", parse)

    config = load(path)
    cpus = value("cpus", quantities.cores)
    memory = value("memory", quantities.size) if figures["memory"] else psutil.virtual_memory().total
    if not cpus or not memory:
        raise UsageError("--cpus and --memory must be above 0")
    if config.node.cpus:
        cpus = min(cpus, len(config.node.cpus))
    others_cpu = sum(value(name, quantities.cpu_amount).of(cpus) for name in ("ls_cpu", "system_cpu"))
    others_memory = sum(
        value(name, quantities.memory_amount).of(memory) for name in ("ls_memory", "system_memory")
    )
    return {
        "be_cpu_limit": round(
            steady_ceiling(config.cpu, cpus, others_cpu) if config.cpu.enabled else cpus, 6
        ),
        "batch_cpu": round(formula.batch_cpu(config, cpus, others_cpu), 6),
        "batch_memory": formula.batch_memory(config, memory, int(others_memory)),
        "cpus": cpus,
        "memory": memory,
        "mode": config.cpu.mode,
    }
