"""Runs in a guest: how long the daemon takes to start beside many units that it manages in place."""

import subprocess
import sys
import time
from contextlib import closing

from bench.results import emit
from tests.lab.guests import current
from tests.support import kernel
from tests.support.colod import Colod
from tests.support.crash.state import DROP_INS
from tests.support.units import Units, systemctl
from tests.support.waiting import until

UNITS = 300
PATIENCE = 400


def main() -> None:
    if current() is None:
        sys.exit("This part changes the whole host, so it runs only in a guest.")
    names = [f"many@{number}.service" for number in range(UNITS)]
    with closing(Units()) as units, closing(Colod('driver = "systemd"\n')) as colod:
        units.define("many@.service", "/bin/sleep 1d", "Slice=system.slice")
        systemctl("start", *names)
        colod.configure('[groups.etl]\nqos = "BE"\nunits = ["many@*"]\n')
        began = time.monotonic()
        with colod.log.open("a") as log:
            colod.process = subprocess.Popen(colod.command(), stdout=log, stderr=log)
        until(lambda: "kind='start'" in colod.log.read_text(), PATIENCE, every=0.2)
        ready = time.monotonic() - began
        idle = sum(kernel.read(f"/system.slice/{name}", "cpu.idle") == "1" for name in names)
        until(lambda: len(list(DROP_INS.glob("many@*/50-CPUWeight.conf"))) == UNITS, PATIENCE, every=1)
        emit(
            units=UNITS,
            seconds_to_ready=ready,
            idle_by_then=idle,
            seconds_to_tell_systemd=time.monotonic() - began,
        )


if __name__ == "__main__":
    main()
