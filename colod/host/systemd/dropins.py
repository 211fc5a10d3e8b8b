"""Where the drop-ins of `colodctl drop-ins` lie."""

from contextlib import suppress
from pathlib import Path

UNIT_DIR = Path("/etc/systemd/system")
FILE, OWN_PROC_FILE = "90-colod-slice.conf", "90-colod-proc.conf"


def file_of(unit: str, name: str = FILE) -> Path:
    return UNIT_DIR / f"{unit}.d" / name


def with_own_proc() -> list[str]:
    return sorted(file.parent.stem for file in UNIT_DIR.glob(f"*.service.d/{OWN_PROC_FILE}"))


def installed() -> dict[str, str]:
    """The slice that each service's drop-in names."""
    found = {}
    for file in sorted(UNIT_DIR.glob(f"*.service.d/{FILE}")):
        with suppress(OSError):
            found[file.parent.stem] = file.read_text(errors="replace").rpartition("Slice=")[2].strip()
    return found
