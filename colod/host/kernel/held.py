"""Rereads small kernel files through descriptors that stay open: one system call in place of four."""

import os
import resource
from collections.abc import Iterable


class Held:
    """For one thread, and for files that the kernel makes in one piece. Their cgroups can still be removed."""

    def __init__(self) -> None:
        self._fds: dict[str, int] = {}

    def read(self, path: str) -> bytes | None:
        """None if there is no such file."""
        if (fd := self._fds.get(path)) is not None:
            try:
                return _whole(fd)
            except OSError:  # its cgroup is gone, and there may be a new one of that name
                os.close(self._fds.pop(path))
        try:
            fd = os.open(path, os.O_RDONLY)
        except OSError:
            return None
        try:
            return _whole(fd)
        except OSError:
            return None
        finally:
            # Descriptors are numbered from the lowest free one, so this leaves most for other uses.
            if fd < resource.getrlimit(resource.RLIMIT_NOFILE)[0] // 4:
                self._fds[path] = fd
            else:
                os.close(fd)

    def text(self, path: str) -> str:
        """Empty if there is no such file."""
        return (self.read(path) or b"").decode()

    def keep_only(self, paths: Iterable[str]) -> None:
        for path in self._fds.keys() - paths:
            os.close(self._fds.pop(path))

    def __del__(self) -> None:
        self.keep_only(())


def _whole(fd: int, size: int = 4096) -> bytes:
    data = os.pread(fd, size, 0)
    return data if len(data) < size else _whole(fd, size * 8)
