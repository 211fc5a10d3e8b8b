"""The two drives that carry colod into a guest: the checkout, and the libraries that it needs."""

import shutil
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import tomli

from packages import libraries
from tests.lab import LabError
from tests.lab.cache import cached
from tests.lab.guests import System
from tests.lab.image import python_of
from tests.lab.tools import call, make_filesystem

CHECKOUT = Path(__file__).resolve().parents[2]
GUEST_CHECKOUT = Path("/opt/colod")
GUEST_VENV = Path("/opt/venv")
DRIVE_SIZE = 2 << 30
# Guests have little memory and no power cuts, so these filesystems go without a journal.
_UNUSED_BY_JAVA = shutil.ignore_patterns("jmods", "man", "docs", "legal", "src.zip", "libatk*")
FILESYSTEM_OPTIONS = ("-O", "^has_journal", "-N", "32768")


def venv_drive(system: System) -> Path:
    """A virtual environment with colod's dependencies and the `test` extra, over the guest's own Python."""
    site, version = Path(sysconfig.get_path("purelib")), system.python_version
    try:
        listed = metadata.distribution("colod").files or ()
    except metadata.PackageNotFoundError:
        raise LabError(
            "colod is not installed in this Python; run scripts/setup and use .venv/bin/python"
        ) from None
    own = sorted(
        str(file) for file in listed if file.parts[0] != ".." and file.suffix not in {".pyc", ".pth"}
    )

    wanted = sorted(libraries.needed(version, "test"))

    def build(target: Path) -> None:
        tree = target / "tree"
        packages = tree / f"lib/python{version}/site-packages"
        libraries.install(packages, wanted, version, "x86_64")
        _copy(site, own, packages)
        _compile(packages, system)
        (packages / "colod.pth").write_text(f"{GUEST_CHECKOUT}\n")
        home = Path(system.python).parent
        (tree / "pyvenv.cfg").write_text(f"home = {home}\ninclude-system-site-packages = false\n")
        (tree / "bin").mkdir()
        for name in ("python", "python3"):
            (tree / "bin" / name).symlink_to(system.python)
        make_filesystem(tree, target / "venv.img", DRIVE_SIZE, *FILESYSTEM_OPTIONS)
        shutil.rmtree(tree)

    # Only colod's own data files change without a new version.
    data = [(site / file).read_bytes() for file in own if file.startswith("colod/")]
    inputs = system, wanted, own, data, Path(__file__).read_bytes()
    return cached("venv", inputs, build) / "venv.img"


def _compile(tree: Path, system: System) -> None:
    """An emulated Python would take a minute over this."""
    call(
        *python_of(system), "-c", "import compileall, sys; compileall.compile_dir(sys.argv[1], quiet=2)", tree
    )


def write_checkout_drive(image: str, job: str, system: System, more: dict[str, Path]) -> None:
    """Write the working tree as it stands, precompiled, with the shell script that the guest's agent runs.

    The folders in `more` go into `.lab`, under their names.
    """
    with tempfile.TemporaryDirectory(prefix="colod-lab-") as directory:
        tree = Path(directory) / "checkout"
        _copy(CHECKOUT, _working_files(Path(directory) / "git"), tree)
        _compile(tree, system)
        _write_commands(tree / ".lab/bin")
        for name, folder in more.items():
            shutil.copytree(folder, tree / ".lab" / name, ignore=_UNUSED_BY_JAVA)
        (tree / ".lab/job").write_text(job)
        make_filesystem(tree, image, DRIVE_SIZE, *FILESYSTEM_OPTIONS)


def _working_files(scratch: Path) -> list[str]:
    """What git does not ignore, and what is compiled. An empty repository lists them even in an export."""
    call("git", "init", "--bare", scratch)
    git = ("git", "-C", CHECKOUT, "--git-dir", scratch, "--work-tree", CHECKOUT)
    listed = call(*git, "ls-files", "-z", "--others", "--exclude-standard").split("\0")
    compiled = (*CHECKOUT.glob("colod/**/*.o"), *CHECKOUT.glob("build/lab/*"))
    objects = [str(path.relative_to(CHECKOUT)) for path in compiled]
    return [file for file in listed + objects if (CHECKOUT / file).is_file()]


def _project() -> dict:
    return tomli.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def _copy(source: Path, files: list[str], target: Path) -> None:
    for file in files:
        (target / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(source / file, target / file)


def _write_commands(directory: Path) -> None:
    directory.mkdir(parents=True)
    for name, entry_point in _project()["scripts"].items():
        module, function = entry_point.split(":")
        script = f"import sys\nfrom {module} import {function}\nsys.exit({function}())\n"
        (directory / name).write_text(f"#!{GUEST_VENV}/bin/python\n{script}")
        (directory / name).chmod(0o755)
