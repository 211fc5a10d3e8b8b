"""Plain cgroups with fixed settings: what an admin can do without colod."""

import os
import signal
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil


def hierarchies() -> tuple[Path | None, Path | None]:
    """The v1 cpu mount and the v2 mount; either may be missing."""
    v1 = v2 = None
    for mount in psutil.disk_partitions(all=True):
        if mount.fstype == "cgroup" and "cpu" in mount.opts.split(","):
            v1 = Path(mount.mountpoint)
        elif mount.fstype == "cgroup2":
            v2 = Path(mount.mountpoint)
    return v1, v2


class Cgroup:
    """One top-level cgroup in the hierarchy that holds the cpu controller, and in the v2 tree."""

    def __init__(self, name: str) -> None:
        v1, v2 = hierarchies()
        self.is_v1 = v1 is not None
        self.paths = [root / name for root in (v1, v2) if root]
        self.cpu = self.paths[0]

    def command(self, argv: list[str]) -> list[str]:
        """`argv`, made to start inside this cgroup."""
        script = 'while [ "$1" != -- ]; do echo $$ > "$1/cgroup.procs" || exit; shift; done; shift; exec "$@"'
        return ["sh", "-c", script, "sh", *map(str, self.paths), "--", *argv]

    def lowest_weight(self) -> None:
        name, value = ("cpu.shares", "2") if self.is_v1 else ("cpu.weight", "1")
        (self.cpu / name).write_text(value)

    def weight(self, weight: int) -> None:
        """As v2 counts it."""
        name, value = ("cpu.shares", weight * 1024 // 100) if self.is_v1 else ("cpu.weight", weight)
        (self.cpu / name).write_text(str(value))

    def idle(self) -> None:
        (self.cpu / "cpu.idle").write_text("1")

    def limit(self, cores: float | None, period_us: int = 100_000) -> None:
        quota = None if cores is None else max(1000, round(cores * period_us))
        if self.is_v1:
            (self.cpu / "cpu.cfs_period_us").write_text(str(period_us))
            (self.cpu / "cpu.cfs_quota_us").write_text(str(quota or -1))
        else:
            (self.cpu / "cpu.max").write_text(f"{quota or 'max'} {period_us}")

    def remove(self) -> None:
        for path in self.paths:
            deadline = time.monotonic() + 10
            while path.exists():
                for pid in (path / "cgroup.procs").read_text().split():
                    with suppress(ProcessLookupError):
                        os.kill(int(pid), signal.SIGKILL)
                try:
                    path.rmdir()
                except OSError:
                    if time.monotonic() > deadline:
                        raise
                    time.sleep(0.01)


@contextmanager
def cgroup(role: str) -> Iterator[Cgroup]:
    made = Cgroup(f"bench{uuid.uuid4().hex[:8]}_{role}")
    try:
        for path in made.paths:
            path.mkdir()
        yield made
    finally:
        made.remove()
