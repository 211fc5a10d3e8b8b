"""The package's copyright file: each bundled library, with the full text of its licence."""

import re
from importlib import metadata
from pathlib import Path

from packages import BuildError

_LICENCE_FILE = re.compile(r"LICEN[CS]E|COPYING|NOTICE", re.IGNORECASE)


def bundled(site: Path) -> list[metadata.Distribution]:
    folders = list(map(str, (site, *site.glob("3.*"))))
    found = {(each.name.lower(), each.version): each for each in metadata.distributions(path=folders)}
    return [found[key] for key in sorted(found) if key[0] != "colod"]


def copyright_text(site: Path) -> str:
    parts = [
        "colod's package holds these libraries, unchanged, in /usr/lib/colod. Each keeps its own licence."
    ]
    for library in bundled(site):
        files = sorted(file for file in library.files or () if _LICENCE_FILE.match(file.name))
        if not files:
            raise BuildError(f"{library.name} comes without the text of its licence, so it cannot be bundled")
        licence = library.metadata.get("License-Expression") or library.metadata.get("License") or "see below"
        parts.append(f"{'=' * 79}\n{library.name} {library.version}\nLicence: {licence.splitlines()[0]}")
        parts += [f"--- {file.name}\n\n{file.locate().read_text(errors='replace').strip()}" for file in files]
    return "\n\n".join(parts) + "\n"
