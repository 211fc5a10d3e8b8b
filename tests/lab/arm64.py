"""An emulated arm64 machine that runs one Python program as its init, with a package of colod unpacked.

Its root is unpacked Debian packages in memory. So nothing for arm64 runs on this machine, and it has no systemd.
"""

import shutil
import tempfile
from pathlib import Path

from tests.lab.cache import cached
from tests.lab.guests import DEBIAN_12
from tests.lab.image import ISOLATED, debian_sources
from tests.lab.tools import call

PACKAGES = "python3,libbpf1,busybox-static,linux-image-cloud-arm64"
SECONDS = 900


def run(package: Path, program: Path) -> str:
    """Returns what the console showed."""
    base = cached("arm64", PACKAGES, _build)
    with tempfile.TemporaryDirectory(prefix="colod-arm64-") as folder:
        tree, initrd = Path(folder, "tree"), Path(folder, "initrd")
        shutil.copytree(base / "tree", tree, symlinks=True)
        call("dpkg-deb", "--extract", package, tree)
        shutil.copy(program, tree / "init.py")
        call(DEBIAN_12.python, "-m", "compileall", "-q", tree / "usr/lib/colod/colod")
        call("sh", "-c", 'cd "$0" && find . | cpio --quiet -o -H newc >"$1"', tree, initrd)
        return call(
            *("setpriv", "--pdeathsig=KILL", "timeout", "--foreground", str(SECONDS), "qemu-system-aarch64"),
            *("-M", "virt", "-cpu", "cortex-a57", "-smp", "2", "-m", "1536M"),
            *("-nic", "none", "-nographic", "-no-reboot", "-kernel", base / "kernel", "-initrd", initrd),
            *("-append", f"quiet panic=-1 rdinit={DEBIAN_12.python} -- /init.py"),
        )


def _build(target: Path) -> None:
    tree = target / "tree"
    options = ("--mode=root", "--variant=extract", "--architectures=arm64", "--skip=check/qemu")
    call(
        *ISOLATED,
        "mmdebstrap",
        *options,
        f"--include={PACKAGES}",
        DEBIAN_12.suite,
        tree,
        *debian_sources(DEBIAN_12),
    )
    next(tree.glob("boot/vmlinuz-*")).rename(target / "kernel")
    for unused in ("boot", "dev", "lib/modules", "usr/share", "var"):
        shutil.rmtree(tree / unused)
    call(DEBIAN_12.python, "-m", "compileall", "-q", tree / f"usr/lib/python{DEBIAN_12.python_version}")
