"""Adds what dpkg needs to a staged tree, and packs it."""

import hashlib
import os
import platform
import re
import subprocess
import textwrap
from pathlib import Path

from colod import __version__
from deb.programs import PROJECT
from deb.tree import PYTHON, UNITS, write

_SCRIPTS = Path(__file__).with_name("maintainer")
_FOLDERS = {"Runtime": "/run", "State": "/var/lib", "Cache": "/var/cache", "Logs": "/var/log"}
_DESCRIPTION = (
    "colod puts batch work into cgroups, watches with eBPF for harm to the host's services, and moves ceilings "
    "on CPU, memory, disk and network. Stopping it ends no workload, and every change that it makes can be "
    "undone. Installing it starts nothing."
)


def pack(root: Path, revision: str, output: Path) -> Path:
    """The same tree may be packed again, as another revision."""
    files = sorted(
        p for p in root.rglob("*") if p.is_file() and not p.is_symlink() and p.parent.name != "DEBIAN"
    )
    settings = [file for file in files if file.is_relative_to(root / "etc")]
    version = f"{__version__}-{revision}"
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    size = sum(-(-file.stat().st_size // 1024) for file in files)
    write(root / "DEBIAN/control", _control(version, architecture, size))
    write(root / "DEBIAN/conffiles", "".join(f"/{file.relative_to(root)}\n" for file in settings))
    sums = (
        f"{hashlib.md5(file.read_bytes(), usedforsecurity=False).hexdigest()}  {file.relative_to(root)}\n"
        for file in files
        if file not in settings
    )
    write(root / "DEBIAN/md5sums", "".join(sums))
    for script in _SCRIPTS.iterdir():
        write(root / "DEBIAN" / script.name, _filled(script.read_text(), root), 0o755)
    for path in (root, *root.rglob("*")):  # whatever the umask was
        if not path.is_symlink():
            path.chmod(0o755 if path.is_dir() or path.stat().st_mode & 0o100 else 0o644)
    target = output / f"colod_{version}_{architecture}.deb"
    command = ["dpkg-deb", "--root-owner-group", "-Zzstd", "-z9", "--build", str(root), str(target)]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return target


def _control(version: str, architecture: str, size: int) -> str:
    maintainer = (
        os.environ.get("DEBFULLNAME", "colod maintainers"),
        os.environ.get("DEBEMAIL", "root@localhost"),
    )
    fields = {
        "Package": "colod",
        "Version": version,
        "Architecture": architecture,
        "Maintainer": "{} <{}>".format(*maintainer),
        "Installed-Size": size,
        # pip picked the compiled libraries for this machine's C library.
        "Depends": f"{PYTHON}, libc6 (>= {platform.libc_ver()[1]}), libbpf1, dbus | dbus-system-bus",
        "Suggests": "curl, libgssapi-krb5-2, python3-bpfcc",
        "Section": "admin",
        "Priority": "optional",
        "Description": "\n ".join([PROJECT["description"], *textwrap.wrap(_DESCRIPTION, 78)]),
    }
    return "".join(f"{name}: {value}\n" for name, value in fields.items())


def _filled(script: str, root: Path) -> str:
    """Names the units in a maintainer script, and the folders that systemd makes for them."""
    units = sorted(path for path in (root / UNITS).iterdir() if path.is_file())
    folders = {
        f"{parent}/{name}"
        for unit in units
        for kind, parent in _FOLDERS.items()
        for names in re.findall(rf"(?m)^{kind}Directory=(.*)", unit.read_text())
        for name in names.split()
    }
    script = script.replace("@UNITS@", " ".join(unit.name for unit in units))
    return script.replace("@FOLDERS@", " ".join(sorted(folders)))
