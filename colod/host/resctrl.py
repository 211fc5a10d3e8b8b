"""Reads what a mounted resctrl file system offers."""

from contextlib import suppress

from colod.core.readings.resctrl import Hardware, Unit
from colod.errors import ColodError
from colod.host.kernel import files
from colod.host.reader import Reader, Request
from colod.model.schemata import L3, parse_schemata
from colod.model.status import Problem


class ResctrlReader(Reader[Hardware | Problem]):
    blocks = True

    def read(self, request: Request) -> Hardware | Problem:
        try:
            return read_hardware(
                request.host.config.resctrl.path, files.read("/proc/mounts"), files.read("/proc/filesystems")
            )
        except ColodError as error:
            return Problem(error.message, error.hint)


def read_hardware(root: str, mounts: str, filesystems: str) -> Hardware:
    """`mounts` and `filesystems` are the texts of those files in /proc."""
    if not files.names(f"{root}/info"):
        if "resctrl" in filesystems.split():
            raise ColodError(f"resctrl is not mounted at {root}", f"run `mount -t resctrl resctrl {root}`")
        raise ColodError(
            "this CPU or kernel has no resctrl, as in most virtual machines",
            "check rdt= on the kernel's command line, or remove the shares from [resctrl]",
        )
    try:
        return _described(root, mounts)
    except FileNotFoundError:
        raise ColodError("this CPU can only monitor its cache", "remove the shares from [resctrl]") from None
    except (OSError, ValueError) as error:
        raise ColodError(f"cannot read {root}: {error}", "check that it is resctrl's mount point") from None


def _described(root: str, mounts: str) -> Hardware:
    def info(name: str) -> str:
        return files.read(f"{root}/info/{name}").strip()

    default = parse_schemata(files.read(f"{root}/schemata"))
    found = Hardware(
        default, max((int(info(f"{name}/min_cbm_bits")) for name in default.keys() & L3), default=1)
    )
    if "MB" not in default:
        return found
    rows = (line.split(" ") for line in mounts.split("\n"))  # a mount's name may hold any other space
    options = (row[3].split(",") for row in rows if row[2:3] == ["resctrl"])
    by_software = any("mba_MBps" in some for some in options)
    with suppress(FileNotFoundError):  # before Linux 5.10
        found = found._replace(throttles_core=info("MB/thread_throttle_mode") == "max")
    return found._replace(
        unit=Unit.MIB if by_software else Unit.PERCENT if int(info("MB/delay_linear")) else Unit.EIGHTH_GB,
        least_bandwidth=int(info("MB/min_bandwidth")),
        bandwidth_step=max(1, int(info("MB/bandwidth_gran"))),
    )
