"""Describes a staged tree to rpmbuild, and packs it."""

import shutil
import subprocess
import textwrap
from datetime import date
from pathlib import Path

from colod import __version__
from packages.libraries import GLIBC_MINOR
from packages.licences import bundled
from packages.programs import PROJECT
from packages.tree import DESCRIPTION, HOME, UNITS, Platform, maintainer, script, write

# The one Python that RHEL 8, 9 and 10 all offer.
PLATFORM = Platform("/usr/bin/python3.12", ("3.12",), "site-functions")
# Their argument is the number of versions that will be installed. `posttrans` runs once an old one's files are gone.
_SCRIPTS = {
    "post": 'if [ "$1" = 1 ]; then greet; fi',
    "preun": 'if [ "$1" = 0 ]; then leave; fi\nforget_bytecode',
    "postun": 'if [ "$1" = 0 ]; then forget_units; fi',
    "posttrans": "compile_bytecode\nrestart_running",
}
_FILES = f"""/usr/bin/*
/{HOME}
/{UNITS}/*
/usr/share/colod
/usr/share/bash-completion
/usr/share/fish
/usr/share/zsh
%doc /usr/share/man/*/*
%docdir /usr/share/doc/colod
/usr/share/doc/colod
%dir /etc/colod
%dir /etc/colod/colod.d
%config(noreplace) /etc/colod/*.toml
"""


def pack(root: Path, machine: str, revision: str, output: Path) -> Path:
    top = root.with_name("rpmbuild")
    write(top / "colod.spec", _spec(root, revision))
    macros = {
        "_topdir": top,
        "staged": root,
        "_binary_payload": "w2.xzdio",  # RHEL 8.0 cannot unpack zstd
        "_build_id_links": "none",
        "_buildhost": "localhost",
        "__os_install_post": "%{nil}",  # the libraries stay as they are
    }
    defines = [f"--define={name} {value}" for name, value in macros.items()]
    command = ["rpmbuild", "-bb", "--quiet", f"--target={machine}-linux", *defines, top / "colod.spec"]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    (built,) = top.glob(f"RPMS/{machine}/*-{revision}.{machine}.rpm")
    return Path(shutil.move(built, output / built.name))


def _spec(root: Path, revision: str) -> str:
    packager = maintainer().replace("%", "%%")
    fields = [
        ("Name", "colod"),
        ("Version", __version__),
        ("Release", revision),
        ("Summary", PROJECT["description"]),
        ("Group", "System Environment/Daemons"),
        ("License", "LicenseRef-see-copyright"),
        ("Packager", packager),
        ("AutoReqProv", "no"),
        (
            "Requires",
            f"{PLATFORM.python}, glibc >= 2.{GLIBC_MINOR}, libbpf >= 0.5, dbus, systemd >= 239, findutils",
        ),
        ("Requires(preun)", f"{PLATFORM.python}, findutils"),
        *(
            ("Provides", f"bundled(python3dist({each.name.lower()})) = {each.version}")
            for each in bundled(root / HOME)
        ),
    ]
    sections = {
        "description": textwrap.fill(DESCRIPTION, 78),
        "install": 'mkdir -p "%{buildroot}"\ncp -a "%{staged}/." "%{buildroot}"',
        **{name: script(call, PLATFORM).replace("%", "%%") for name, call in _SCRIPTS.items()},
        "files": _FILES,
        "changelog": f"* {date.today():%a %b %d %Y} {packager} - {__version__}-{revision}\n- See changelog.gz.",
    }
    head = "".join(f"{name}: {value}\n" for name, value in fields)
    return head + "".join(f"\n%{name}\n{text}\n" for name, text in sections.items())
