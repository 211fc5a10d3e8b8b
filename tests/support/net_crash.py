"""`python -m tests.support.net_crash JOURNAL CGROUP` hooks eth0 and unhooks it, again and again.

Each round is a process that is killed after one more change than the last, and is followed by an undo from the
journal alone. It prints a line after each undo, and waits for one.
"""

import itertools
import os
import signal
import sys
import time
from pathlib import Path

from pyroute2.iproute import AsyncIPRoute

from colod.apply.journal import Journal
from colod.apply.net import hooks
from colod.apply.net.classifier import Classifier
from colod.apply.net.rtnl import Rtnl
from colod.control.net.kinds import Kind
from colod.core.readings.links import Way
from colod.host.net.links import look_up

RATE = 10**7


def die_after(changes):
    count = itertools.count(1)

    def fatal(method):
        async def call(self, command, *arguments, **options):
            reply = await method(self, command, *arguments, **options)
            if command not in ("get", "dump", "modules") and next(count) == changes:
                os.kill(os.getpid(), signal.SIGKILL)
            return reply

        return call

    AsyncIPRoute.tc, AsyncIPRoute.link = fatal(AsyncIPRoute.tc), fatal(AsyncIPRoute.link)


def cycle(folder, classifier, link):
    journal = Journal(folder)
    made = hooks.Hooks(Rtnl(), journal, "crash", link.name, link.index)
    classifier.direct(link, 0, list(Way), True, {})
    made.attach(dict.fromkeys(Way, RATE), link.mtu, classifier.programs)
    made.queues[Way.EGRESS].limit(8000)  # so that packets are waiting when it goes
    time.sleep(0.05)
    assert not hooks.undo_all(journal, keep_clsact=False)


def main(folder, cgroup):
    classifier, link = Classifier(v2=True), look_up("eth0")
    classifier.cgroups.replace({(os.stat(cgroup).st_ino,): Kind.BATCH})
    classifier.add(link)
    for changes in itertools.count(1):
        if not (child := os.fork()):
            die_after(changes)
            cycle(folder, classifier, link)
            os._exit(0)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        time.sleep(0.03)  # traffic meets whatever the crash has left
        assert not hooks.undo_all(Journal(folder), keep_clsact=False)
        print(status, flush=True)
        if not sys.stdin.readline():
            return


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
