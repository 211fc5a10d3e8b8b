"""Checks of the network feature that run both on this machine and in the guests."""

import signal
import sys

from tests.support.network import HOST, MBIT
from tests.support.traffic import rates, run_at
from tests.support.waiting import until

BATCH = '[groups.batch]\nqos = "BE"\n'


def net(rate, keys="", link="eth0"):
    """A config that shapes one link, and has one BE group."""
    entry = f'name = "{link}", egress = {rate}, ingress = {rate}'
    return f"[net]\ninterfaces = [{{ {entry} }}]\nrecover_percent = 100\n{keys}\n{BATCH}"


def in_batch(colod):
    return lambda command: colod.run("batch", command)


def named(command, name):
    """One of Traffic's commands, with a name for a rule to match."""
    return [*command[:2], command[2].replace("exec", f"exec -a {name}")]


def obeys(rate, *streams):
    """Waits until the streams fill an otherwise idle link's ceiling, and no more."""
    run_at(0.7 * rate, 0.97 * rate, *streams)


def is_free(rate, *streams):
    run_at(2 * rate, float("inf"), *streams)


def degraded(colod, words):
    return until(
        lambda: words in (found := colod.feature("net"))["reason"] and found["state"] == "degraded" and found
    )


def check_making_way(network, colod, traffic, rate=4 * MBIT, least=0.05):
    """With the daemon stopped, so that no ceiling moves."""
    colod.start(net(rate))
    until(colod.side)
    batch = traffic.job(in_batch(colod))

    def frames():
        return int(network.peer.output("sed", "-n", "s/.*eth0://p", "/proc/net/dev").split()[0]) * 8

    def beside_a_service():
        obeys(rate, batch)
        colod.process.send_signal(signal.SIGSTOP)
        service = traffic.service(rate * 3 // 4)
        before = frames() - batch.bits() - service.bits()
        got = rates(batch, service, seconds=2)
        assert frames() - batch.bits() - service.bits() - before < rate / 2, "copies have reached the link"
        service.close()
        colod.process.send_signal(signal.SIGCONT)
        return got

    waiting, served = beside_a_service()
    assert least * rate < waiting < 0.4 * rate < served, (waiting, served)
    colod.reload(net(rate, 'max_delay = "10s"'))
    assert beside_a_service()[0] > 0.6 * rate


def check_older_connections(colod, traffic, rate=4 * MBIT):
    """A client's connection, and a server's listener, that were opened before their processes were matched."""
    token = f"early-{colod.prefix}"
    client = traffic.job(lambda command: colod.spawn(named(command, token)))
    serve = (
        "import socket; server = socket.create_server(('', 7000)); peer = server.accept()[0]\n"
        "while True: peer.send(bytes(65536))"
    )
    server = colod.spawn([sys.executable, "-Sc", serve, token])
    until(lambda: colod.namespace.output("ss", "-Hltn"))
    colod.start(net(rate) + f'match = [{{ cmdline = "{token}" }}]\ntake_from = ["*"]\n')
    until(lambda: colod.group("batch")["job_count"] == 2)
    obeys(rate, client)
    traffic.stop()
    accepted = traffic.connect((HOST, 7000))
    obeys(rate, accepted)
    assert server.poll() is None and colod.feature("net")["state"] == "active"
    traffic.stop()


def check_shared_socket(colod, traffic, rate=4 * MBIT):
    """A job inherits a service's socket. The service is not slowed for that, and status says so."""
    with traffic.listen() as listener, colod.namespace.socket() as near:
        near.connect(listener.getsockname())
        stream = traffic.keep(listener.accept()[0], sends=False)
        # The holder is no ancestor of the job: this process gives up its own copy.
        holder = colod.spawn(["cat", "/dev/zero"], stdout=near.fileno())
        job = colod.run("batch", ["sleep", "200"], pass_fds=[near.fileno()])
        near.close()
        degraded(colod, "is not covered: it shares a socket")
        is_free(rate, stream)
    traffic.stop()
    colod.end(job, holder)
    until(lambda: colod.feature("net")["state"] == "active")
