"""Rolls colod out with the Ansible role, in a guest of its own: `python -m tests.support.fleet PACKAGE.deb`.

Both hosts of the inventory are this guest.
"""

import json
import re
import subprocess
import sys
from pathlib import Path

from tests.support.journey import HOME, arrive, status
from tests.support.units import Units

CONFIG = '[groups.web]\nqos = "LS"\nunits = ["web.service"]\n'
DROP_IN = Path("/etc/colod/colod.d/50-fleet.toml")


def roll_out(hosts, **variables):
    """Returns what it said, and for each host that was reached how many tasks changed something, and failed."""
    given = {
        "colod_hosts": "all",
        "colod_observe_seconds": 1,
        "colod_enforce_seconds": 1,
        "colod_config": CONFIG,
    }
    given |= {
        "ansible_python_interpreter": "/usr/bin/python3",
        "ansible_pipelining": True,
        "ansible_become": False,
    }
    (HOME / "vars.json").write_text(json.dumps(given | variables))
    command = [
        "ansible-playbook",
        "-i",
        f"{hosts},",
        "-c",
        "local",
        "-e",
        f"@{HOME}/vars.json",
        "ansible/rollout.yml",
    ]
    said = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True).stdout
    print(said, flush=True)
    recap = re.findall(r"(?m)^(\w+) +: ok=\d+ +changed=(\d+) .* failed=(\d+)", said)
    return said, {host: (int(changed), int(failed)) for host, changed, failed in recap}


def main(package):
    arrive()
    Units().start("web.service", "/bin/sleep 3000")
    limits = {"colod_package": package, "colod_stage": "limits"}
    said, recap = roll_out("first", **limits)
    assert recap["first"][0] and not recap["first"][1]
    assert said.index("Set the stage: observe") < said.index("Set the stage: limits")
    assert [status()["features"][name]["state"] for name in ("cpu", "evict")] == ["active", "observing"]
    assert roll_out("first", **limits)[1] == {"first": (0, 0)}

    said, recap = roll_out("first,second", **limits, colod_config=CONFIG + "cpu_limt = 1\n")
    assert recap == {"first": (0, 1)} and "cpu_limt" in said and "cpu_limt" not in DROP_IN.read_text()

    worse = CONFIG + '[[io.disks]]\ndevice = "/dev/absent"\n'
    for _ in range(2):  # a second run must not take the host for checked
        said, recap = roll_out("first,second", **limits, colod_config=worse)
        assert list(recap) == ["first"] and recap["first"][1] and "io is degraded" in said
    print("The rollout is complete.")


if __name__ == "__main__":
    main(*sys.argv[1:])
