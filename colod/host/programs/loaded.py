"""One of the operator's objects in the kernel, with the totals of its maps."""

import os
import re
import stat
from collections.abc import Container
from pathlib import Path

from colod.config.probes import Program
from colod.core.readings.programs import MOST_SERIES, Metric
from colod.errors import ColodError
from colod.host.probes.counters import Counters, Owners
from colod.host.probes.libbpf import BpfObject
from colod.host.programs.shapes import Shape, shapes
from colod.model.layout import SYSTEM

_LARGEST = 16 << 20
_EM_BPF = b"\xf7\0"
# Programs of other kinds can drop packets, refuse system calls or change what a function returns.
_TRACING = re.compile(r"[ku](ret)?probe|k(ret)?syscall|(raw_)?(tracepoint|tp)|tp_btf|fentry|fexit")
_COMPILE = "compile it as `colodctl example program` shows"


class _Totals:
    def __init__(self, shape: Shape, fd: int, source: str) -> None:
        self._shape = shape
        self._counters = Counters(fd, shape.info.key_size, shape.info.entries, shape.per_cpu)
        self._help = shape.config.help or f"From {source}."
        self._values: dict[tuple[str, ...], tuple[int, ...]] = {}
        self._omitted: set[bytes] = set()

    def read(self, owners: Owners) -> Metric:
        shape, gains, values = self._shape, self._counters.gains(), dict(self._values)
        groups = owners.groups(
            {field.number(key) for field in shape.fields if field.is_cgroup for key in gains}
        )
        width = len(shape.bounds) + 2 if shape.bucket else 1
        for key, gain in gains.items():
            labels = tuple(
                (groups[field.number(key)] or SYSTEM) if field.is_cgroup else field.spelled(key)
                for field in shape.fields
            )
            if labels in values or (len(values) + 1) * (width + bool(shape.bucket)) <= MOST_SERIES:
                counts = list(values.get(labels) or [0] * width)
                counts[self._place(key)] += gain
                values[labels] = tuple(counts)
            else:
                self._omitted.add(key)
        self._values = values
        self._omitted &= self._counters.values.keys()
        return Metric(
            shape.info.name,
            self._help,
            shape.labels,
            shape.bounds,
            shape.config.bucket_multiplier,
            values,
            len(self._omitted),
        )

    def _place(self, key: bytes) -> int:
        bucket, count = self._shape.bucket, len(self._shape.bounds)
        number = max(0, bucket.number(key)) if bucket else 0
        return -1 if number == count else min(number, count)


class Loaded:
    """Raises ColodError if the object is refused, and then leaves nothing of it in the kernel."""

    def __init__(self, program: Program, taken: Container[str]) -> None:
        self._fds: list[int] = []
        self._totals: dict[str, _Totals] = {}
        found: list[Shape] = []

        def check(bpf: BpfObject) -> None:
            _check_sections(bpf.sections())
            found.extend(shapes(bpf, program))
            if twice := [shape.info.name for shape in found if shape.info.name in taken]:
                raise ColodError(f"another object has a map {twice[0]} too", "rename one of them")

        try:
            with BpfObject(_trusted(Path(program.object)), check=check) as bpf:
                for shape in found:
                    self._fds.append(bpf.map_fd(shape.info.name))
                    self._totals[shape.info.name] = _Totals(shape, self._fds[-1], program.object)
                for name in bpf.sections():
                    self._fds.append(bpf.attach(name))
        except OSError as error:
            self.close()
            raise ColodError(error.strerror or str(error), "correct the object or its path") from None

    @property
    def names(self) -> list[str]:
        return list(self._totals)

    def read(self, owners: Owners) -> list[Metric]:
        return [totals.read(owners) for totals in self._totals.values()]

    def close(self) -> None:
        while self._fds:
            os.close(self._fds.pop())


def _check_sections(sections: dict[str, str]) -> None:
    if not sections:
        raise ColodError("it holds no program", _COMPILE)
    for name, section in sections.items():
        if not _TRACING.fullmatch(section.partition("/")[0]):
            cause = (
                f"its program {name} is in the section {section}, and colod loads only programs that trace"
            )
            raise ColodError(cause, "use a tracepoint, a kprobe, a uprobe, fentry or fexit")


def _trusted(path: Path) -> Path:
    """Whoever can replace the file, or a folder or link on the way to it, could run code in the kernel."""
    real = Path(os.path.realpath(path))
    for each in dict.fromkeys((real, *real.parents, path, *path.parents)):
        found = each.lstat()
        keeps_others_out = stat.S_ISLNK(found.st_mode) or (each.is_dir() and found.st_mode & stat.S_ISVTX)
        if found.st_uid or (found.st_mode & 0o022 and not keeps_others_out):
            raise ColodError(
                f"users other than root can change {each}", "run `chown root` and `chmod go-w` on that"
            )
    if not real.is_file() or real.stat().st_size > _LARGEST:
        raise ColodError("it is no file, or is larger than 16 MiB", _COMPILE)
    with real.open("rb") as stream:
        head = stream.read(20)
    if not head.startswith(b"\x7fELF") or head[18:] != _EM_BPF:
        raise ColodError("it is no compiled eBPF object", _COMPILE)
    return real
