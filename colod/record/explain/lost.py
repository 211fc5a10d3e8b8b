"""What `explain` says about a job that was evicted, or that the kernel killed in."""

import time

from colod.events import Event, Events


def last_loss(events: Events, word: str) -> Event | None:
    """The newest such event of the job that has this name, label or PID."""
    return next((event for event in reversed(events.losses()) if word in _names(event)), None)


def _names(event: Event) -> set[str]:
    job = str(event.data.get("job", ""))
    pids = (event.data.get("pid"), *event.data.get("pids", ()))
    # A unit's suffix and a container's engine may be left out.
    names = (job, job.removesuffix(".service"), job.partition(":")[2], event.data.get("name"), *pids)
    return {str(name) for name in names if name}


def in_words(event: Event) -> str:
    return f"{time.strftime('%F %T', time.localtime(event.time))}: {event.message}"
