"""`colodctl example`: the files that an install needs beside the programs."""

import re
import sys
from pathlib import Path

FILES = {
    "config": "etc/colod.toml",
    "unit": "systemd/colod.service",
    "alerts": "etc/prometheus/colod-alerts.yml",
    "dashboard": "etc/grafana/colod.json",
    "program": "etc/bpf/example.c",
    "yarn-config": "etc/yarn.toml",
    "yarn-unit": "systemd/colod-yarn.service",
}


def example(name: str) -> str:
    """The unit comes with the paths of the programs as they are installed here."""
    package = Path(__file__).resolve().parent.parent
    # A wheel carries the files inside the package; a checkout has them beside it.
    file = next(path for root in (package / "share", package.parent) if (path := root / FILES[name]).exists())
    programs = str(Path(sys.argv[0]).resolve().parent)
    quoted = programs.replace("\\", "\\\\").replace('"', '\\"').replace("%", "%%")

    def program(found: re.Match[str]) -> str:
        plain = re.fullmatch(r"[\w/.@+-]+", programs)
        return f"={programs}/{found[1]}" if plain else f'="{quoted}/{found[1]}"'

    return re.sub(r"=/usr/bin/(colod(ctl|-yarn)?)\b", program, file.read_text())
