"""Rereads small kernel files through descriptors that stay open: one system call in place of four."""

import os
import resource
from collections.abc import Iterable


class Held:
    """For one thread, and for files that come whole in one read. They do not keep a cgroup from being removed."""

    def __init__(self) -> None:
        self._fds: dict[str, int] = {}

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""
        if (fd := self._fds.get(path)) is not None:
            try:
                return os.pread(fd, 4096, 0)
            except OSError:  # its cgroup is gone, and there may be a new one of that name
                os.close(self._fds.pop(path))
        try:
            fd = os.open(path, os.O_RDONLY)
        except OSError:
            return None
        try:
            return os.read(fd, 4096)
        except OSError:
            return None
        finally:
            # Descriptors are numbered from the lowest free one, so this leaves most for other uses.
            if fd < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
                self._fds[path] = fd
            else:
                os.close(fd)

    def keep_only(self, paths: Iterable[str]) -> None:
        for path in self._fds.keys() - paths:
            os.close(self._fds.pop(path))

    def __del__(self) -> None:
        self.keep_only(())
