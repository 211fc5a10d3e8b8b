"""The two drives that carry colod into a guest: the checkout, and the libraries that it needs from .venv."""

import compileall
import marshal
import shutil
import sys
import sysconfig
import tempfile
import tomllib
from importlib import metadata
from pathlib import Path
from types import CodeType

from packaging.requirements import Requirement

from tests.lab import LabError
from tests.lab.cache import cached
from tests.lab.tools import call, make_filesystem

CHECKOUT = Path(__file__).resolve().parents[2]
GUEST_CHECKOUT = Path("/opt/colod")
GUEST_VENV = Path("/opt/venv")
GUEST_PYTHON = (3, 11)
DRIVE_SIZE = 2 << 30
# Guests have little memory and no power cuts, so these filesystems go without a journal.
FILESYSTEM_OPTIONS = ("-O", "^has_journal", "-N", "32768")
PYC_HEADER_SIZE = 16


def venv_drive() -> Path:
    """A virtual environment with colod's dependencies and the `test` extra, over the guest's own Python."""
    if sys.version_info[:2] != GUEST_PYTHON:
        raise LabError("the guests share this Python's packages, so it must be Debian 12's Python 3.11")
    site = Path(sysconfig.get_path("purelib"))
    needed = _needed_distributions()
    files = sorted(
        str(file)
        for distribution in needed
        for file in distribution.files or ()
        if file.parts[0] != ".." and file.suffix not in {".pyc", ".pth"} and (site / file).is_file()
    )

    def build(target: Path) -> None:
        tree = target / "tree"
        packages = tree / "lib/python3.11/site-packages"
        _copy(site, files, packages)
        compileall.compile_dir(packages, quiet=2, workers=0)
        (packages / "colod.pth").write_text(f"{GUEST_CHECKOUT}\n")
        (tree / "pyvenv.cfg").write_text("home = /usr/bin\ninclude-system-site-packages = false\n")
        (tree / "bin").mkdir()
        for name in ("python", "python3"):
            (tree / "bin" / name).symlink_to("/usr/bin/python3")
        make_filesystem(tree, target / "venv.img", DRIVE_SIZE, *FILESYSTEM_OPTIONS)
        shutil.rmtree(tree)

    versions = sorted((distribution.name, distribution.version) for distribution in needed)
    # Only colod's own data files change without a new version.
    own = [(site / file).read_bytes() for file in files if file.startswith("colod/")]
    return cached("venv", (versions, files, own, Path(__file__).read_bytes()), build) / "venv.img"


def write_checkout_drive(image: str, job: str) -> None:
    """Write the working tree as it stands, precompiled, with the shell script that the guest's agent runs."""
    with tempfile.TemporaryDirectory(prefix="colod-lab-") as directory:
        tree = Path(directory) / "checkout"
        _copy(CHECKOUT, _working_files(Path(directory) / "git"), tree)
        compileall.compile_dir(tree, quiet=2)
        _reuse_rewritten_tests(tree)
        _write_commands(tree / ".lab/bin")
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
    return tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def _needed_distributions() -> list[metadata.Distribution]:
    """colod, and whatever is installed of all that it and its tests require."""
    found: dict[str, metadata.Distribution] = {}
    pending = [("colod", "test")]
    seen = set(pending)
    while pending:
        name, extra = pending.pop()
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:
            continue
        found[distribution.name] = distribution
        for requirement in map(Requirement, distribution.requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                wanted = {(requirement.name, each) for each in requirement.extras or {""}}
                pending += wanted - seen
                seen |= wanted
    if "colod" not in found:
        raise LabError("colod is not installed in this Python; run scripts/setup and use .venv/bin/python")
    return list(found.values())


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


def _reuse_rewritten_tests(tree: Path) -> None:
    """Ship the bytecode that pytest made while it collected here, so that no guest rewrites assertions."""
    for compiled in CHECKOUT.glob("tests/**/__pycache__/*-pytest-*.pyc"):
        relative = compiled.relative_to(CHECKOUT)
        source = relative.parents[1] / f"{compiled.name.partition('.')[0]}.py"
        if (tree / relative).parent.is_dir():
            data = compiled.read_bytes()
            code = _moved(marshal.loads(data[PYC_HEADER_SIZE:]), str(GUEST_CHECKOUT / source))
            (tree / relative).write_bytes(data[:PYC_HEADER_SIZE] + marshal.dumps(code))


def _moved(code: CodeType, filename: str) -> CodeType:
    constants = tuple(
        _moved(each, filename) if isinstance(each, CodeType) else each for each in code.co_consts
    )
    return code.replace(co_filename=filename, co_consts=constants)
