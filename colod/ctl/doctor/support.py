"""What the host offers each feature."""

from collections.abc import Callable, Iterator

from colod.config import Config
from colod.control.net import plan
from colod.core.readings.links import Way
from colod.ctl.doctor import extras, filesystems
from colod.ctl.doctor.engines import engines
from colod.ctl.doctor.findings import Finding, Verdict, judged
from colod.ctl.doctor.host import Host
from colod.host.cgroups import realtime
from colod.host.net import links
from colod.host.probes import libbpf, loaders, perf
from colod.host.probes.backend import Unavailable

_USE_V2 = "boot with systemd.unified_cgroup_hierarchy=1"
_NET_MODULES = {
    "sch_ingress": "NET_SCH_INGRESS",
    "cls_bpf": "NET_CLS_BPF",
    "act_mirred": "NET_ACT_MIRRED",
    "ifb": "IFB",
    "sch_htb": "NET_SCH_HTB",
    "sch_tbf": "NET_SCH_TBF",
}


def _controller(host: Host, area: str, name: str, loss: str) -> Finding:
    tree = host.tree(name)
    what = f"{name} controller" + (f", on cgroup v{1 if tree.v1 else 2}" if tree else "")
    remedy = "take it out of cgroup_disable= on the kernel's command line, mount it, or delegate it to this container"
    return judged(area, f"{name}_controller", tree is not None, what, loss, remedy)


def _cpu(host: Host, config: Config) -> Iterator[Finding]:
    yield _controller(host, "cpu", "cpu", "BE is not held back")
    if tree := host.tree("cpu"):
        if host.has("/run/systemd/system") and host.is_this_one and realtime.is_at_stake(tree):
            yield Finding("cpu", "real_time", Verdict.GAP, realtime.CAUSE, realtime.REMEDY)
        quota = host.has_setting("cpu", "cpu.cfs_quota_us" if tree.v1 else "cpu.max", "cpu_max_write")
        remedy = 'set policy = "cpuset" in [cpu], or use a kernel with CONFIG_CFS_BANDWIDTH'
        yield judged("cpu", "quota", quota, "CPU quota", "the cfs_quota policy cannot work", remedy)
        idle = host.has_setting("cpu", "cpu.idle", "cpu_idle_write_s64")
        loss = "colod sets SCHED_IDLE on each BE thread, which protects services less"
        yield judged(
            "cpu", "idle", idle, "idle class for cgroups (cpu.idle)", loss, "use Linux 5.15 or later"
        )
    yield _controller(host, "cpu", "cpuset", "BE cannot be kept off any CPU")


def _memory(host: Host, config: Config) -> Iterator[Finding]:
    yield _controller(
        host, "memory", "memory", "BE's memory has no ceiling, and no job is evicted for memory"
    )
    if tree := host.tree("memory"):
        loss = "services' memory is not protected, and BE's ceiling takes only its cache"
        yield judged("memory", "protection", not tree.v1, "memory.low and memory.high", loss, _USE_V2)
    if tree and not tree.v1:
        present = host.has_setting("memory", "memory.reclaim", "memory_reclaim")
        loss = "cold cache is not reclaimed ahead of need"
        yield judged("memory", "reclaim", present, "memory.reclaim", loss, "use Linux 5.19 or later")
    if len(host.read("/proc/swaps").splitlines()) < 2:
        text = "there is no swap, so a job whose own memory is above BE's ceiling is evicted instead of paged out"
        yield Finding("memory", "swap", Verdict.NOTE, text)


def _evict(host: Host, config: Config) -> Iterator[Finding]:
    present = bool(host.unified or host.tree("freezer"))
    remedy = 'mount the freezer controller, or leave on_starvation at "wait"'
    yield judged("evict", "freezer", present, "cgroup freezer", "a starved job cannot be frozen", remedy)


def _io(host: Host, config: Config) -> Iterator[Finding]:
    yield _controller(host, "io", "io", "BE's use of disks has no ceiling")
    if (tree := host.tree("io")) is None:
        return
    present = host.has_setting(
        "io", "blkio.throttle.read_bps_device" if tree.v1 else "io.max", "tg_set_limit"
    )
    remedy = "use a kernel with CONFIG_BLK_DEV_THROTTLING"
    yield judged("io", "throttle", present, "disk throttling", "BE's use of disks has no ceiling", remedy)
    memory = host.tree("memory")
    buffered = not tree.v1 and memory is not None and not memory.v1
    loss = "only direct I/O and reads are limited"
    yield judged("io", "buffered", buffered, "accounting of buffered writes", loss, _USE_V2)
    for path in host.glob("/sys/block/*/queue/iostats"):
        if host.read(path) == "0" and host.has(path.replace("queue/iostats", "device")):
            text = f"the kernel does not time requests on {path.split('/')[3]}, so harm there goes unseen"
            yield Finding("io", "iostats", Verdict.GAP, text, f"write 1 to {path}")


def _net(host: Host, config: Config) -> Iterator[Finding]:
    found = {name: host.has_module(name, option) for name, option in _NET_MODULES.items()}
    missing = [name for name, present in found.items() if present is False]
    present = False if missing else all(found.values()) or None
    what, remedy = f"support for {', '.join(missing or found)}", "install the kernel's full set of modules"
    yield judged("net", "modules", present, what, "BE's traffic is not shaped", remedy)
    fair = host.has_module("sch_fq_codel", "NET_SCH_FQ_CODEL")
    yield judged("net", "fq_codel", fair, "fq_codel", "BE's flows share a short FIFO", remedy)
    if not host.unified:
        yield _controller(host, "net", "net_cls", "BE's packets cannot be told from others")
    yield _libbpf("net", "BE's traffic is not shaped")
    plans, problems = plan.plan(config.net, links.wanted_links(config.net), has_be=True)
    yield from (Finding("net", "link", Verdict.GAP, problem.cause, problem.remedy) for problem in problems)
    for each in plans:
        if band := each.bands.get(Way.EGRESS):
            yield Finding("net", "link", Verdict.OK, f"{each.link.name}, at {plan.rate_text(band.rate)}")
    if not plans and not problems:
        yield Finding(
            "net", "link", Verdict.NOTE, "no link has a default route, and net.interfaces names none"
        )


def _libbpf(area: str, loss: str) -> Finding:
    if not libbpf.is_installed():
        return judged(area, "libbpf", False, "libbpf", loss, "install libbpf 0.5 or newer")
    compiled = loaders.COMPILED.is_file()
    what, remedy = "libbpf, and colod's compiled programs", "install colod from its package, or with pip"
    return judged(area, "libbpf", compiled, what if compiled else "compiled eBPF programs", loss, remedy)


def _probes(host: Host, config: Config) -> Iterator[Finding]:
    loss = "the probes fall back to schedstat, which gives no percentiles or culprits"
    if host.has("/sys/kernel/btf/vmlinux"):
        yield Finding("probes", "btf", Verdict.OK, "BTF")
        yield _libbpf("probes", loss)
    else:
        bcc = host.has("/usr/lib/python3/dist-packages/bcc")
        headers = host.has(f"/lib/modules/{host.release}/build") or host.has("/sys/kernel/kheaders.tar.xz")
        what = (
            "bcc and the kernel's headers, in place of BTF"
            if bcc and headers
            else "BTF, nor bcc with headers"
        )
        remedy = f"install python3-bpfcc and linux-headers-{host.release}"
        yield judged("probes", "btf", bcc and headers, what, loss, remedy)
    if "[confidentiality]" in host.read("/sys/kernel/security/lockdown"):
        text = f"kernel lockdown forbids eBPF to read the kernel's memory, so {loss}"
        yield Finding("probes", "lockdown", Verdict.GAP, text, "boot with lockdown=integrity")
    loss = "stalls on CPU, memory and disks go unseen"
    psi = bool(host.read("/proc/pressure/cpu"))
    yield judged("probes", "psi", psi, "pressure stall information", loss, "boot with psi=1")
    try:
        perf.check(perf.HARDWARE)
        yield Finding("probes", "counters", Verdict.OK, "hardware counters")
    except Unavailable as why:
        if isinstance(why.__cause__, PermissionError):
            yield Finding("probes", "counters", Verdict.NOTE, "only root can tell whether there are counters")
        else:
            remedy = "have the hypervisor pass the PMU through; the other probes do not need it"
            yield Finding("probes", "counters", Verdict.GAP, f"CPI is not measured: {why}", remedy)


def _latency(host: Host, config: Config) -> Iterator[Finding]:
    loss = "response times come only from a service's own histogram"
    unified = any(host.has(f"/sys/fs/cgroup/{folder}cgroup.controllers") for folder in ("", "unified/"))
    remedy = "boot with cgroup v2 or the hybrid layout, or set latency_from"
    yield judged("latency", "v2", unified, "a cgroup v2 tree, for timing requests", loss, remedy)
    if unified:
        yield _libbpf("latency", loss)


def _limits(host: Host, config: Config) -> Iterator[Finding]:
    yield _controller(host, "limits", "pids", "tasks_limit has no effect")


# By the feature's name in status.
CHECKS: dict[str, Callable[[Host, Config], Iterator[Finding]]] = {
    "cpu": _cpu,
    "probes": _probes,
    "latency": _latency,
    "memory": _memory,
    "evict": _evict,
    "io": _io,
    "space": filesystems.mount_options,
    "net": _net,
    "limits": _limits,
    "containers": engines,
    "burst": extras.burst,
    "resctrl": extras.resctrl,
    "vendor": extras.vendor,
    "own_proc": filesystems.lxcfs,
}
