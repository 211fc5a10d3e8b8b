"""Lays out the files that a package installs."""

import gzip
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import NamedTuple

from packages import completions, libraries, licences
from packages.programs import CHECKOUT, PROGRAMS

HOME = "usr/lib/colod"
UNITS = "usr/lib/systemd/system"
DESCRIPTION = (
    "colod puts batch work into cgroups, watches with eBPF for harm to the host's services, and moves ceilings "
    "on CPU, memory, disk and network. Stopping it ends no workload, and every change that it makes can be "
    "undone. Installing it starts nothing."
)
# -I ignores the caller's PYTHON* variables, which belong to the job. -S keeps the host's own libraries out.
# -B leaves compiling to the package's scripts.
_LAUNCHER = f"""#!{{python}} -ISB
import sys

sys.path += ["/{HOME}", "/{HOME}/%d.%d" % sys.version_info[:2]]{{more}}
from {{0}} import {{1}}

sys.exit({{1}}())
"""
# The bridge takes gssapi from the host, since that is compiled against the host's Kerberos.
_HOSTS_LIBRARIES = {"colod-yarn": "\nimport site\n\nsite.main()"}
_FOLDERS = {"Runtime": "/run", "State": "/var/lib", "Cache": "/var/cache", "Logs": "/var/log"}


class Platform(NamedTuple):
    python: str  # the host's
    versions: tuple[str, ...]  # that it may have
    zsh: str  # its folder for packages' completions


def stage(root: Path, platform: Platform, machine: str) -> None:
    _colod(root / HOME)
    libraries.bundle(root / HOME, platform.versions, machine)
    for program, entry_point in PROGRAMS.items():
        write(
            root / "usr/bin" / program,
            _LAUNCHER.format(
                *entry_point.split(":"), python=platform.python, more=_HOSTS_LIBRARIES.get(program, "")
            ),
            0o755,
        )
        for shell, place in completions.PLACES.items():
            write(root / place.format(program, zsh=platform.zsh), completions.script(program, shell))
    for unit in _files("systemd"):
        write(root / UNITS / unit, (CHECKOUT / "systemd" / unit).read_bytes())
    for page in _files("man"):
        packed = gzip.compress((CHECKOUT / "man" / page).read_bytes(), mtime=0)
        write(root / f"usr/share/man/man{page.suffix[1:2]}/{page.name}.gz", packed)
    for file in _files("etc"):
        # The rest is for other programs to load, such as alert rules.
        place = "etc/colod" if file.suffix == ".toml" and len(file.parts) == 1 else "usr/share/colod"
        write(root / place / file, (CHECKOUT / "etc" / file).read_bytes())
    (root / "etc/colod/colod.d").mkdir(exist_ok=True)
    for file in (Path("README.md"), *("docs" / page for page in _files("docs"))):
        write(root / "usr/share/doc/colod" / file, (CHECKOUT / file).read_bytes())
    write(
        root / "usr/share/doc/colod/changelog.gz",
        gzip.compress((CHECKOUT / "CHANGELOG.md").read_bytes(), mtime=0),
    )
    write(root / "usr/share/doc/colod/copyright", licences.copyright_text(root / HOME))
    for path in (root, *root.rglob("*")):  # whatever the umask was
        path.chmod(0o755 if path.is_dir() or path.parent == root / "usr/bin" else 0o644)


def maintainer() -> str:
    name, address = (
        os.environ.get("DEBFULLNAME", "colod maintainers"),
        os.environ.get("DEBEMAIL", "root@localhost"),
    )
    return f"{name} <{address}>"


def script(call: str, platform: Platform) -> str:
    """A package's script: the steps that all share, and then the shell code that calls some."""
    units = sorted((CHECKOUT / "systemd").iterdir())
    folders = {
        f"{parent}/{name}"
        for unit in units
        for kind, parent in _FOLDERS.items()
        for names in re.findall(rf"(?m)^{kind}Directory=(.*)", unit.read_text())
        for name in names.split()
    }
    values = {
        "units": " ".join(u.name for u in units),
        "folders": " ".join(sorted(folders)),
        "python": platform.python,
    }
    head = "".join(f'{name}="{value}"\n' for name, value in values.items())
    return f"set -e\n{head}{Path(__file__).with_name('steps.sh').read_text()}\n{call.strip()}\n"


def write(path: Path, content: str | bytes, mode: int = 0o644) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    path.chmod(mode)


def _files(folder: str) -> list[Path]:
    found = (path for path in (CHECKOUT / folder).rglob("[!.]*[!~]") if path.is_file())
    return sorted(path.relative_to(CHECKOUT / folder) for path in found)


def _colod(site: Path) -> None:
    options = ["--no-compile", "--no-deps", "--use-pep517", "--root-user-action=ignore"]
    subprocess.run([*libraries.PIP, "install", *options, "--target", site, CHECKOUT], check=True)
    shutil.rmtree(site / "bin")
    for record in site.glob("*.dist-info/direct_url.json"):
        record.unlink()  # it names the folder that this was built in
