"""Builds a package of colod, and prints its path."""

import argparse
import platform
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from packages import BuildError, deb, rpm
from packages.programs import CHECKOUT
from packages.tree import stage

_MACHINES = {"x86_64": "x86_64", "amd64": "x86_64", "aarch64": "aarch64", "arm64": "aarch64"}


def _revision(text: str) -> str:
    if not re.fullmatch(r"[0-9][A-Za-z0-9+.~]*", text):
        raise argparse.ArgumentTypeError("write a digit, then letters, digits, '+', '.' or '~'")
    return text


def main(kind: str, *arguments: str) -> None:
    parser = argparse.ArgumentParser(prog=f"scripts/{kind}", description=__doc__)
    parser.add_argument(
        "--output", type=Path, default=CHECKOUT / "dist", metavar="FOLDER", help="default: dist"
    )
    parser.add_argument("--revision", type=_revision, default="1", metavar="N", help="default: %(default)s")
    parser.add_argument("--arch", choices=_MACHINES, default=platform.machine(), help="default: %(default)s")
    options, packer = parser.parse_args(arguments), {"deb": deb, "rpm": rpm}[kind]
    if (machine := _MACHINES.get(options.arch)) is None:
        parser.error(f"there is no package for {options.arch}; choose another with --arch")
    try:
        options.output.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix="colod-package-") as folder:
            root = Path(folder) / "root"
            stage(root, packer.PLATFORM, machine)
            print(packer.pack(root, machine, options.revision, options.output))
    except (BuildError, OSError, subprocess.CalledProcessError) as error:
        sys.exit(f"scripts/{kind}: {error}")


if __name__ == "__main__":
    main(*sys.argv[1:])
