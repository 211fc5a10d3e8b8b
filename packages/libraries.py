"""Fetches colod's libraries for other Pythons and machines than this one, at the versions that are installed here."""

import shutil
import subprocess
import sys
from collections.abc import Iterable, Sequence
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from packages import BuildError

GLIBC_MINOR = 28  # that of RHEL 8
PIP = [sys.executable, "-m", "pip", "--disable-pip-version-check", "--quiet"]


def needed(python: str, extra: str = "") -> set[str]:
    """Requirements for pip, which would judge their conditions by the Python that it runs on.

    A library whose installed version needs a newer Python gets the last version that does not.
    """
    found, pending = set(), [("colod", extra)]
    seen = set(pending)
    while pending:
        name, extra = pending.pop()
        try:
            distribution = metadata.distribution(name)
        except metadata.PackageNotFoundError:  # only another Python needs it
            found.add(name)
            continue
        fits = f"{python}.99" in SpecifierSet(distribution.metadata.get("Requires-Python", ""))
        found.add(f"{name}=={distribution.version}" if fits else name)
        facts = {"extra": extra, "python_version": python, "python_full_version": f"{python}.0"}
        for each in map(Requirement, distribution.requires or ()):
            if each.marker is None or each.marker.evaluate(facts):
                wanted = {(canonicalize_name(each.name), more) for more in each.extras or {""}}
                pending += wanted - seen
                seen |= wanted
    return {each for each in found if not each.startswith("colod==")}


def install(folder: Path, wanted: Iterable[str], python: str, machine: str) -> None:
    platforms = [f"manylinux_2_{minor}" for minor in range(GLIBC_MINOR, 16, -1)] + ["manylinux2014"]
    options = ["--no-compile", "--no-deps", "--prefer-binary", "--use-pep517", "--root-user-action=ignore"]
    options += [f"--platform={each}_{machine}" for each in platforms]
    target = ["--python-version", python, "--target", str(folder)]
    subprocess.run([*PIP, "install", *options, *target, *sorted(wanted)], check=True)
    for unwanted in (folder / "bin", *folder.rglob("__pycache__")):
        shutil.rmtree(unwanted, ignore_errors=True)
    for library in metadata.distributions(path=[str(folder)]):
        if "-linux_" in (library.read_text("WHEEL") or ""):  # pip has compiled it for this machine
            raise BuildError(
                f"{library.name} {library.version} has no wheel for Python {python} on {machine}"
            )


def bundle(home: Path, pythons: Sequence[str], machine: str) -> None:
    """What is compiled for one of the `pythons` goes into a folder such as `3.12`, and the rest is shared."""
    shared: set[str] = set()
    for python in pythons:
        own = home / python
        install(
            own, (each for each in needed(python) if each.partition("==")[0] not in shared), python, machine
        )
        for library in list(metadata.distributions(path=[str(own)])):
            files = library.files or []
            if not any(".cpython-" in file.name and file.suffix == ".so" for file in files):
                shared.add(canonicalize_name(library.name))
                for top in {file.parts[0] for file in files} - {".."}:
                    (own / top).rename(home / top)
