"""Finds the hierarchies, and the one that serves each purpose."""

from typing import Any

from colod.errors import ColodError
from colod.host.cgroups import realtime
from colod.host.cgroups.tree import Tree
from colod.host.kernel import files
from colod.model.layout import is_within
from colod.model.settings import Setting

# The controllers are named as on v2 everywhere else.
_V1_NAMES = {"blkio": "io"}
_SYSTEMD = "name=systemd"


def parse_mounts(mountinfo: str, membership: str) -> list[Tree]:
    """The hierarchies, from a process's `mountinfo` and `cgroup` files. v2's controllers are left empty."""
    keys = [line.split(":")[1] for line in membership.split("\n") if line]
    trees: dict[str, Tree] = {}
    for line in mountinfo.split("\n"):
        head, _, tail = line.partition(" - ")
        kind, *_, options = tail.split(" ") if tail else ("", "")
        if kind not in ("cgroup", "cgroup2"):
            continue
        root, mount = map(files.unescaped, head.split(" ")[3:5])
        mounted = (key for key in keys if key and set(key.split(",")) <= set(options.split(",")))
        key = next(mounted, None) if kind == "cgroup" else ""
        # A hierarchy may also be bind-mounted into containers; the shortest path is the host's own.
        known = trees.get(key) if key is not None else None
        if key is not None and (not known or (len(root), len(mount)) < (len(known.root), len(known.mount))):
            names = frozenset(_V1_NAMES.get(name, name) for name in key.split(",") if name)
            trees[key] = Tree(mount, key, names, root)
    return list(trees.values())


def cpu_seconds_in(content: str | bytes | None) -> float | None:
    """From a `cpu_file`: v2's begins with `usage_usec N`, and v1's is nanoseconds alone."""
    if not content:
        return None
    words = content.split(maxsplit=2)
    return int(words[1]) / 1e6 if len(words) > 1 else int(words[0]) / 1e9


class Cgroups:
    """The host's hierarchies. Safe to read from any thread."""

    def __init__(self, systemd: bool) -> None:
        self.systemd = systemd
        self.trees: list[Tree] = []
        self._mounted: tuple[str, list[Tree]] = "", []  # with the mountinfo that they came from
        self.refresh()

    def refresh(self) -> None:
        """Looks again, since a controller can be mounted or freed at any time."""
        if (mountinfo := files.read("/proc/self/mountinfo")) != self._mounted[0]:
            self._mounted = mountinfo, parse_mounts(mountinfo, files.read("/proc/self/cgroup"))
        trees = list(self._mounted[1])
        for index, tree in enumerate(trees):
            if not tree.v1:
                names = frozenset(tree.read("/", "cgroup.controllers").split())
                trees[index] = Tree(tree.mount, tree.key, names, tree.root)
        cpu = next((tree for tree in trees if "cpu" in tree.controllers), None)
        self.spares_real_time = bool(self.systemd and cpu and realtime.is_at_stake(cpu))
        if cpu and self.spares_real_time:
            rest = [] if cpu.v1 else [Tree(cpu.mount, cpu.key, cpu.controllers - {"cpu"}, cpu.root)]
            trees = [tree for tree in trees if tree is not cpu] + rest
        self.trees = trees
        self._by_controller = {name: tree for tree in trees for name in tree.controllers}
        self.unified = next((tree for tree in trees if not tree.v1), None)
        # The hierarchy that says which process belongs to which job.
        primary = self.unified or self.tree(_SYSTEMD if self.systemd else "cpuacct")
        if primary is None:
            raise ColodError("neither cgroup v2 nor the v1 cpuacct controller is mounted", "mount one")
        self.primary = primary

    @property
    def kind(self) -> str:
        if self.unified is None:
            return "v1"
        return "hybrid" if any(tree.v1 and tree.key != _SYSTEMD for tree in self.trees) else "v2"

    def tree(self, controller: str) -> Tree | None:
        return self._by_controller.get(controller)

    def locate(self, pid: int) -> dict[str, str]:
        """A process's cgroup in each hierarchy, by the hierarchy's key."""
        roots = {tree.key: tree.root for tree in self.trees}
        found = {}
        for line in files.read(f"/proc/{pid}/cgroup").split("\n")[:-1]:
            _, key, path = line.split(":", 2)
            if roots.get(key) == "/":
                found[key] = path
            elif key in roots and is_within(path, roots[key]):
                found[key] = "/" + path.removeprefix(roots[key]).lstrip("/")
        return found

    def frozen(self, pid: int) -> bool:
        """Whether a process is in a frozen cgroup. A move would thaw it."""
        places = self.locate(pid)
        return any(tree.frozen(places.get(tree.key, "/")) for tree in self.trees)

    def cpu_seconds(self, path: str) -> float | None:
        """CPU time used by a cgroup, if it has an account of its own."""
        try:
            return cpu_seconds_in(files.read(self.cpu_file(path)))
        except OSError:
            return None

    def cpu_file(self, path: str) -> str:
        """Where the kernel counts a cgroup's CPU time; empty if it does nowhere."""
        if self.unified:
            return f"{self.unified.directory(path)}/cpu.stat"
        return f"{tree.directory(path)}/cpuacct.usage" if (tree := self.tree("cpuacct")) else ""

    def working_set(self, path: str) -> int | None:
        """A cgroup's memory less its inactive file cache, if it has an account of its own."""
        tree = self.tree("memory")
        if tree is None:
            return None
        try:
            used = int(tree.read(path, "memory.usage_in_bytes" if tree.v1 else "memory.current"))
            stat = files.keyed(tree.read(path, "memory.stat"))
        except OSError:
            return None
        return max(0, used - stat["total_inactive_file" if tree.v1 else "inactive_file"])

    def lacks(self, setting: Setting[Any], path: str) -> bool:
        """Whether the kernel has no such setting. v2 shows that only in a cgroup with the controller on."""
        tree = self.tree(setting.controller)
        if tree is None or not (names := setting.files(tree.v1)):
            return True
        if setting.patch:  # assumed absent until seen; a dry run has no cgroup of its own to look at
            return not tree.has(path if tree.has(path) else "/system.slice", names[0])
        if tree.v1:
            return not tree.has(path, names[0]) and tree.has(path)
        try:
            enabled = setting.controller in tree.read(path, "cgroup.controllers").split()
        except OSError:
            return False
        return enabled and not tree.has(path, names[0])
