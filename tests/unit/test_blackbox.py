"""The black-box tests guard colod while its insides change, so they may not depend on them."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def test_they_import_nothing_from_colod():
    files = sorted(ROOT.glob("tests/**/blackbox/*.py"))
    modules = [".".join(file.relative_to(ROOT).with_suffix("").parts) for file in files]
    script = f"import sys; sys.modules['colod'] = None; import tests.lab.plugin, {', '.join(modules)}"
    done = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True)
    assert len(modules) > 1 and done.returncode == 0, done.stderr
