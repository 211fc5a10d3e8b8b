"""What `colodctl enforce` and `colodctl observe` do to the config files."""

import socketserver
import threading

import pytest
import tomli

FEATURES = ("cpu", "cores", "probes", "memory", "evict", "io", "net", "burst", "resctrl", "vendor")
GROUPS = """
[groups.backup]
qos = "BE"
units = ["backup.service"]
[groups.wal]
qos = "BE"
evict_exempt = true
[groups.web]
qos = "LS"
"""
# As `colodctl init` has written it since 0.1.0.
OBSERVING = "".join(
    f"# About {name}: observe = true\n[{name}]\nobserve = true  # mine\n" for name in FEATURES
)


def observing(etc):
    merged = {}
    for file in (etc.main, *sorted((etc.folder / "colod.d").glob("*.toml"))):
        tables = tomli.loads(file.read_text())
        merged |= {name: table["observe"] for name, table in tables.items() if "observe" in table}
    return {name for name, value in merged.items() if value}


def step(etc, *arguments):
    done = etc.ctl(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout


def test_two_steps_lead_to_eviction_and_back_to_the_same_file(etc):
    file = etc.write("colod.d/host.toml", OBSERVING + GROUPS)
    early = etc.ctl("enforce", "evictions")
    assert early.returncode == 1 and "enforce limits" in early.stderr
    assert "evicts no job" in step(etc, "enforce", "limits")
    assert observing(etc) == {"evict"}

    assert "backup: backup.service" in step(etc, "enforce", "evictions", "--dry-run")
    assert observing(etc) == {"evict"}
    said = step(etc, "enforce", "evictions")
    assert observing(etc) == set()
    assert "can be ended:\n  backup: backup.service\nHeld back, but exempt from eviction: wal.\n" in said
    assert "not running" in said and str(file) in said

    step(etc, "observe", "evictions")
    assert observing(etc) == {"evict"}
    step(etc, "observe")
    assert file.read_text() == OBSERVING + GROUPS
    assert list(file.parent.iterdir()) == [file]


def test_the_first_step_does_not_arm_eviction_that_only_memorys_switch_kept_idle(etc):
    etc.write("colod.d/host.toml", "[memory]\nobserve = true\n" + GROUPS)
    step(etc, "enforce", "limits")
    assert observing(etc) == {"evict"}


def test_a_config_that_already_acts_keeps_its_meaning_and_a_later_file_still_decides(etc):
    etc.write("colod.d/host.toml", GROUPS)
    assert "needs no change" in step(etc, "enforce", "limits")
    assert observing(etc) == set()
    step(etc, "observe")
    assert observing(etc) == set(FEATURES)
    step(etc, "enforce", "limits")
    etc.write("colod.d/host.toml", OBSERVING)
    assert observing(etc) == set(FEATURES)


@pytest.mark.parametrize(("encoding", "stray"), [("utf-8", "\udce9"), ("utf-8-sig", ""), ("utf-16", "é")])
def test_only_the_value_that_decides_changes_however_the_file_is_written(etc, encoding, stray):
    def content(value):
        text = (
            f"# {stray}\r\nio = {{ observe\u00a0= {value} }}\r\n'net'.\"observe\"={value}\r\n"
            "[groups.a]\r\nqos = 'BE'\r\nmatch = { cmdline = 'observe = yes' }\r\n"
        )
        return text.encode(encoding, "surrogateescape")

    earlier = etc.write("colod.d/a.toml", "[io]\nobserve = true\n")
    target = etc.write("elsewhere", content('"yes"'))
    target.chmod(0o640)
    (etc.folder / "colod.d/b.toml").symlink_to(target)
    step(etc, "enforce", "limits")
    assert (target.read_bytes(), target.stat().st_mode & 0o777) == (content("false"), 0o640)
    assert earlier.read_text() == "[io]\nobserve = true\n"


def test_nothing_changes_if_the_config_or_a_hook_is_wrong(etc):
    text = '[evict]\nobserve = true\nhook = "/nowhere/tell"\n'
    file = etc.write("colod.d/host.toml", text)
    assert "/nowhere/tell does not exist" in etc.ctl("enforce", "evictions").stderr
    etc.write("colod.d/wrong.toml", "[cpu]\nobserv = false\n")
    assert "cpu.observ" in etc.ctl("observe").stderr
    assert file.read_text() == text and len(list(file.parent.iterdir())) == 2


def test_the_files_are_put_back_if_the_daemon_refuses_the_reload(etc):
    file, seen = etc.write("colod.d/host.toml", "[memory]\nobserve = true\n"), []

    class Refuser(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            seen.append(observing(etc))
            body = b'{"error": "a reload cannot change it", "hint": "restart colod"}'
            self.request.sendall(b"HTTP/1.1 400 No\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))

    with socketserver.UnixStreamServer(str(etc.socket), Refuser) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        done = etc.ctl("enforce", "limits")
    assert done.returncode == 1 and "a reload cannot change it" in done.stderr
    assert (seen, observing(etc), list(file.parent.iterdir())) == ([{"evict"}], {"memory"}, [file])
