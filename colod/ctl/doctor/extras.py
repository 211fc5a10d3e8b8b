"""What the host offers the features that few hosts use. A lack is a gap only if the config asks for the feature."""

from collections.abc import Iterator

from colod.config import Config
from colod.config.resctrl import Resctrl
from colod.config.vendor import VendorFile
from colod.ctl.doctor.findings import Finding, Verdict, judged
from colod.ctl.doctor.host import Host
from colod.errors import ColodError
from colod.host.resctrl import read_hardware


def _if_asked(asked: bool, finding: Finding) -> Finding:
    return finding if asked or finding.verdict is not Verdict.GAP else finding._replace(verdict=Verdict.NOTE)


def burst(host: Host, config: Config) -> Iterator[Finding]:
    tree = host.tree("cpu")
    name = "cpu.cfs_burst_us" if tree and tree.v1 else "cpu.max.burst"
    present = host.has_setting("cpu", name, "cpu_cfs_burst_write_u64", "cpu_burst_write_u64")
    loss, remedy = "a service cannot save up unused CPU time", "use Linux 5.14 or later"
    asked = any(group.cpu_burst for group in config.groups.values())
    yield _if_asked(asked, judged("burst", "bank", present, "cpu.max.burst", loss, remedy))


def resctrl(host: Host, config: Config) -> Iterator[Finding]:
    usual = Resctrl(enabled=config.resctrl.enabled, observe=config.resctrl.observe)
    try:
        root = str(host.root / config.resctrl.path.lstrip("/"))
        hardware = read_hardware(root, host.read("/proc/mounts"), host.read("/proc/filesystems"))
    except ColodError as error:
        finding = Finding("resctrl", "mounted", Verdict.GAP, error.message, error.hint)
        yield _if_asked(config.resctrl != usual, finding)
    else:
        yield Finding("resctrl", "mounted", Verdict.OK, f"resctrl, with {', '.join(hardware.default)}")


def vendor(host: Host, config: Config) -> Iterator[Finding]:
    trees = ((file, host.tree(file.partition(".")[0])) for file in VendorFile)
    if found := [file for file, tree in trees if tree and host.glob(f"{tree.mount}/*/{file}")]:
        yield Finding("vendor", "files", Verdict.OK, f"a vendor's kernel, with {', '.join(found)}")
    else:
        yield Finding(
            "vendor", "files", Verdict.NOTE, "no cgroup shows a vendor's extra files; colod needs none"
        )
