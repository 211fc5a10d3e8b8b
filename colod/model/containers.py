"""A running container, and how to tell its cgroup by name."""

import re

import msgspec

# The engines name a container's or a pod's cgroup after its ID, under either cgroup manager.
_ENGINE_MADE = re.compile(r"[/_-][0-9a-f]{64}(\.scope|\.slice)?(/|$)|/conmon$")
_SHORT_ID = 12


class Container(msgspec.Struct, frozen=True):
    """`uid` and `path` come from the kernel. The rest is the engine's word."""

    id: str
    name: str
    image: str = ""
    labels: tuple[tuple[str, str], ...] = ()  # they may hold secrets, so no reply shows them
    engine: str = "docker"  # or "podman"
    socket: str = ""
    uid: int = 0  # whose engine runs it
    path: str = ""  # its cgroup, unless it has a flaw
    flaw: str | None = None  # why it cannot be managed
    weighted: bool = False  # it has a CPU weight of its own

    @property
    def job_name(self) -> str:
        """No two engines' containers share one, and none can pass for a unit."""
        return f"{self.engine}{f'@{self.uid}' if self.uid else ''}:{self.name}"

    def answers_to(self, word: str) -> bool:
        return word in (self.name, self.job_name) or (len(word) >= _SHORT_ID and self.id.startswith(word))


def engine_made(path: str) -> bool:
    """Whether a cgroup is, or lies in, one that a container engine made."""
    return bool(_ENGINE_MADE.search(path))
