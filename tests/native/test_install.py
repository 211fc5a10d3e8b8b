"""The programs work when installed outside the checkout."""

import subprocess
import sys
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).parents[2]


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
@pytest.mark.full
def test_an_install_gives_both_programs_the_unit_and_the_config(tmp_path, source):
    pip, programs = [sys.executable, "-m", "pip", "--quiet"], tmp_path / "venv" / "bin"
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    package = f"git+file://{CHECKOUT}"
    if source == "wheel":
        run(*pip, "wheel", "--no-deps", "--wheel-dir", tmp_path, CHECKOUT)
        (package,) = tmp_path.glob("colod-*.whl")
    run(programs / "pip", "install", "--quiet", package)

    (tmp_path / "colod.toml").write_text(run(programs / "colodctl", "example", "config", cwd="/"))
    assert "OK" in run(programs / "colod", "--config", tmp_path / "colod.toml", "--check", cwd="/")
    assert f"ExecStart={programs}/colod\n" in run(programs / "colodctl", "example", "unit", cwd="/")
    compiled = {path.name for path in (CHECKOUT / "colod").rglob("*.o")}
    assert {path.name for path in (tmp_path / "venv").rglob("*.o") if "colod" in path.parts} == compiled
