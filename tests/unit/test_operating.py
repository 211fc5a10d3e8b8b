"""doctor on hosts that we lack, init on hostile names, top at any size, and bad input."""

import socketserver
import subprocess
import sys
import threading

import pytest
import tomli
from hypothesis import given
from hypothesis import strategies as st

from colod.config import Config
from colod.config.convert import convert
from colod.config.switches import features
from colod.core.readings.links import Link
from colod.ctl import terminal
from colod.ctl.doctor.host import Host
from colod.ctl.doctor.visit import examine
from colod.ctl.init.priority import Level, Stated
from colod.ctl.init.proposal import proposal
from colod.ctl.init.sorting import sort
from colod.ctl.init.survey import Seen
from colod.ctl.main import main as colodctl
from colod.ctl.top.frame import frame

NAMES = st.one_of(
    st.text(min_size=1, max_size=20),
    st.sampled_from(
        ['a"]\n[cpu]', "\x1b[2J", "\udcff", "*", "a\\x2db", "数据库" * 9, " ", "batch", "a b", "\x7f"]
    ),
)
NICE = Stated(Level.LOW, "nice 19")
V2 = {
    "proc/self/mountinfo": "30 20 0:26 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n",
    "proc/self/cgroup": "0::/\n",
    "proc/sys/kernel/osrelease": "5.10.0\n",
    "sys/fs/cgroup/cgroup.controllers": "cpu io memory\n",
}


def doctor(tmp_path, files, config=""):
    for name, text in {"colod.toml": config, **files}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    found = examine(str(tmp_path / "none.sock"), str(tmp_path / "colod.toml"), Host(tmp_path))
    assert all(finding.remedy for finding in found if finding.verdict in ("gap", "conflict", "fail"))
    return {f"{finding.area}.{finding.check}": finding.verdict for finding in found}


def test_doctor_finds_each_gap_of_an_old_kernel_and_its_rivals(tmp_path):
    files = V2 | {
        "proc/kallsyms": "0 t cpu_max_write\n0 t tg_set_limit\n0 t memory_reclaim_other\n",
        "boot/config-5.10.0": "CONFIG_IFB=y\n# CONFIG_PROC_EVENTS is not set\n",
        "proc/7/comm": "system76-schedu\n",
        "etc/systemd/system/multi-user.target.wants/systemd-oomd.service": "",
        "sys/kernel/sched_ext/state": "enabled\n",
        "run/systemd/system/x": "",
    }
    found = doctor(tmp_path, files, "[net]\nenabled = false\n")
    gaps = (
        "cpu.idle cpu.cpuset_controller memory.reclaim probes.btf probes.psi host.driver host.process_events"
    )
    expected = dict.fromkeys(gaps.split(), "gap") | dict.fromkeys(
        ("cpu.quota", "io.throttle", "io.buffered"), "ok"
    )
    expected |= {
        f"managers.{name}": "conflict" for name in ("system76-scheduler", "systemd-oomd", "sched_ext")
    }
    expected["net.modules"] = "note"  # a gap, in a feature that is off
    assert {name: found[name] for name in expected} == expected


def test_doctor_does_not_guess_and_fails_without_cgroups(tmp_path):
    assert doctor(tmp_path / "bare", {})["host.cgroups"] == "fail"
    found = doctor(tmp_path / "closed", V2)
    assert [found[name] for name in ("cpu.idle", "net.modules", "managers.none")] == ["note", "note", "ok"]


def test_doctor_counts_a_rare_feature_as_a_gap_only_where_it_is_asked_for(tmp_path):
    files = V2 | {"proc/kallsyms": "0 t other\n", "sys/fs/cgroup/a/memory.wmark_ratio": "0\n"}
    asking = '[resctrl]\nbe = { cache_percent = 30 }\n[groups.web]\nqos = "LS"\ncpu_burst = true\n'
    for config, verdict in (("", "note"), (asking, "gap")):
        found = doctor(tmp_path, files, config)
        assert (found["burst.bank"], found["resctrl.mounted"], found["vendor.files"]) == (
            verdict,
            verdict,
            "ok",
        )


def proposed(processes, systemd=True):
    links = {"eth0": Link("eth0", 2, 1500, 14, None, True)}
    return convert(
        Config, tomli.loads(proposal(sort(processes), links, systemd, ["a note"]).encode().decode())
    )


def test_init_takes_listeners_for_services_and_leaves_doubts_open():
    def unit(name, **facts):
        return Seen("x", "root", "/bin/x", f"{name}.service", **facts)

    config = proposed(
        [
            unit("app@1", ports=frozenset({80})),
            unit("app@2"),
            unit("backup-api", ports=frozenset({81}), stated=NICE),
            unit("postgresql"),
            unit("report", timed=True),
            unit("batch", stated=NICE),
            unit("render@1", stated=NICE),
            unit("restic", loopback_ports=frozenset({82})),
            unit("mystery", cores=3),
            unit("etl-gateway"),
            unit("ssh", ports=frozenset({22})),
            unit("apt-daily-upgrade", timed=True),
            Seen("nginx", "www", "/bin/nginx", container=True),
            Seen("ffmpeg", "ann", "/bin/ffmpeg", cores=2),
        ]
    )
    assert {name: (group.qos, *group.units) for name, group in config.groups.items()} == {
        "app": ("LS", "app@*.service"),
        "postgresql": ("LS", "postgresql.service"),
        "render": ("BE", "render@1.service"),
        "batch-2": ("BE", "batch.service"),
        "batch": ("BE",),
    }
    assert {"cpu", "memory", "evict", "io", "net", "probes"} <= set(features())


@given(st.lists(st.tuples(NAMES, NAMES, st.none() | NAMES, st.booleans()), max_size=4), st.booleans())
def test_no_name_makes_a_proposal_invalid_or_lets_a_feature_act(programs, systemd):
    processes = [
        Seen(name, user, f"/{name}", unit and f"{unit}.service", ports=frozenset([80] * serves), stated=NICE)
        for name, user, unit, serves in programs
    ]
    config = proposed(processes, systemd)
    assert all(getattr(config, name).observe for name in features())


@given(NAMES, st.integers(1, 200), st.integers(1, 60), st.integers(0, 70))
def test_a_frame_fits_any_terminal_and_names_stay_text(name, width, height, count):
    used = {"total": 4, "be_used": 9, "others_now": 1}
    side = {"rate": 1e9, "be_used": None, "others_used": None, "ceiling": 5e8}
    rates = {"read_iops": 5, "write_iops": 0}
    disk = {"name": name, "be": rates, "others": rates, "ceiling_read_iops": 9, "ceiling_write_iops": None}
    figures = {"cpu": {"ceiling": 2}, "memory": {}, "io": {"disks": [disk]}, "later": {}}
    figures["net"] = {"links": [{"name": name, "egress": side, "ingress": None}]}
    group = {"qos": "BE", "job_count": 1, "taken_from": {}, "timers": []}
    groups = [{"name": f"g{n}", "cpu_used": n / 7, **group} for n in range(count)]
    status = {
        "version": "1",
        "cpus": "0-3",
        "cgroups": "v2",
        "driver": "systemd",
        "paused": True,
        "dry_run": False,
    }
    status |= {"groups": groups, "problems": [name]}
    status["features"] = {key: {"state": "degraded", "reason": name, **more} for key, more in figures.items()}
    sample = {"time": 0, "status": status, "capacity": {"cpu": used, "memory": used}}
    sample["usage"] = {"groups": {}, "pressure": {"cpu": None}}
    sample["usage"]["containers"] = [{"name": name, "group": "g0", "cpu_used": None, "memory_used": 1}] * 30
    sample["events"] = [{"time": 0, "kind": "k", "message": name * 9}] * 9
    lines = [terminal.paint(line, False, width) for line in frame(sample, width, height)]
    assert len(lines) <= height
    assert all(line.isprintable() and terminal.cells(line) <= width for line in lines)
    if width >= 80 and height >= 24 and count:
        assert any(line.startswith(f"g{count - 1} ") for line in lines)  # the busiest
        assert "LAST DECISIONS" in lines


@pytest.mark.parametrize(
    ("arguments", "status", "said"),
    [
        (["top"], 1, "not running"),
        (["explain", "web"], 1, "not running"),
        (["top", "-d", "soon"], 2, "--interval"),
        (["top", "-d", "0"], 2, "out of range"),
        (["top", "-n", "0"], 2, "--count"),
        (["top", "\x1b[2J\n"], 2, r"\x1b[2J\n"),
        (["explain"], 2, "TARGET"),
        (["init", "--force"], 2, "--output"),
        (["init", "--output", "."], 2, "not a file"),
    ],
)
def test_bad_input_is_one_line_with_a_hint(tmp_path, capsys, arguments, status, said):
    with pytest.raises(SystemExit) as ended:
        sys.exit(colodctl(["--socket", str(tmp_path / "none"), *arguments]))
    error = capsys.readouterr().err
    assert (ended.value.code, error.count("\n")) == (status, 1)
    assert said in error
    assert "hint: " in error


@pytest.mark.parametrize("answer", [b"", b"+PONG\r\n", b"HTTP/1.1 404 No\r\nContent-Length: 2\r\n\r\n{}"])
def test_another_programs_socket_is_one_line(tmp_path, capsys, answer):
    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(answer)

    with socketserver.UnixStreamServer(str(tmp_path / "s"), Handler) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        assert colodctl(["--socket", str(tmp_path / "s"), "status"]) == 1
    assert capsys.readouterr().err.count("\n") == 1


def test_run_starts_without_the_other_commands(tmp_path):
    arguments = ["--socket", str(tmp_path / "none"), "run", "--quiet", "--group", "etl", "--", "true"]
    code = f"import sys; from colod.ctl.main import main; print(main({arguments!r}), *sys.modules)"
    status, *loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert status == "1" and not {"colod.ctl.commands", "http.client", "urllib.parse"} & set(loaded)


def test_run_and_status_import_no_library(tmp_path):
    code = (
        "import sys; before = set(sys.modules); from colod.ctl import main, run; "
        f"main.main(['--socket', {str(tmp_path / 'none')!r}, 'status']); print(*set(sys.modules) - before)"
    )
    loaded = subprocess.run(
        [sys.executable, "-c", code], capture_output=True, text=True, check=True
    ).stdout.split()
    assert {name.partition(".")[0] for name in loaded} - sys.stdlib_module_names == {"colod"}
