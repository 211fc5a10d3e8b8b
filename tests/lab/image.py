"""The guests' root filesystems and kernels. Nothing of colod is in them, so they are rarely rebuilt."""

import hashlib
import os
import re
import shlex
import shutil
import sys
from functools import partial
from pathlib import Path

from tests.lab import LabError
from tests.lab.cache import cached
from tests.lab.guests import DEBIAN_11, System
from tests.lab.tools import call, make_filesystem

RECIPE = Path(__file__).with_name("recipe")
SIZE = 6 << 30
KEYRING = "/usr/share/keyrings/debian-archive-keyring.gpg"
# The libbpf project's own crate has the source of version 0.5.
LIBBPF = "https://static.crates.io/crates/libbpf-sys/libbpf-sys-0.5.0-2.crate"
LIBBPF_SHA256 = "97982339699ecfda9742ae39311fac5a6cce5ac7330bcf714cb702a49ecc8e2a"
# In namespaces of its own, a killed build leaves no process, and no /dev mounted inside the cache.
ISOLATED = ["setpriv", "--pdeathsig=KILL", "unshare", "--mount", "--pid", "--mount-proc", "--kill-child"]
_LEFT_OUT = ("/usr/share/doc", "/usr/share/locale")
_LEFT_OUT += tuple(f"*/lib/modules/*/kernel/{name}" for name in ("sound", "drivers/gpu", "drivers/media"))


def image(system: System) -> Path:
    """Return a directory with `root.img`, and `vmlinux-SERIES` and `initrd-SERIES` for each kernel."""
    files = (path for folder in (RECIPE, RECIPE / system.suite) for path in sorted(folder.iterdir()))
    recipe = [(path.name, path.read_bytes()) for path in files if path.is_file()]
    return cached("image", (system, SIZE, recipe), partial(_build, system))


def python_of(system: System) -> list[str]:
    """A command that runs the guests' Python on this machine, with its standard library alone."""
    root = image(system) / "python"
    home, libraries = root / Path(system.python).parents[1].relative_to("/"), root / "libraries"
    loader = [f"{libraries}/ld-linux-x86-64.so.2", "--library-path", str(libraries)]
    return ["env", f"PYTHONHOME={home}", *loader, f"{root}{system.python}", "-SB"]


def _build(system: System, target: Path) -> None:
    if os.geteuid() != 0:
        raise LabError("building a guest image needs root")
    print(f"lab: building the {system.suite} image, which takes a few minutes", file=sys.stderr, flush=True)
    tree, recipe = target / "tree", shutil.copytree(RECIPE, target / "recipe")
    lists = (RECIPE / "packages", RECIPE / system.suite / "packages")
    packages = [name for file in lists for name in shlex.split(file.read_text(), comments=True)]
    if system is DEBIAN_11:
        _fetch_libbpf(recipe)
    if system.added_python:
        _fetch_python(system.python_version, recipe)
    call(
        *ISOLATED,
        "env",
        "INITRD=No",
        "mmdebstrap",
        "--mode=root",
        "--variant=apt",
        "--architectures=amd64",
        f"--include={','.join(packages)}",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude={folder}/*" for folder in _LEFT_OUT),
        f"--customize-hook=copy-in {shlex.quote(str(recipe))} /tmp",
        f'--customize-hook=chroot "$1" bash /tmp/recipe/customize {system.suite}',
        system.suite,
        tree,
        *debian_sources(system),
    )
    for boot_file in list((tree / "boot/lab").iterdir()):
        boot_file.rename(target / boot_file.name)
    _copy_python(system, tree, target / "python")
    make_filesystem(tree, target / "root.img", SIZE)
    shutil.rmtree(tree)
    shutil.rmtree(recipe)


def _fetch_libbpf(recipe: Path) -> None:
    call("curl", "--fail", "--silent", "--show-error", "--output", recipe / "libbpf.tar.gz", LIBBPF)
    if hashlib.sha256((recipe / "libbpf.tar.gz").read_bytes()).hexdigest() != LIBBPF_SHA256:
        raise LabError(f"{LIBBPF} is not the file that was expected")


def _fetch_python(version: str, recipe: Path) -> None:
    if not shutil.which("micromamba"):
        raise LabError("this guest gets its Python from conda-forge, so it needs micromamba")
    options = ["--quiet", "--yes", "--always-copy", "--override-channels", "--channel=conda-forge"]
    call("micromamba", "create", *options, "--prefix", recipe / "python", f"python={version}")


def _copy_python(system: System, tree: Path, target: Path) -> None:
    standard = Path(system.python).parents[1].relative_to("/") / f"lib/python{system.python_version}"
    shutil.copytree(tree / standard, target / standard, symlinks=True)
    libraries = re.findall(r"(/\S+) \(0x", call("chroot", tree, "ldd", system.python))
    places = {system.python: system.python[1:]} | {file: f"libraries/{Path(file).name}" for file in libraries}
    for file, place in places.items():
        (target / place).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(f"{tree}{call('chroot', tree, 'realpath', file).strip()}", target / place)


def debian_sources(system: System) -> list[str]:
    """Lines for apt, on the mirror that this machine uses. The old system stays as it was released."""
    wanted = ("Origin: Debian", "Label: Debian", "Identifier: Packages", "Component: main")
    mirrors = call("apt-get", "indextargets", "--format", "$(REPO_URI)", *wanted).split()
    mirror, suite = (mirrors[0] if mirrors else "http://deb.debian.org/debian").rstrip("/"), system.suite
    places = [f"{mirror} {suite}"]
    places += [f"{mirror}-security {suite}-security"] * (system is not DEBIAN_11)
    places += [f"{mirror} {suite}-backports"] * (system.suite == "trixie")
    return [f"deb [signed-by={KEYRING}] {place} main" for place in places]
