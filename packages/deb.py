"""Adds what dpkg needs to a staged tree, and packs it."""

import gzip
import hashlib
import subprocess
import textwrap
from datetime import datetime, timezone
from email.utils import format_datetime
from pathlib import Path

from colod import __version__
from packages.libraries import GLIBC_MINOR
from packages.programs import PROJECT
from packages.tree import DESCRIPTION, Platform, maintainer, script, write

_MINORS = range(10, 16)
PLATFORM = Platform("/usr/bin/python3", tuple(f"3.{minor}" for minor in _MINORS), "vendor-completions")
_ARCHITECTURES = {"x86_64": "amd64", "aarch64": "arm64"}
_SCRIPTS = {
    "postinst": """
compile_bytecode
if [ "$1" = configure ] && [ -z "$2" ]; then greet; fi
if [ "$1" = configure ]; then restart_running; fi
""",
    "prerm": """
if [ "$1" = remove ]; then leave; fi
forget_bytecode
""",
    "postrm": """
if [ "$1" = remove ]; then forget_units; fi
if [ "$1" = purge ]; then purge; fi
""",
}


def pack(root: Path, machine: str, revision: str, output: Path) -> Path:
    """The same tree may be packed again, as another revision."""
    version, architecture = f"{__version__}-{revision}", _ARCHITECTURES[machine]
    entry = f"colod ({version}) unstable; urgency=medium\n\n  * See changelog.gz.\n\n"
    entry += f" -- {maintainer()}  {format_datetime(datetime.now(timezone.utc))}\n"
    write(root / "usr/share/doc/colod/changelog.Debian.gz", gzip.compress(entry.encode(), mtime=0))
    overrides = root / "usr/share/lintian/overrides/colod"
    write(overrides, Path(__file__).with_name("colod.lintian-overrides").read_text())
    for folder in overrides.parents[:2]:  # whatever the umask is
        folder.chmod(0o755)
    files = sorted(path for path in root.rglob("*") if path.is_file() and path.parent.name != "DEBIAN")
    settings = [file for file in files if file.is_relative_to(root / "etc")]
    size = sum(-(-file.stat().st_size // 1024) for file in files)
    write(root / "DEBIAN/control", _control(version, architecture, size))
    write(root / "DEBIAN/conffiles", "".join(f"/{file.relative_to(root)}\n" for file in settings))
    sums = (
        f"{hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()}  {file.relative_to(root)}\n"
        for file in files
        if file not in settings
    )
    write(root / "DEBIAN/md5sums", "".join(sums))
    write(
        root / "DEBIAN/triggers", f"interest-noawait {PLATFORM.python}\n"
    )  # a new Python needs new bytecode
    for name, call in _SCRIPTS.items():
        write(root / "DEBIAN" / name, f"#!/bin/sh\n{script(call, PLATFORM)}", 0o755)
    (root / "DEBIAN").chmod(0o755)
    target = output / f"colod_{version}_{architecture}.deb"
    command = ["dpkg-deb", "--root-owner-group", "-Zxz", "-z2", "--build", str(root), str(target)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return target


def _control(version: str, architecture: str, size: int) -> str:
    depends = (
        f"python3 (>= 3.{_MINORS.start})",
        f"python3 (<< 3.{_MINORS.stop})",
        f"libc6 (>= 2.{GLIBC_MINOR})",
        "libbpf1 | libbpf0 (>= 1:0.5)",
        "dbus | dbus-system-bus",
    )
    fields = {
        "Package": "colod",
        "Version": version,
        "Architecture": architecture,
        "Maintainer": maintainer(),
        "Installed-Size": size,
        "Depends": ", ".join(depends),
        "Suggests": "curl, python3-bpfcc, python3-gssapi",
        "Section": "admin",
        "Priority": "optional",
        "Description": "\n ".join([PROJECT["description"], *textwrap.wrap(DESCRIPTION, 78)]),
    }
    return "".join(f"{name}: {value}\n" for name, value in fields.items())
