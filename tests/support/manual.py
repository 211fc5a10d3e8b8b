"""Runs a page's commands in a guest of its own: `python -m tests.support.manual PAGE PACKAGE.deb`.

Each `sh` block is run. Each line of a `text` block has to be in the output of the block before, with any numbers.
"""

import re
import subprocess
import sys
from pathlib import Path

from tests.support import journey, kernel

# They download packages, and a guest has no network. The tests run them, or what they start, on the host.
IN_A_CLONE = ("scripts/deb", "scripts/demo", "scripts/test")


def blocks(page):
    """The kind and the text of each fenced block."""
    return re.findall(r"^```(\w*)\n(.*?)^```$", page, re.MULTILINE | re.DOTALL)


def _any_numbers(text):
    return re.sub(r"\d[\d.]*", "0", " ".join(text.split()))


def main(page, package):
    found, said = blocks(Path(page).read_text()), ""
    journey.arrive()
    journey.bring(package)
    for kind, text in found:
        if kind == "sh":
            lines = [line for line in text.splitlines() if not line.startswith(IN_A_CLONE)]
            said = journey.shell("\n".join(["set -e", *lines]))
            assert "Traceback" not in said
        elif kind == "text":
            assert [line for line in text.splitlines() if _any_numbers(line) not in _any_numbers(said)] == []
        else:
            assert kind == "toml", f"a block of kind {kind!r} would not be checked"
    assert "colod.service" in journey.shell("journalctl -u colod -o cat | grep Started")
    assert "Traceback" not in journey.shell("journalctl -u colod -o cat")
    assert not Path("/usr/bin/colod").exists() and not kernel.leftovers("colod")


if __name__ == "__main__":
    try:
        main(*sys.argv[1:])
    except BaseException:
        subprocess.run(["journalctl", "-u", "colod", "-n", "40", "--no-pager"])
        raise
