"""Where the `Slice=` drop-ins of `colodctl drop-ins` lie."""

from contextlib import suppress
from pathlib import Path

UNIT_DIR = Path("/etc/systemd/system")
FILE = "90-colod-slice.conf"


def file_of(unit: str) -> Path:
    return UNIT_DIR / f"{unit}.d" / FILE


def installed() -> dict[str, str]:
    """The slice that each service's drop-in names."""
    found = {}
    for file in sorted(UNIT_DIR.glob(f"*.service.d/{FILE}")):
        with suppress(OSError):
            found[file.parent.stem] = file.read_text(errors="replace").rpartition("Slice=")[2].strip()
    return found
