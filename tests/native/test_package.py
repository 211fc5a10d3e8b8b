"""The packages: what they hold, and a new user's path with one in a fresh guest."""

import gzip
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from packages import deb
from packages.programs import CHECKOUT, PROGRAMS, PROJECT
from tests.lab import arm64, command, machine
from tests.lab.cache import cached
from tests.lab.payload import GUEST_CHECKOUT
from tests.lab.tools import call

pytestmark = pytest.mark.timeout(3600)
RELEASED = "72d2639"


def run(*words, **options):
    done = subprocess.run(words, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def package(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a package")
    return Path(
        run(CHECKOUT / "scripts/deb", "--output", ".", cwd=folder, umask=0o077) and next(folder.iterdir())
    )


@pytest.fixture(scope="module")
def root(package):
    """Unpacked, which installs nothing on this machine."""
    run("dpkg-deb", "--raw-extract", package, package.with_name("root"))
    return package.with_name("root")


def test_it_holds_every_program_unit_and_page_and_keeps_the_config(package, root):
    assert {path.name for path in (root / "usr/bin").iterdir()} == set(PROGRAMS)
    for unit in (CHECKOUT / "systemd").iterdir():
        assert (root / "usr/lib/systemd/system" / unit.name).read_text() == unit.read_text()
        assert unit.name in (root / "DEBIAN/prerm").read_text()
    for page in (CHECKOUT / "man").iterdir():
        packed = root / f"usr/share/man/man{page.suffix[1]}/{page.name}.gz"
        assert gzip.decompress(packed.read_bytes()) == page.read_bytes()
    assert "/etc/colod/colod.toml" in (root / "DEBIAN/conffiles").read_text().split()
    assert {line[:20] for line in run("dpkg-deb", "--contents", package).splitlines()} == {
        f"{mode} root/root" for mode in ("drwxr-xr-x", "-rwxr-xr-x", "-rw-r--r--")
    }
    assert {path.name for path in root.rglob("*.bpf.o")} == {
        p.name for p in CHECKOUT.glob("colod/**/*.bpf.o")
    }
    assert subprocess.run(["grep", "-rlF", f"{CHECKOUT}/colod", root], capture_output=True).stdout == b""


def test_each_bundled_library_keeps_its_licence(root):
    text = (root / "usr/share/doc/colod/copyright").read_text()
    for requirement in PROJECT["dependencies"]:
        name = re.match(r"[\w-]+", requirement)[0].replace("-", "_")
        folder, *_ = (
            p for p in root.glob("usr/lib/colod/**/*.dist-info") if p.name.lower().startswith(f"{name}-")
        )
        licences = [path.read_text().strip() for path in folder.rglob("LICEN[CS]E*") if path.is_file()]
        assert licences
        assert all(licence in text for licence in licences)


def launcher(root, program, folder):
    """A copy that looks for the libraries where the package was unpacked."""
    text = (root / "usr/bin" / program).read_text()
    assert re.match(r"#!/usr/bin/python3[.0-9]* -ISB\n", text)
    (folder / program).write_text(text.replace('"/usr/lib/colod', f'"{root}/usr/lib/colod'))
    return folder / program


def test_the_programs_run_on_the_bundled_libraries_alone(root, tmp_path):
    (tmp_path / "msgspec.py").write_text("raise SystemExit('a library of the host was used')")
    python, options = (
        [sys.executable, "-ISB"],
        {"env": os.environ | {"PYTHONPATH": str(tmp_path)}, "cwd": tmp_path},
    )
    for program in PROGRAMS:
        assert program in run(*python, launcher(root, program, tmp_path), "--help", **options)
    assert "OK" in run(
        *python, tmp_path / "colod", "--check", "--config", root / "etc/colod/colod.toml", **options
    )


def test_each_python_has_its_compiled_libraries(root):
    for version in deb.PLATFORM.versions:
        tags = {file.name.split(".")[-2] for file in (root / "usr/lib/colod" / version).rglob("*.so")}
        assert tags == {f"cpython-{version.replace('.', '')}-x86_64-linux-gnu"}


@pytest.mark.full
@pytest.mark.parametrize("version", deb.PLATFORM.versions)
def test_every_module_loads_on_every_python(root, tmp_path, version):
    def fetch(folder):
        options = ["--quiet", "--yes", "--override-channels", "--channel=conda-forge"]
        call("micromamba", "create", *options, "--prefix", folder / "env", f"python={version}")

    python = cached("python", version, fetch) / "env/bin/python3"
    code = f"""import importlib, pkgutil, sys
sys.path += ["{root}/usr/lib/colod", "{root}/usr/lib/colod/{version}"]
import colod
for each in pkgutil.walk_packages(colod.__path__, "colod."):
    importlib.import_module(each.name)"""
    run(python, "-ISB", "-Werror", "-c", code)
    check = ("--check", "--config", root / "etc/colod/colod.toml")
    assert "OK" in run(python, "-ISB", launcher(root, "colod", tmp_path), *check)


@pytest.mark.full
@pytest.mark.parametrize(("arch", "elf_machine"), [("x86_64", 62), ("arm64", 183)])
@pytest.mark.parametrize("kind", ["deb", "rpm"])
def test_each_package_is_for_its_machine_and_passes_its_linter(tmp_path, kind, arch, elf_machine):
    built, root = (
        run(CHECKOUT / "scripts" / kind, "--output", tmp_path, "--arch", arch).strip(),
        tmp_path / "root",
    )
    if kind == "deb":
        run("dpkg-deb", "--extract", built, root)
        run("lintian", "--allow-root", "--fail-on=error", built)
    else:
        root.mkdir()
        run("bash", "-o", "pipefail", "-c", 'rpm2archive - <"$0" | tar -xz', built, cwd=root)
        run("rpmlint", "--rpmlintrc", CHECKOUT / "packages/colod.rpmlintrc", built)
        assert run("rpm", "-qpc", built).split() == ["/etc/colod/colod.toml", "/etc/colod/yarn.toml"]
    assert {file.read_bytes()[18] for file in root.rglob("*.so")} == {elf_machine}


@pytest.mark.full
def test_the_arm64_package_holds_probes_and_evicts(tmp_path):
    built = run(CHECKOUT / "scripts/deb", "--output", tmp_path, "--arch", "arm64").strip()
    console = arm64.run(Path(built), CHECKOUT / "tests/support/arm64_init.py")
    assert "colod works on aarch64." in console, console


BASH = """source "$1"; read -ra COMP_WORDS <<<"$2"; [[ $2 == *" " ]] && COMP_WORDS+=("")
COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _shtab_colodctl; printf '%s\\n' "${COMPREPLY[@]}" """
FISH = "source $argv[1]; complete --do-complete $argv[2]"
# zsh completes only in an interactive shell, so one is started in a terminal of its own.
ZSH = """zmodload zsh/zpty; zpty shell zsh -f
zpty -w shell "PS1=; fpath=(${(q)1:h} \\$fpath); autoload compinit; compinit -uD; echo REA''DY"
zpty -r shell seen '*READY*'; zpty -w shell "$2"$'\\t\\C-a'"echo GO''T "
zpty -r shell seen '*GOT *'$'\\n'; print -r -- ${seen##*GOT }; zpty -d shell"""


@pytest.mark.parametrize(
    ("shell", "place"),
    [
        (["bash", "-c", BASH, "bash"], "bash-completion/completions/colodctl"),
        (["fish", "--no-config", "-c", FISH], "fish/vendor_completions.d/colodctl.fish"),
        (["zsh", "-fc", ZSH, "zsh"], "zsh/vendor-completions/_colodctl"),
    ],
    ids=["bash", "fish", "zsh"],
)
def test_real_shells_complete_commands_flags_and_groups(root, tmp_path, shell, place):
    # This stands in for colodctl, so that no daemon is asked.
    (tmp_path / "colodctl").write_text('#!/bin/sh\n[ "$*" = "groups --names" ] && printf "etl\\nweb\\n"\n')
    (tmp_path / "colodctl").chmod(0o755)
    env = {"PATH": f"{tmp_path}:/usr/bin:/bin", "HOME": str(tmp_path), "TERM": "dumb"}
    for typed, word in {
        "colodctl doc": "doctor",
        "colodctl top --int": "--interval",
        "colodctl explain --as p": "pid",
        "colodctl run --group e": "etl",
    }.items():
        assert (
            word in run(*shell, root / "usr/share" / place, typed, env=env, cwd=tmp_path, timeout=60).split()
        )


@pytest.fixture
def in_guest(monkeypatch):
    def play(guest, module, *packages, page=None):
        def with_packages(image, *rest):
            """The guest has no network, so they travel beside the checkout."""
            write_checkout_drive(image, *rest)
            for each in packages:
                call("debugfs", "-w", "-R", f'write "{each}" {each.name}', image)

        monkeypatch.setattr(machine, "write_checkout_drive", with_packages)
        files = [*filter(None, [page]), *(str(GUEST_CHECKOUT / each.name) for each in packages)]
        words, said = ["python", "-m", module, *files], []
        try:
            return command.run(guest, words, timeout=3000, show=said.append)
        finally:
            print("".join(said))

    write_checkout_drive = machine.write_checkout_drive
    return play


@pytest.mark.full
@pytest.mark.parametrize(
    ("page", "guest"),
    [("README.md", "debian13"), ("docs/walkthrough.md", "debian13"), ("docs/walkthrough.md", "v2")],
)
def test_every_command_of_the_page_works_in_a_fresh_guest(package, in_guest, page, guest):
    assert in_guest(guest, "tests.support.manual", package, page=page) == 0


@pytest.mark.full
@pytest.mark.parametrize("guest", ["v2", "v1", "debian13"])
def test_install_observe_enforce_upgrade_and_purge_in_a_fresh_guest(package, root, in_guest, guest):
    assert (
        in_guest(guest, "tests.support.journey", package, deb.pack(root, "x86_64", "2", package.parent)) == 0
    )


@pytest.mark.full
def test_an_upgrade_from_the_released_package_keeps_config_history_and_jobs(package, in_guest):
    def build(folder):
        with tempfile.TemporaryDirectory(prefix="colod-released-") as tree:
            run("bash", "-o", "pipefail", "-c", f'git archive {RELEASED} | tar -xC "$0"', tree, cwd=CHECKOUT)
            run(f"{tree}/scripts/deb", "--output", folder)

    (released,) = cached("released", RELEASED, build).glob("*.deb")
    assert in_guest("v2", "tests.support.journey", released, package) == 0


@pytest.mark.full
def test_ansible_rolls_it_out_and_a_second_run_changes_nothing(package, in_guest):
    assert in_guest("debian13", "tests.support.fleet", package) == 0
