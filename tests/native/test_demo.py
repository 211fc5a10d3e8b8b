import re
import subprocess
import sys
from pathlib import Path


def test_the_demo_measures_every_arm_and_ends_with_the_impact():
    command = [sys.executable, "-m", "bench.demo", "--rounds", "2", "--seconds", "0.4", "--learn", "2"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    rows = re.findall(r"(?m)^(alone|cpu.idle|colod) +\d+ us +(\d+) us .* (\d+)% of", done.stdout)
    assert [(arm, int(p99) > 0, int(share) > 0) for arm, p99, share in rows] == [
        ("alone", True, False),
        ("cpu.idle", True, True),
        ("colod", True, True),
    ]
    assert re.search(r"(?m)^web +\d+ .* kernel ", done.stdout.partition("$ colodctl impact")[2])
