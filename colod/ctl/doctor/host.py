"""Asks the running kernel what it has. Nothing goes by version, and what cannot be seen is None."""

import os
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from colod.host.cgroups.mounts import parse_mounts
from colod.host.cgroups.tree import Tree
from colod.host.kernel import options


class Host:
    def __init__(self, root: Path = Path("/")) -> None:
        self.root = root

    @property
    def is_this_one(self) -> bool:
        return self.root == Path("/")

    def read(self, path: str) -> str:
        """Empty if it cannot be read."""
        try:
            return os.fsdecode((self.root / path.lstrip("/")).read_bytes()).strip()
        except OSError:
            return ""

    def has(self, path: str) -> bool:
        return os.path.exists(self.root / path.lstrip("/"))

    def glob(self, pattern: str) -> list[str]:
        with suppress(OSError):
            return sorted(f"/{path.relative_to(self.root)}" for path in self.root.glob(pattern.lstrip("/")))
        return []

    @cached_property
    def release(self) -> str:
        return self.read("/proc/sys/kernel/osrelease")

    @cached_property
    def trees(self) -> list[Tree]:
        trees = parse_mounts(self.read("/proc/self/mountinfo"), self.read("/proc/self/cgroup"))
        return [
            tree
            if tree.v1
            else Tree(tree.mount, "", frozenset(self.read(f"{tree.mount}/cgroup.controllers").split()))
            for tree in trees
        ]

    def tree(self, controller: str) -> Tree | None:
        return next((tree for tree in self.trees if controller in tree.controllers), None)

    @property
    def unified(self) -> Tree | None:
        return next((tree for tree in self.trees if not tree.v1), None)

    def has_setting(self, controller: str, name: str, *symbols: str) -> bool | None:
        """v2 shows a file only where its controller is on. Failing that, the function behind it is looked for."""
        if (tree := self.tree(controller)) is None:
            return False
        if self.has(f"{tree.mount}/{name}") or self.glob(f"{tree.mount}/*/{name}"):
            return True
        switched_on = controller in self.read(f"{tree.mount}/cgroup.subtree_control").split()
        if tree.v1 or (switched_on and self.glob(f"{tree.mount}/*/cgroup.procs")):
            return False
        return any(f" {symbol}\n" in self._symbols for symbol in symbols) if self._symbols else None

    @cached_property
    def _symbols(self) -> str:
        return self.read("/proc/kallsyms")

    def has_module(self, name: str, option: str) -> bool | None:
        """Whether it is loaded, built in, or can be loaded."""
        folder = f"/lib/modules/{self.release}"
        if self.has(f"/sys/module/{name}") or option in self._options:
            return True
        if f"/{name}.ko" in self._modules:
            return True
        return False if self.has(f"{folder}/modules.dep") or self._options else None

    def has_option(self, option: str) -> bool | None:
        return option in self._options if self._options else None

    @cached_property
    def _modules(self) -> str:
        return "".join(
            self.read(f"/lib/modules/{self.release}/modules.{kind}") for kind in ("builtin", "dep")
        )

    @property
    def _options(self) -> frozenset[str]:
        return options.built_in(self.release, self.root)

    @cached_property
    def processes(self) -> dict[str, int]:
        """A PID for each name, as the kernel cuts it."""
        found = {}
        for path in self.glob("/proc/[0-9]*"):
            found[self.read(f"{path}/comm")] = int(os.path.basename(path))
        return found
