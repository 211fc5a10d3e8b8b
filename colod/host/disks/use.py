"""Measures each disk that BE uses: who sent it what, how long requests took, and whether a journal is stuck."""

from colod.control.io.plan import holders, protected
from colod.core.readings.disks import NOTHING, ByDevice, Disk, DiskSample, DiskSurvey, Queue, total
from colod.host.cgroups.mounts import Cgroups
from colod.host.cgroups.tree import Tree
from colod.host.disks.counters import DeviceStat, parse_diskstats
from colod.host.disks.meters import Meters, read_counters
from colod.host.kernel import files
from colod.host.reader import Reader, Request
from colod.model.layout import HostState, is_within

# A disk is watched for this long after BE last used it.
_WATCH_SECONDS = 60.0
# On v1 BE's use shows only once the disk is watched, so the disk's own load starts that.
_V1_BUSY = 0.2
_RESCAN_SECONDS = 1.0


class DisksReader(Reader[dict[str, DiskSample]]):
    """While BE leaves the disks alone, a tick costs one read, and a few more if BE has units in place."""

    def __init__(self, cgroups: Cgroups) -> None:
        self._cgroups = cgroups
        self.close()

    def close(self) -> None:
        self._seen: tuple[HostState | None, DiskSurvey | None] = None, None
        self._own, self._in_place, self._others = Meters(10), Meters(20), Meters(40)
        self._own_paths: list[str] = []
        self._top: tuple[float, ByDevice | None] = (0.0, None)
        self._top_path: str | None = None
        self._rescan_at = self._time = 0.0
        self._disks: dict[str, Disk] = {}
        self._disk_of: dict[str, str] = {}
        self._paths: dict[str, str] = {}
        self._used_at: dict[str, float] = {}
        self._stats: dict[str, DeviceStat] = {}
        self._commits: dict[str, str | None] = {}

    def read(self, request: Request) -> dict[str, DiskSample] | None:
        host, survey, tree = request.host, request.snapshot.disk_survey, self._cgroups.tree("io")
        if survey is None or tree is None:
            return None
        if host is not self._seen[0] or survey is not self._seen[1]:
            self._follow(host, survey)
        samples = self._sample(tree, request.now)
        return None if samples == {} == request.snapshot.disks else samples

    def _follow(self, host: HostState, survey: DiskSurvey) -> None:
        self._seen, layout = (host, survey), host.layout
        self._top_path = top = layout.be.path if layout.be else None
        paths = [holder.cgroup.path for holder in holders(host, survey)]
        self._own_paths = [path for path in paths if top and is_within(path, top)]
        self._own.follow(self._own_paths)
        self._rescan_at = 0.0
        in_place = [path for path in paths if not (top and is_within(path, top))]
        self._in_place.follow(in_place)
        self._others.follow(cgroup.path for cgroup in protected(host, survey))
        self._disks = survey.disks
        self._paths = {name: key for disk in survey.disks.values() for name, key in disk.paths.items()}
        self._disk_of = {key: d.name for d in survey.disks.values() for key in (*d.drives, *d.volumes)}

    def _sample(self, tree: Tree, now: float) -> dict[str, DiskSample]:
        interval, self._time = now - self._time, now
        be = self._be(tree, now)
        self._used_at |= {self._disk_of[k]: now for rates in be.values() for k in rates if k in self._disk_of}
        self._used_at = {
            n: t for n, t in self._used_at.items() if now - t < _WATCH_SECONDS and n in self._disks
        }
        if not (self._used_at or tree.v1):
            self._stats = {}
            return {}
        before, self._stats = (
            self._stats,
            parse_diskstats(files.read("/proc/diskstats"), self._disk_of, self._paths),
        )
        moved = {
            key
            for key, stat in self._stats.items()
            if key in before and (stat.in_flight or stat != before[key])
            if stat.requests >= before[key].requests  # or the drive has lost a path
        }
        queues = {key: self._stats[key].queue_since(before[key], interval) for key in moved}
        if tree.v1:
            self._used_at |= {
                self._disk_of[key]: now for key, queue in queues.items() if queue.busy > _V1_BUSY
            }
        if self._used_at:
            self._others.read_some(tree, now)
        samples, commits = {}, self._commits
        self._commits = {}
        for disk in (self._disks[name] for name in self._used_at):
            used = {path: direct for path, rates in be.items() if (direct := disk.direct(rates))}
            others = total(r for rates in self._others.rates.values() for r in disk.direct(rates).values())
            done = {
                k: self._stats[k].done.above(before[k].done, interval) for k in moved & disk.volumes.keys()
            }
            queue = max((queues.get(key, Queue()) for key in disk.drives), key=lambda q: q.wait * q.busy)
            waiting = {name: _waiting_commit(name, pid) for name, pid in disk.journals}
            self._commits |= waiting
            stuck = any(commit and commit == commits.get(name) for name, commit in waiting.items())
            samples[disk.name] = DiskSample(
                now, interval, used, others, queue, stuck, total(disk.direct(done).values())
            )
        return samples

    def _be(self, tree: Tree, now: float) -> dict[str, ByDevice]:
        """The top's counters say whether any group is worth reading, and whether a busy one was missed."""
        (then, before), counters = (
            self._top,
            read_counters(tree, self._top_path, self._own.held, True) if self._top_path else None,
        )
        self._top = now, counters
        if not self._rescan_at:
            self._own.read(tree, now, self._own_paths)
            self._rescan_at = now
        elif counters != before or self._own.rates:
            self._own.read_some(tree, now)
            whole = sum(
                c.above((before or {}).get(k, NOTHING), now - then).units for k, c in (counters or {}).items()
            )
            found = sum(rates.units for devices in self._own.rates.values() for rates in devices.values())
            if found < whole / 2 and now >= self._rescan_at:
                self._own.known_still(then, self._own_paths)
                self._own.read(tree, now, self._own_paths)
                self._rescan_at = now + _RESCAN_SECONDS
        else:
            self._own.known_still(now, self._own_paths)
        self._in_place.read_some(tree, now)
        return self._own.rates | self._in_place.rates


def _waiting_commit(journal: str, pid: int) -> str | None:
    """The count of finished commits, if the journal's thread is in the middle of one and asleep."""
    try:
        if files.read(f"/proc/{pid}/stat").rpartition(") ")[2].startswith("D"):
            return files.read(f"/proc/fs/jbd2/{journal}/info").partition(" ")[0]
    except OSError:
        pass
    return None
