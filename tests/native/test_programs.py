"""An operator's own eBPF programs. Each of these records only the test's own cgroups."""

import os
import subprocess
from pathlib import Path

import pytest

from colod.core.readings.programs import MOST_SERIES
from tests.support import kernel
from tests.support.history import samples, scrape
from tests.support.programs import HEADERS, compiled
from tests.support.waiting import holds, until

GROUPS = '[groups.etl]\nqos = "BE"\n[groups.other]\nqos = "BE"\n'
MAP = """#define MAP(name, kind, count, key_type, value_type) struct { __uint(type, BPF_MAP_TYPE_##kind); \\
    __uint(max_entries, count); __type(key, key_type); __type(value, value_type); } name SEC(".maps");
"""
IDLE = 'SEC("raw_tp/sched_process_exec") int idle(void *c) { return 0; }\n'
COUNTING = """
struct key { __u64 cgroup; char command[16]; enum { READ = 1, WRITE } op; int offset; };
struct size { __u64 cgroup_id; __u64 bucket; };
MAP(execs_total, HASH, 64, struct key, __u64)
MAP(all_total, PERCPU_ARRAY, 1, __u32, __u64)
MAP(by_id_total, LRU_HASH, 4096, __u64, __u64)
MAP(many_total, HASH, 4096, __u32, __u64)
MAP(size_bytes, HASH, 64, struct size, __u64)
MAP(private, HASH, 1, __u32, __u32)
static __always_inline void add(void *map, void *key, __u64 amount) {
    __u64 zero = 0, *count;
    bpf_map_update_elem(map, key, &zero, BPF_NOEXIST);
    if ((count = bpf_map_lookup_elem(map, key))) __sync_fetch_and_add(count, amount);
}
SEC("raw_tp/sched_process_exec") int on_exec(void *c) {
    struct key key = { bpf_get_current_cgroup_id(), "", WRITE, -5 };
    if (bpf_get_current_ancestor_cgroup_id(1) != TOP) return 0;
    bpf_get_current_comm(key.command, 16);
    add(&execs_total, &key, 1);
    add(&all_total, &(__u32){ 0 }, 1);
    add(&by_id_total, &key.cgroup, 1);
    add(&size_bytes, &(struct size){ key.cgroup, 2 }, 1);
    add(&size_bytes, &(struct size){ key.cgroup, 4 }, 3);
    for (__u32 n = 0; n < 2100; n++) add(&many_total, &(__u32){ n }, 1);
    return 0;
}
"""
DESCRIBED = """maps = [
  { name = "by_id_total", label = "cgroup", help = "Two\\nlines \\\\" },
  { name = "size_bytes", bucket_max = 3, bucket_multiplier = 1024 },
]
"""


def entry(path, more=""):
    return f'[[probes.programs]]\nobject = "{path}"\n{more}'


def bpf_descriptors(colod):
    return [fd for fd in Path(f"/proc/{colod.process.pid}/fd").iterdir() if "bpf" in os.path.realpath(fd)]


def test_maps_become_metrics_by_group_and_outlive_the_jobs(colod):
    colod.start(GROUPS)
    top = kernel.directory("", colod.top("etl")).stat().st_ino
    counting = compiled(f"{HEADERS}{MAP}#define TOP {top}\n{COUNTING}", colod.folder / "counting.o")
    assert "colod_program_" not in scrape(colod.socket) and not bpf_descriptors(colod)
    colod.reload(GROUPS + entry(counting, DESCRIBED))
    until(lambda: colod.feature("programs")["metrics"])
    odd = colod.folder / os.fsdecode(b'a"\\\n\xff')
    odd.symlink_to("/bin/true")
    script = 'for n in 1 2 3; do /bin/true; done; "$0"; sleep 1'
    for job in (colod.run("etl", ["sh", "-c", script, odd]), colod.run("other", ["sleep", "1"])):
        assert job.wait() == 0

    expected = {
        'execs_total{group="etl",command="true",op="WRITE",offset="-5"}': 3,
        'execs_total{group="other",command="sleep",op="WRITE",offset="-5"}': 1,
        'execs_total{group="etl",command="a\\"\\\\\\\\n\\\\xff",op="WRITE",offset="-5"}': 1,
        "all_total": 7,
        'by_id_total{group="etl"}': 6,
        'size_bytes_bucket{group="etl",le="2048"}': 0,
        'size_bytes_bucket{group="etl",le="4096"}': 6,
        'size_bytes_bucket{group="etl",le="+Inf"}': 6,
        'size_bytes_sum{group="etl"}': 6 * 3 * 1024,
        'size_bytes_count{group="etl"}': 6,
    }

    def is_counted():
        found = samples(scrape(colod.socket))
        assert {name: found.get(f"colod_program_{name}") for name in expected} == expected
        return found

    found = until(is_counted, every=0.5)
    assert sum("many_total" in name for name in found) == MOST_SERIES
    assert found['colod_omitted{kind="program_keys"}'] == 2100 - MOST_SERIES
    page = scrape(colod.socket)
    checked = subprocess.run(["promtool", "check", "metrics"], input=page, capture_output=True, text=True)
    assert checked.returncode == 0 and "private" not in page, checked.stderr
    colod.reload(GROUPS + entry(counting, DESCRIBED) + "[node]\ncpu_factor = 2\n")
    holds(is_counted, every=0.5)
    colod.reload(GROUPS)
    until(lambda: not bpf_descriptors(colod) and "colod_program_" not in scrape(colod.socket))


REFUSED = {
    "unchecked": (
        'MAP(a_total, HASH, 1, __u32, __u64) SEC("raw_tp/sched_process_exec") int bad(void *c) '
        "{ return *(__u64 *)bpf_map_lookup_elem(&a_total, &(__u32){ 0 }); }",
        "the verifier says: R0 invalid mem access",
    ),
    "narrow": (
        "MAP(a_total, HASH, 1, __u32, __u32)" + IDLE,
        "a_total cannot be a metric: its values have 4 bytes",
    ),
    "pointer": ("struct k { void *p; }; MAP(a_total, HASH, 1, struct k, __u64)" + IDLE, "the field 'p'"),
    "bits": ("struct k { int low : 3; }; MAP(a_total, HASH, 1, struct k, __u64)" + IDLE, "the field 'low'"),
    "huge": ("MAP(a_total, HASH, 1 << 30, __u32, __u64)" + IDLE, "the limit is 65536"),
    "endless": ("struct k { int bucket; }; MAP(a, HASH, 9, struct k, __u64)" + IDLE, "give its bucket_max"),
    "silent": ("MAP(a, HASH, 1, __u32, __u64)" + IDLE, "none of its maps"),
    "twice": ("MAP(good_total, HASH, 1, __u32, __u64)" + IDLE, "another object has a map good_total"),
    "acting": (
        'MAP(a_total, HASH, 1, __u32, __u64) SEC("xdp") int drop(void *c) { return XDP_DROP; }',
        "loads only programs that trace",
    ),
    "nowhere": ("MAP(a_total, HASH, 1, __u32, __u64)" + IDLE.replace("_exec", "_none"), "cannot attach idle"),
}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root's files are loaded")
def test_a_refused_object_says_why_and_affects_nothing_else(colod):
    folder, causes = colod.folder, {}
    good = compiled(f"{HEADERS}{MAP}MAP(good_total, ARRAY, 1, __u32, __u64){IDLE}", folder / "good.o")
    for name, (source, cause) in REFUSED.items():
        causes[compiled(HEADERS + MAP + source, folder / f"{name}.o")] = cause
    spare = compiled(f"{HEADERS}{MAP}MAP(spare_total, ARRAY, 1, __u32, __u64){IDLE}", folder / "spare.o")
    (folder / "open").mkdir()
    (folder / "open").chmod(0o777)
    for name in ("shared.o", "theirs.o", "open/inside.o"):
        (folder / name).write_bytes(spare.read_bytes())
    (folder / "shared.o").chmod(0o664)
    os.chown(folder / "theirs.o", 65534, 0)
    (folder / "link.o").symlink_to(folder / "open/inside.o")
    (folder / "text.o").write_text(HEADERS)
    (folder / "torn.o").write_bytes(spare.read_bytes()[:200])
    os.mkfifo(folder / "pipe.o")
    causes |= {folder / name: f"can change {folder / name}" for name in ("shared.o", "theirs.o")}
    causes |= {folder / name: f"can change {folder / 'open'}" for name in ("open/inside.o", "link.o")}
    causes |= {folder / "text.o": "no compiled eBPF object", folder / "torn.o": "cannot open torn.o"}
    causes |= {folder / "pipe.o": "it is no file", folder / "absent.o": "No such file"}

    colod.start(GROUPS + "".join(map(entry, (good, *causes))))
    feature = until(lambda: (found := colod.feature("programs"))["objects"] and found)
    wrong = {
        path: said
        for path, cause in causes.items()
        if cause not in str(said := feature["objects"][str(path)])
    }
    assert wrong == {} and feature["metrics"] == ["good_total"] and len(bpf_descriptors(colod)) == 2
    assert [name for name, each in colod.status()["features"].items() if each["state"] == "degraded"] == [
        "programs"
    ]
    assert len(colod.events("programs.refused")) == len(causes)
    (folder / "shared.o").chmod(0o644)
    until(lambda: colod.feature("programs")["metrics"] == ["good_total", "spare_total"])
