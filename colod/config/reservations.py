"""Checks the CPUs and the memory that a config sets aside against what a host has."""

from colod.config.keys import InvalidError
from colod.config.schema import Config
from colod.cpulist import format_cpus
from colod.text import size_text


def check_cpus(config: Config, present: frozenset[int]) -> None:
    """Refuses absent CPUs, and reservations that overlap or leave no shared pool."""
    pool = config.node.cpus or present
    if absent := pool - present:
        hint = f"this host has CPUs {format_cpus(present)}"
        raise InvalidError(("node", "cpus"), f"there is no CPU {format_cpus(absent)}", hint)
    _check_guarantees(config, len(pool))
    named: dict[str, frozenset[int]] = {}
    terms: list[tuple[str, int]] = []
    for name, group in config.groups.items():
        if group.cpus is None:
            continue
        key = ("groups", name, "cpus")
        if isinstance(group.cpus, frozenset):
            if absent := group.cpus - pool:
                raise InvalidError(
                    key, f"CPU {format_cpus(absent)} is not managed", f"choose from {format_cpus(pool)}"
                )
            for other, theirs in named.items():
                if twice := group.cpus & theirs:
                    asked = f"{format_cpus(theirs)} ({other}) and {format_cpus(group.cpus)} ({name})"
                    cause = f"CPU {format_cpus(twice)} is reserved twice, by {asked}"
                    raise InvalidError(key, cause, "give each group its own")
            named[name] = group.cpus
        terms.append((name, group.cpus if isinstance(group.cpus, int) else len(group.cpus)))
        if sum(count for _, count in terms) >= len(pool):
            asked = " + ".join(f"{count} ({owner})" for owner, count in terms)
            cause = f"reservations take {asked} of {len(pool)} CPUs, which leaves no shared pool"
            raise InvalidError(key, cause, f"reserve at most {len(pool) - 1} in all")


def _check_guarantees(config: Config, cpus: int) -> None:
    total = 0.0
    for name, group in config.groups.items():
        key, cores = (
            ("groups", name, "guaranteed_cpu"),
            group.guaranteed_cpu.of(cpus) if group.guaranteed_cpu else 0,
        )
        if group.cpu_limit and cores > group.cpu_limit.of(cpus):
            raise InvalidError(key, "it is above the group's cpu_limit", "lower it, or raise that")
        if (total := total + cores) >= cpus:
            cause = f"guarantees add up to {total:g} of {cpus} cores, which leaves services nothing"
            raise InvalidError(key, cause, "lower it")


def check_memory(config: Config, usable: int) -> None:
    """Refuses protection that adds up to more than the host has."""
    if (shared := config.memory.default_low.of(usable)) > usable:
        cause = f"it protects {size_text(shared)}, and this host has {size_text(usable)}"
        raise InvalidError(("memory", "default_low"), cause, "lower it, or give a percentage")
    terms: list[tuple[str, float]] = []
    for name, group in config.groups.items():
        amounts = {key: getattr(group, key) for key in ("memory_min", "memory_low") if getattr(group, key)}
        if not amounts:
            continue
        key = max(amounts, key=lambda key: amounts[key].of(usable))
        terms.append((name, amounts[key].of(usable)))
        if sum(amount for _, amount in terms) > usable:
            asked = " + ".join(f"{size_text(amount)} ({owner})" for owner, amount in terms)
            cause = f"protection adds up to {asked}, and this host has {size_text(usable)}"
            raise InvalidError(("groups", name, key), cause, "lower memory_min or memory_low")
