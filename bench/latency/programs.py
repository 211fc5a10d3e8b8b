"""The servers, what their clients ask of them, and the batch jobs."""

import os
import random
import shutil
import struct
import subprocess
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

BUILT = Path(__file__).parents[2] / "build" / "lab"  # which guests get too
_REQUESTS = 4000
_KEYS, _ROWS = 100_000, 100_000


def build() -> None:
    BUILT.mkdir(parents=True, exist_ok=True)
    for source in Path(__file__).parent.glob("*.c"):
        libraries = ["-lssl", "-lcrypto", "-lm", "-ldl", "-pthread"]
        # C23, by the name that Debian 12's own compiler knows too, since the demo has to run there.
        gcc = ["gcc", "-std=gnu2x", "-O2", "-o", BUILT / f"latency-{source.stem}"]
        subprocess.run([*gcc, source, "-Wl,--as-needed", *libraries], check=True)


class Server(NamedTuple):
    command: list[str]
    ending: bytes  # of every reply
    requests: Sequence[bytes]  # each connection sends the first once before it is timed
    greeting: bytes = b""
    tls: bool = False

    def script(self) -> bytes:
        return b"".join(struct.pack("=i", len(s)) + s for s in (self.ending, self.greeting, *self.requests))


def table(*work: object) -> Callable[[Path, int], Server]:
    return lambda _, port: Server([str(BUILT / "latency-table"), *map(str, (port, *work))], b"\n", [b"?"])


def redis(folder: Path, port: int) -> Server:
    """MGETs of 200 keys out of 100,000. The last key's value marks the end."""
    dice, command = (
        random.Random(0),
        ["redis-server", "--bind", "127.0.0.1", "--port", str(port), "--save", ""],
    )
    fill = f"if redis.call('dbsize') == 0 then for i=1,{_KEYS} do redis.call('set',i,'12345678') end end"
    keys = (" ".join(str(dice.randint(1, _KEYS)) for _ in range(200)) for _ in range(_REQUESTS))
    greeting = f"EVAL \"{fill} redis.call('set','z','end') return 'end'\" 0\r\n"
    requests = [f"MGET {some} z\r\n".encode() for some in keys]
    return Server([*command, "--dir", str(folder)], b"end\r\n", requests, greeting.encode())


def nginx(folder: Path, port: int) -> Server:
    """Files of 12 KiB out of 500, over TLS."""
    dice, root = random.Random(0), folder / "www"
    root.mkdir()
    for number in range(500):
        (root / str(number)).write_bytes(dice.randbytes(12 << 10) + b"the end")
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "key", "-out", "cert"]
    subprocess.run(
        ["openssl", "req", "-x509", "-subj", "/CN=x", *key], cwd=folder, check=True, capture_output=True
    )
    temporary = " ".join(
        f"{kind}_temp_path {folder};" for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    (folder / "nginx.conf").write_text(
        f"daemon off; pid {folder}/pid; worker_processes auto; events {{}} http {{ {temporary} access_log off;"
        f"keepalive_requests 1000000000; keepalive_timeout 1h; server {{ listen 127.0.0.1:{port} ssl; root {root};"
        f"ssl_certificate {folder}/cert; ssl_certificate_key {folder}/key; }} }}"
    )
    requests = [b"GET /%d HTTP/1.1\r\nHost: x\r\n\r\n" % number for number in range(500)]
    command = ["/usr/sbin/nginx", "-e", "stderr", "-c", str(folder / "nginx.conf")]
    return Server(command, b"the end", requests, tls=True)


def postgresql(folder: Path, port: int) -> Server:
    """Sums over 50 rows, by their key, out of 100,000."""
    dice, data, programs = random.Random(0), folder / "data", max(Path("/usr/lib/postgresql").glob("*/bin"))
    data.mkdir()
    shutil.chown(data, "nobody")
    as_nobody = ["setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"]
    fill = f"create table t as select n, md5(n::text) m from generate_series(1, {_ROWS}) n;"
    for step, text in (
        (["initdb", "-U", "u", "-A", "trust", "--no-sync", "-D", str(data)], ""),
        (
            ["postgres", "--single", "-D", str(data), "postgres"],
            f"{fill}\ncreate index on t (n)\nvacuum analyze t\n",
        ),
    ):
        command = [*as_nobody, str(programs / step[0]), *step[1:]]
        subprocess.run(command, input=text, text=True, cwd=data, check=True, capture_output=True)

    def message(kind: bytes, body: bytes) -> bytes:
        return kind + struct.pack("!i", len(body) + 4) + body

    keys = (",".join(str(dice.randint(1, _ROWS)) for _ in range(50)) for _ in range(_REQUESTS))
    requests = [
        message(b"Q", f"select sum(length(m)) from t where n = any('{{{some}}}')\0".encode()) for some in keys
    ]
    command = [
        *as_nobody,
        str(programs / "postgres"),
        "-D",
        str(data),
        "-h",
        "127.0.0.1",
        "-p",
        str(port),
        "-k",
        "",
    ]
    return Server(
        command, message(b"Z", b"I"), requests, message(b"", b"\0\3\0\0user\0u\0database\0postgres\0\0")
    )


SERVERS = {
    "table": table("memory", 4096, 3000),
    "compute": table("compute", 150_000),
    "redis": redis,
    "nginx": nginx,
    "postgresql": postgresql,
}


def corpus(folder: Path) -> Path:
    """Something real to compress: Python's own library."""
    if not (path := folder / "corpus").exists():
        path.write_bytes(
            b"".join(file.read_bytes() for file in sorted(Path(os.__file__).parent.glob("*.py")))
        )
    return path


def job(name: str, folder: Path) -> list[str]:
    """Each runs until it is killed."""
    stress = ["stress-ng", "--quiet", "--temp-path", str(folder)]
    return {
        "spin": ["sh", "-c", "while :; do :; done"],
        "light": [
            "stress-ng",
            "--quiet",
            "--temp-path",
            str(folder),
            "--cpu",
            "1",
            "--cpu-method",
            "fibonacci",
            "--cpu-load",
            "3",
            "--cpu-load-slice",
            "1",
        ],
        "sha256sum": ["sha256sum", "/dev/zero"],
        "gzip": ["gzip", "-c", *[str(corpus(folder))] * 20_000],
        "stream": [str(BUILT / "latency-stream"), "256"],
        "stress-ng": [*stress, "--stream-l3-size=32M", "--stream=1"],
    }[name]
