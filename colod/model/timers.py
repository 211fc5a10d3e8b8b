"""A systemd timer, and the service that it starts."""

import msgspec


class Timer(msgspec.Struct, frozen=True):
    name: str
    unit: str
    path: str  # the cgroup that the service gets for each run
    started: bool  # the timer itself; one that is not never fires
