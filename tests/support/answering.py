"""A service whose slowness is scripted, a job that causes it, and a client: `python answering.py ROLE ARGUMENT...`

Real interference depends on the hardware. Here the service is slower exactly while the job gets to run.
A request is a line: a verb, a number of milliseconds, and what it calls or reads.
"""

import bisect
import functools
import mmap
import os
import socket
import sys
import threading
import time

BOUNDS = (0.001, 0.002, 0.004, 0.008, 0.016, 0.032, 0.064, float("inf"))
counts, total = [0] * len(BOUNDS), [0.0]


def command(*arguments):
    return [sys.executable, "-S", __file__, *map(str, arguments)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@functools.cache
def clock_in(file):
    fd = os.open(file, os.O_RDWR | os.O_CREAT)
    os.ftruncate(fd, 8)
    return memoryview(mmap.mmap(fd, 8)).cast("d")


def job(file):
    clock = clock_in(file)
    while True:
        clock[0] = time.monotonic()


def _page():
    lines = [f'took_seconds_bucket{{le="{bound}"}} {sum(counts[: n + 1])}' for n, bound in enumerate(BOUNDS)]
    return "\n".join(["HTTP/1.0 200 OK\r\n\r", *lines, f"took_seconds_sum {total[0]}\n"]).encode()


def _answer(connection, clock, tls):
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    with tls.wrap_socket(connection, server_side=True) if tls else connection as connection:
        for line in connection.makefile("rb"):
            began, (verb, number, *more) = time.monotonic(), line.split()
            if verb == b"GET":
                connection.sendall(_page())
                break
            seconds = float(number) / 1000
            if verb == b"later":
                threading.Timer(seconds, connection.sendall, [b"ok\n"]).start()
                continue
            while verb == b"stream" and time.monotonic() < began + seconds:
                connection.sendall(b".")
                time.sleep(0.01)
            while verb == b"need" and clock[0] < began:  # as if the job held a lock
                time.sleep(0.0005)
            if verb == b"call":  # one round trip to the address, which refuses
                with socket.socket() as upstream:
                    upstream.connect_ex((more[0].decode(), 9))
            if verb == b"read":  # a page of the device
                with open(os.open(more[0], os.O_RDONLY | os.O_DIRECT), "rb", buffering=0) as device:
                    device.readinto(mmap.mmap(-1, 4096))
            if verb != b"stream":
                time.sleep(seconds * (3 if verb == b"work" and began - clock[0] < 0.005 else 1))
            connection.sendall(b"ok\n")
            counts[bisect.bisect(BOUNDS, took := time.monotonic() - began)] += 1
            total[0] += took


def serve(port, file, certificate=""):
    """Port 0 is a socket from systemd."""
    clock, tls = clock_in(file), None
    if certificate:
        import ssl

        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(certificate)
    listeners = [socket.socket(fileno=3)] if port == "0" else []
    for address, family in (("127.0.0.1", socket.AF_INET), ("::1", socket.AF_INET6)) if int(port) else ():
        listeners.append(socket.create_server((address, int(port)), family=family))

    def accept(listener):
        while True:
            threading.Thread(target=_answer, args=(listener.accept()[0], clock, tls)).start()

    for listener in listeners:
        threading.Thread(target=accept, args=(listener,)).start()
    threading.Event().wait()


def connect(port, address="127.0.0.1"):
    for _ in range(600):
        try:
            connection = socket.create_connection((address, int(port)))
            break
        except ConnectionRefusedError:
            time.sleep(0.05)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


def ask(connection, request):
    """Returns the seconds until the whole reply has come."""
    began = time.monotonic()
    connection.sendall(f"{request}\n".encode())
    while not (data := connection.recv(4096)).endswith(b"\n"):
        assert data, "the service has closed the connection"
    return time.monotonic() - began


def client(port, request):
    connection = connect(port)
    while True:
        ask(connection, request)


if __name__ == "__main__":
    {"job": job, "serve": serve, "client": client}[sys.argv[1]](*sys.argv[2:])
