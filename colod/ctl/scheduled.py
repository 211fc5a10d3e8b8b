"""Words what a group's entry in status says about cron and timers."""

from typing import Any

_MOST_NAMED = 5


def summary(group: dict[str, Any]) -> str | None:
    """None if the group has no such work."""
    parts = [f"jobs from {service}: {count}" for service, count in group["taken_from"].items()]
    timers = [timer for timer in group["timers"] if timer["started"]]
    for running, words in ((True, "timers running"), (False, "timers waiting")):
        if names := [timer["timer"] for timer in timers if timer["running"] == running]:
            more = f" and {len(names) - _MOST_NAMED} more" if len(names) > _MOST_NAMED else ""
            parts.append(f"{words}: {', '.join(names[:_MOST_NAMED])}{more}")
    return f"{group['name']}: {'; '.join(parts)}" if parts else None
