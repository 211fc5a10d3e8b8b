import subprocess
import sys
from pathlib import Path

import pytest


class Etc:
    """A config folder. Its socket is its own, so no command reaches a daemon of this machine."""

    def __init__(self, folder):
        self.folder = folder
        self.main = folder / "colod.toml"
        self.socket = folder / "s"
        self.main.write_text(f'[daemon]\nsocket = "{self.socket}"\n')
        (folder / "colod.d").mkdir()

    def write(self, name, content):
        file = self.folder / name
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        return file

    def run(self, program, *arguments, **options):
        command = [Path(sys.executable).with_name(program), *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    def check(self, *flags):
        return self.run("colod", "--config", self.main, "--check", *flags)

    def ctl(self, *arguments):
        return self.run("colodctl", "--socket", self.socket, *arguments, "--config", self.main)

    def refusals(self, *flags):
        done = self.check(*flags)
        assert (done.returncode, done.stdout) == (2, ""), done
        return done.stderr.splitlines()


@pytest.fixture
def etc(tmp_path_factory):
    return Etc(tmp_path_factory.mktemp("etc"))
