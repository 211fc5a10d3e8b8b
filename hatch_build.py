"""Compiles each `*.bpf.c` in the package to a `*.bpf.o` beside it, with the clang inside the ziglang wheel."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The objects hold no machine code, so one wheel serves every little-endian, 64-bit host.
FLAGS = ["-target", "bpfel", "-mcpu=v2", "-std=gnu23", "-O2", "-g", "-nostdinc", "-Wall"]
FLAGS += ["-fdebug-compilation-dir=."]


class CompileBpf(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        for source in sorted(path.relative_to(root) for path in root.glob("colod/**/*.bpf.c")):
            output = source.with_suffix(".o")
            clang = [sys.executable, "-m", "ziglang", "clang", *FLAGS]
            subprocess.run([*clang, "-c", source, "-o", output], cwd=root, check=True)
            build_data["artifacts"].append(f"/{output}")
