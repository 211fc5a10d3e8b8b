"""Reads the kernel's own averages of pressure, for those who ask."""

from collections.abc import Iterable
from typing import Any

from colod.host.cgroups.mounts import Cgroups
from colod.host.kernel import files
from colod.model.layout import Layout

_PRESSURES = ("cpu", "memory", "io")
_AVERAGES = ("10s", "1m", "5m")


def pressure(cgroups: Cgroups, layout: Layout) -> dict[str, Any]:
    """The percentage of time that some task waited. Of several cgroups, the worst speaks for them."""
    tree, reply = cgroups.unified, {}
    reply["host"] = {name: _worst([f"/proc/pressure/{name}"]) for name in _PRESSURES}
    for whose, tops in (("services", layout.service_tops()), ("BE", layout.be_tops())):
        folders = [tree.directory(top.path) for top in tops] if tree else []
        reply[whose] = {name: _worst(f"{at}/{name}.pressure" for at in folders) for name in _PRESSURES}
    return reply


def _worst(paths: Iterable[str]) -> dict[str, float] | None:
    rows = []
    for path in paths:
        try:
            rows.append([float(word.partition("=")[2]) for word in files.read(path).split()[1:4]])
        except OSError:
            continue  # there is no PSI, or the cgroup has gone
    return dict(zip(_AVERAGES, map(max, zip(*rows, strict=True)), strict=True)) if rows else None
