"""A host on which CPU, memory, disk and network are all managed, and whose workloads outlive many daemons."""

import ctypes
import math
import os
import re
import shlex
import signal
import subprocess
from contextlib import ExitStack, closing, suppress

from tests.lab.drive import spare_drive_held
from tests.support import disk, kernel, memory
from tests.support.colod import SLEEP, SPIN, Colod
from tests.support.crash import state
from tests.support.engines import Engine, usual_manager
from tests.support.network import PEER, Network
from tests.support.traffic import Traffic
from tests.support.units import Units, systemctl
from tests.support.waiting import until

CRUNCH, SHOP = "/system.slice/crunch.service", "/front.slice/shop.service"
UNITS = ("crunch.service", "shop.service", "front.slice")
MATCHED_USER = 4711
WRITE_LIMIT = 10**6
_FREEZE = ("cgroup.freeze", "1", "0") if kernel.V2 else ("freezer.state", "FROZEN", "THAWED")
_PATIENCE = 90


def _config(drive, wide, starving=False, matching=False, tight=False, released=False):
    """`tight` and `released` are what a reload changes: the limits, or who is managed."""
    text = f"""
[probes]
enabled = {str(wide).lower()}
[cpu]
mode = "threshold"
threshold_percent = {10 if starving else 95}
min_percent = 10
recover_percent = 100
[memory]
calm = "0s"
backstop_percent = 91  # the default would go with the last service group
[evict]
grace = "200ms"
starvation_window = "1s"
starvation_percent = 90
[net]
interfaces = [{{ name = "eth0", egress = "{8 if tight else 10}Mbit", ingress = "10Mbit" }}]
recover_percent = 100
[groups.etl]
qos = "BE"
units = {[] if released else ["crunch"]}
cpu_limit = {1 if tight else 1.2}
tasks_limit = {80 if tight else 100}
io_limits = [{{ device = "{drive}", write_bps = {WRITE_LIMIT} }}]
"""
    if wide and not released:
        text += 'containers = [{ name = "box" }]\n[groups.db]\nqos = "LSR"\ncpus = 1\n'
    others = """
[groups.web]
qos = "LS"
units = ["shop"]
[groups.spare]
qos = "BE"
priority = "free"
on_starvation = "freeze"
units = ["victim*"]
"""
    match = f'match = [{{ user = {MATCHED_USER} }}]\ntake_from = ["*"]\n'
    # On v1, BE is under the freezer only while some group may be frozen.
    successor = '[groups.next]\nqos = "BE"\npriority = "free"\non_starvation = "freeze"\n'
    return text + (successor if released else others + match * matching)


class Daemon(Colod):
    """Forked into a network namespace, with a tripwire if it is given one."""

    def __init__(self, namespace):
        super().__init__()
        self._namespace = namespace
        self._log_start = 0

    def launch(self, *flags, tripwire=None):
        how = self._launch(*flags)
        run = how["preexec_fn"]

        def become():
            if tripwire:
                tripwire.install()
            run()

        with self.log.open("a") as log:
            self._log_start = log.tell()
            self.process = subprocess.Popen(how["args"], preexec_fn=become, stdout=log, stderr=log)

    def _launch(self, *flags):
        how = super()._launch(*flags)

        def become():
            with open(f"/proc/{self._namespace.pid}/ns/net") as namespace:
                assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
            how["preexec_fn"]()

        return how | {"preexec_fn": become}

    def said(self):
        """The log of the last launch."""
        with self.log.open() as log:
            log.seek(self._log_start)
            return log.read()

    def ends_with(self, status):
        assert (found := self.process.wait(_PATIENCE)) == status, f"colod ended with {found}:\n{self.said()}"
        assert "Traceback" not in self.said(), self.said()


class Scene:
    """`crunch` is a BE unit with limits of its own, and `shop` a service. Two jobs run in `etl`, one of them frozen.

    A `wide` scene also has the probes, a Docker container in `etl`, and a core that is reserved.
    """

    def __init__(self, drive, wide=False):
        self.drive, self.wide, self._box = drive, wide, None
        self._guests = {}  # processes that last for one round, each with its state before colod had it
        with ExitStack() as stack:
            self._build(stack)
            self.close = stack.pop_all().close

    def config(self, **options):
        self._has_service = not options.get("released")
        self._reserves = self.wide and not options.get("released")
        return _config(self.drive, self.wide, **options)

    def _build(self, stack):
        self.network = stack.enter_context(closing(Network().connect()))
        colod = self.colod = stack.enter_context(closing(Daemon(self.network.host)))
        self.units = stack.enter_context(closing(Units()))
        stack.enter_context(spare_drive_held(iops=100))
        stack.callback(systemctl, "stop", "front.slice")
        self.top = f"/{colod.prefix}_be.slice"
        self.etl = f"{self.top}/{colod.prefix}_be-etl.slice"
        self._echoes = []

        own = ("CPUQuota=150%", "CPUWeight=50", "MemoryMax=2G", "IOAccounting=yes", "OOMScoreAdjust=100")
        self._in_place = {"crunch": self.units.start("crunch.service", "/bin/sleep 1d", *own)}
        self.units.define(
            "victim.service", "/bin/sh -c \"trap '' TERM; exec sleep 1d\"", "TimeoutStopSec=500ms"
        )
        inside = f"NetworkNamespacePath=/proc/{self.network.host.pid}/ns/net"
        self._in_place["shop"] = self._echo(
            stack,
            lambda command: self.units.start(
                "shop.service", shlex.join(command), inside, "Slice=front.slice"
            ),
        )
        systemctl("set-property", "--runtime", "crunch", "TasksMax=200")
        if self.wide:
            engine = stack.enter_context(closing(Engine("docker", usual_manager("docker"))))
            stack.callback(engine.remove_containers)
            self._box = engine.run("box", NanoCpus=1_500_000_000)
            self._in_place["box"] = self._box.pid
        self.expected = self._outside()
        self.expected["network", "qdiscs"] += "qdisc clsact ffff: dev eth0 parent ffff:fff1 \n"  # it stays

        colod.configure(self.config())
        colod.launch()
        until(colod.answers, _PATIENCE, every=0.2)
        sender = self._echo(stack, lambda command: colod.run("etl", [*self.network.host.enter, *command]))
        self._jobs = {"sender": sender.pid, "frozen": colod.run("etl", ["sleep", "1d"]).pid}
        frozen = kernel.cgroup_of(self._jobs["frozen"])
        kernel.write(frozen, _FREEZE[0], _FREEZE[1])
        stack.callback(kernel.write, frozen, _FREEZE[0], _FREEZE[2])
        stack.callback(self.clear)
        self.await_control()
        until(self._is_shaped)
        backstop = colod.feature("memory")["backstop"]
        self.stop()

        # What must stay is taken from a clean stop, once that is seen to keep the promise.
        self._lasting = state.occupied(colod.prefix)
        self.expected |= self._inside()
        assert (
            kernel.read(self.top, "cpu.idle") == "1" and abs(kernel.memory_limit(self.top) - backstop) < 4096
        )
        assert [memory.oom_score(pid) for pid in self._jobs.values()] == [900, 900]
        assert (kernel.quota(self.etl), kernel.read(self.etl, "pids.max")) == (1.2, "100")
        quota = (self.etl, "cpu.max" if kernel.V2 else "cpu.cfs_quota_us")
        holds = {key for key in state.values(self._lasting) if key[1] in state.HOLDS}
        assert holds == {quota, (frozen, _FREEZE[0])}, holds
        self.check(set())

    def _echo(self, stack, start):
        """Has `start` run a program that sends back all it gets, and keeps the peer's end."""
        with Traffic(self.network).listen() as listener:
            started = start(["bash", "-c", f"exec cat <>/dev/tcp/{PEER}/{listener.getsockname()[1]} >&0"])
            self._echoes.append(stack.enter_context(listener.accept()[0]))
        self._echoes[-1].settimeout(30)
        return started

    def exchange(self, size=4000, service_only=False):
        """Data makes the round trip through the service, and through the BE job."""
        for connection in self._echoes[: 1 if service_only else None]:
            sent, back = os.urandom(size), b""
            connection.sendall(sent)
            while len(back) < size and (more := connection.recv(size)):
                back += more
            assert back == sent

    def _is_shaped(self):
        self.exchange()
        queues = self.network.host.output("tc", "-s", "qdisc", "show")
        carried = re.findall(r"qdisc htb .*\n Sent (\d+)", queues)
        return len(carried) == 2 and min(map(int, carried)) >= 4000

    def await_control(self):
        """Until the running daemon holds BE on all four resources."""

        def held():
            if self.colod.process.poll() is not None:
                raise RuntimeError(f"colod has ended:\n{self.colod.said()}")
            assert re.search(r"kind='net\.(cut|raise)'", self.colod.said()), self.colod.said()
            # On v1, a group with containers has the ceiling on each of them, and none above.
            assert kernel.quota(self._box.path) < 1.5 if self._reserves else kernel.quota(self.top) < math.inf
            # v1's only ceiling can kill, so it is kept for where there is a service.
            assert memory.ceiling(self.top) < memory.percent(85) or not (kernel.V2 or self._has_service)
            assert disk.limit(self.etl, self.drive, "wbps") <= WRITE_LIMIT
            if self._reserves:
                status = self.colod.answers()
                assert status and status["features"]["probes"]["backend"] == "libbpf"
                assert kernel.read(self._box.path, "cpu.idle") == "1"
                assert len(os.sched_getaffinity(self._in_place["shop"])) == 1
            return True

        until(held, _PATIENCE, every=0.1)

    def stop(self):
        self.colod.process.terminate()
        self.colod.ends_with(0)

    def recover(self, how):
        """By `--restore`, or by a daemon that takes over and is then stopped."""
        if how == "restore":
            self.colod.launch("--restore")
            self.colod.ends_with(0)
            return
        self.colod.launch()
        self.await_control()
        self.check_life()
        frozen = [path for path, name in state.values(state.cgroups(self.colod.prefix)) if name == _FREEZE[0]]
        assert frozen == [kernel.cgroup_of(self._jobs["frozen"])], f"these are frozen: {frozen}"
        self.stop()

    def join(self, name, command, group=None, **options):
        """Starts a workload for this round. Without a group, a rule may match it."""
        made = self.colod.run(group, command) if group else self.colod.spawn(command, **options)
        before = None if group else state.process(name, made.pid, self.colod.prefix)
        if before:  # a reservation may be confining it
            before |= {(name, "affinity"): set(range(os.cpu_count())), (name, "hierarchies with colod"): []}
        self._guests[name] = made, before
        return made

    def join_matched(self):
        return self.join("matched", SLEEP, user=MATCHED_USER)

    def get_frozen(self):
        """Starts a job that a daemon with the `starving` config freezes."""
        path = kernel.cgroup_of(self.join("spinner", SPIN, "spare").pid)
        until(lambda: (path, _FREEZE[0]) in state.values([path]))

    def still(self):
        """Stops this round's loads."""
        for made, _ in self._guests.values():
            made.send_signal(signal.SIGSTOP)

    def clear(self):
        for made, _ in self._guests.values():
            with suppress(OSError):
                if self.top in (path := kernel.cgroup_of(made.pid)):
                    kernel.write(path, _FREEZE[0], _FREEZE[2])  # on v1, it could not even die
        self.colod.end(*(made for made, _ in self._guests.values()))
        self._guests = {}

    def meddle(self, what, number):
        """An administrator sets a value that colod also manages. It has to outlast colod."""
        if what == "disk":
            disk.set_limit(CRUNCH, self.drive, "wbps", 2 * WRITE_LIMIT + number)
            name = "io.max" if kernel.V2 else "blkio.throttle.write_bps_device"
            limit = f"rbps=max wbps={2 * WRITE_LIMIT + number} riops=max wiops=max"
            self.expected[CRUNCH, name] = (
                f"{disk.key(self.drive)} {limit if kernel.V2 else 2 * WRITE_LIMIT + number}"
            )
            return
        name, file = {"tasks": ("TasksMax", "pids.max"), "weight": ("CPUWeight", "cpu.weight")}[what]
        systemctl("set-property", "--runtime", "crunch", f"{name}={number}")
        self.expected["crunch.service", name] = str(number)
        self.expected["crunch.service", f"50-{name}.conf"] = "exists"
        if what == "weight" and not kernel.V2:
            file, number = "cpu.shares", number * 1024 // 100
        self.expected[CRUNCH, file] = str(number)

    def _outside(self):
        paths = [CRUNCH, SHOP, os.path.dirname(CRUNCH), os.path.dirname(SHOP)]
        found = state.values([*paths, self._box.path] if self._box else paths)
        found |= state.properties(UNITS) | state.network(self.network.host)
        found |= {key: value for key, value in state.drop_ins().items() if self.colod.prefix not in key[0]}
        for name, pid in self._in_place.items():
            found |= state.process(name, pid, self.colod.prefix)
        return found

    def _inside(self):
        found = state.values(self._lasting)
        for name, pid in self._jobs.items():
            found |= state.process(name, pid, self.colod.prefix)
            # On v1, jobs are in that hierarchy only while the config reserves cores.
            found[name, "hierarchies with colod"] = set(found[name, "hierarchies with colod"]) - {"cpuset"}
        # A reload that was cut short leaves the old limit or the new.
        for name, tight, usual in (
            ("pids.max", "80", "100"),
            ("cpu.max", "100000 100000", "120000 100000"),
            ("cpu.cfs_quota_us", "100000", "120000"),
        ):
            if found.get((self.etl, name)) == tight:
                found[self.etl, name] = usual
        return found

    def check_life(self):
        """What holds at every moment, also between a kill and the restore."""
        pids = self._in_place | self._jobs | {name: made.pid for name, (made, _) in self._guests.items()}
        dead = [name for name, pid in pids.items() if name != "victim" and not kernel.alive(pid)]
        assert not dead, f"these have ended: {dead}"
        self.exchange()

    def check(self, occupied):
        """What holds once colod is gone. `occupied` is from before the restore, since a victim may end meanwhile."""
        prefix = self.colod.prefix
        self.check_life()
        wrong = state.differences(self.expected, self._outside() | self._inside())
        others = state.cgroups(prefix) - self._lasting
        wrong += [f"{path} is left, though it was empty" for path in others - occupied]
        for (path, name), text in state.values(others).items():
            if name in state.HOLDS or not path.startswith(self.top):
                wrong.append(f"{path} {name} is still {text}")
        staying = {os.path.basename(path) for path in self._lasting | occupied if path.startswith(self.top)}
        wrong += [f"{key} is left" for key in state.drop_ins() if prefix in key[0] and key[0] not in staying]
        for name, (made, before) in self._guests.items():
            if before and prefix not in kernel.cgroup_of(made.pid):
                wrong += state.differences(before, state.process(name, made.pid, prefix))
        assert not wrong, "\n".join(wrong)
