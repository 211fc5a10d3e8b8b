"""Every metric, and where in the daemon's own replies it comes from.

Labels name only what the config or the hardware bounds: never a job, a unit or a process.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from colod.config import Qos
from colod.control.capacity.load import LoadVerdict
from colod.control.evict.needs import Trigger
from colod.model.status import State
from colod.record.metrics.exposition import Family, Samples
from colod.record.metrics.health import HEALTH
from colod.record.metrics.replies import (
    MOST_DEVICES,
    Labelled,
    Read,
    Replies,
    each_disk,
    each_group,
    each_link,
    figure,
    find,
    the_node,
)

_INCIDENTS = ("runq", "memory", "io")
# So that `increase` sees their first, these start at 0.
_EXPECTED_EVENTS = (
    "memory.oom",
    "memory.release",
    "evict.spared",
    "evict.freeze",
    "job.at_risk",
    "job.late",
    "cpu.relief",
    "io.relief",
    "space.hold",
)


def _same(*names: str) -> dict[str, str]:
    return {name: name for name in names}


def _info(source: Replies) -> Samples:
    yield {name: source.tree[name] for name in ("version", "driver", "cgroups")}, 1


def _states(source: Replies) -> Samples:
    for name, feature in source.features.items():
        yield from (({"feature": name, "state": state}, int(feature["state"] == state)) for state in State)


def _verdicts(source: Replies) -> Samples:
    current = find(source.features, "capacity.verdict")
    return (({"verdict": verdict}, int(verdict == current)) for verdict in LoadVerdict)


def _backend(source: Replies) -> Samples:
    return [({"backend": backend}, 1)] if (backend := find(source.tree, "probes.backend")) else []


def _engines(source: Replies) -> Samples:
    ups = [engine["up"] for engine in find(source.tree, "containers.engines") or ()]
    return [({"state": "up"}, sum(ups)), ({"state": "down"}, len(ups) - sum(ups))] if ups else []


def _level(source: Replies) -> Samples:
    return [({"level": level}, 1)] if (level := find(source.tree, "memory.level")) else []


def _classes(source: Replies) -> Samples:
    cpu, services = source.tree["capacity"]["cpu"], 0.0
    for qos in (Qos.LSE, Qos.LSR, Qos.LS):
        cores = sum(group["cpu_used"] or 0.0 for group in source.all_groups if group["qos"] == qos)
        services += cores
        yield {"qos": qos}, cores
    yield {"qos": Qos.SYSTEM}, max(0.0, cpu["others_now"] - services)
    yield {"qos": Qos.BE}, cpu["be_used"]


def _targets(source: Replies) -> Samples:
    for labels, group in each_group(source):
        if (config := source.config.groups[group["name"]]).qos.is_service:
            yield labels, config.runq_target or source.config.cpu.runq_target


def _holds(source: Replies) -> Iterator[tuple[dict[str, object], list[dict[str, Any]]]]:
    holds = find(source.tree, "latency.holds") or ()
    for labels, group in each_group(source):
        if group["qos"] == Qos.BE:
            yield labels, [hold for hold in holds if hold["group"] == group["name"]]


def _held_jobs(source: Replies) -> Samples:
    return ((labels, len(holds)) for labels, holds in _holds(source))


def _caps(source: Replies) -> Samples:
    return ((labels, sum(hold["cores"] or 0.0 for hold in holds) or None) for labels, holds in _holds(source))


def _slowdown_range(source: Replies) -> Samples:
    for labels, group in each_group(source):
        for bound, percent in zip(("low", "high"), group.get("slowdown_range") or (), strict=False):
            yield labels | {"bound": bound}, percent / 100


def _bursts(source: Replies) -> Samples:
    for labels, group in each_group(source):
        if quotas := group.get("burst"):
            yield labels, sum(quota["extra"] for quota in quotas)


def _shares(source: Replies) -> Labelled:
    return (({"qos": qos}, share) for qos, share in (find(source.tree, "resctrl.classes") or {}).items())


def _ceilings(source: Replies) -> Samples:
    for each in (find(source.tree, "own.ceilings") or ())[: 4 * MOST_DEVICES]:
        if each.value is not None and each.whole:
            yield {"resource": each.resource, "device": each.name or ""}, round(each.value / each.whole, 4)


def _omitted(source: Replies) -> Samples:
    yield {"kind": "groups"}, len(source.all_groups) - len(source.groups)
    yield {"kind": "disks"}, max(0, len(source.disks) - MOST_DEVICES)
    yield {"kind": "links"}, max(0, len(source.links) - MOST_DEVICES)
    yield {"kind": "program_keys"}, find(source.tree, "programs.omitted")


def _repairs(source: Replies) -> Samples:
    return (({"setting": setting}, count) for setting, count in source.tree["drift_repairs"].items())


def _events(source: Replies) -> Samples:
    counts = Counter(dict.fromkeys(_EXPECTED_EVENTS, 0))
    for (kind, _), count in source.events.items():
        counts[kind] += count
    return (({"kind": kind}, count) for kind, count in sorted(counts.items()))


def _counted(kind: str, label: str, triggers: tuple[str, ...]) -> Read:
    return lambda source: (({label: trigger}, source.events[kind, trigger]) for trigger in triggers)


def _losses(kind: str) -> Read:
    def read(source: Replies) -> Samples:
        counts = find(source.tree, "own.losses") or {}
        batch = (labels for labels, group in each_group(source) if group["qos"] == Qos.BE)
        return ((labels, counts.get((kind, labels["group"]), 0)) for labels in batch)

    return read


_TRIGGERS = tuple(map(str, Trigger))
_WAYS = _same("read", "write")
_OFFERS = _same("batch", "mid")
_SIDES = _same("be", "others")

FAMILIES = HEALTH + tuple(
    Family(f"colod_{name}", text, read)
    for name, text, read in (
        ("info", "The version, the driver and the cgroup layout.", _info),
        ("feature_state", "1 for the state that the feature is in.", _states),
        ("paused", "1 during a pause.", figure(the_node, "paused")),
        ("problems", "The problems that status lists besides the features'.", figure(the_node, "problems")),
        ("ticks_total", "Ticks of the loop.", figure(the_node, "ticks")),
        ("events_total", "Events, by kind.", _events),
        ("drift_repairs_total", "Values that something else changed, and colod put back.", _repairs),
        ("incidents_total", "Times that a service crossed a mark.", _counted("incident", "kind", _INCIDENTS)),
        (
            "omitted",
            "Groups, disks, links and programs' keys beyond the limits, which have no series.",
            _omitted,
        ),
        ("process_cpu_seconds_total", "The daemon's own CPU time.", figure(the_node, "own.cpu_seconds")),
        ("process_resident_bytes", "The daemon's own memory.", figure(the_node, "own.resident")),
        ("history_bytes", "What the history takes on disk.", figure(the_node, "history.bytes")),
        (
            "history_lost_blocks_total",
            "Blocks that could not be stored.",
            figure(the_node, "history.lost_blocks"),
        ),
        (
            "capacity_cpu_cores",
            "The CPU that batch work can have.",
            figure(the_node, "capacity.{priority}_cpu", priority=_OFFERS),
        ),
        (
            "capacity_memory_bytes",
            "The memory that it can have.",
            figure(the_node, "capacity.{priority}_memory", priority=_OFFERS),
        ),
        ("ceiling_ratio", "Each ceiling on BE, as a share of the whole resource.", _ceilings),
        ("load_verdict", "1 for the verdict on the host's load.", _verdicts),
        ("cpu_cores", "The CPUs that colod manages.", figure(the_node, "capacity.cpu.total")),
        ("cpu_used_cores", "CPU in use over the last second, by class.", _classes),
        (
            "cpu_seconds_total",
            "CPU time of BE, and of all other work.",
            figure(the_node, "own.used.{work}", work=_SIDES),
        ),
        ("cpu_ceiling_cores", "BE's CPU ceiling at this moment.", figure(the_node, "cpu.ceiling")),
        (
            "cpu_threshold_ratio",
            "How full the CPUs may get.",
            figure(the_node, "cpu.threshold_percent", 0.01),
        ),
        (
            "cpu_threshold_fixed",
            "1 while no probe moves the threshold.",
            figure(the_node, "cpu.threshold_fixed"),
        ),
        (
            "cpu_alarm_cuts_total",
            "Cuts of the CPU ceiling on a probe's alarm.",
            figure(the_node, "cpu.alarm_cuts"),
        ),
        ("memory_usable_bytes", "All memory but huge pages.", figure(the_node, "memory.usable")),
        ("memory_available_bytes", "Available memory.", figure(the_node, "memory.available")),
        ("memory_be_used_bytes", "BE's memory, with its cache.", figure(the_node, "memory.be_used")),
        ("memory_ceiling_bytes", "BE's memory ceiling.", figure(the_node, "memory.ceiling")),
        ("memory_backstop_bytes", "BE's standing hard limit.", figure(the_node, "memory.backstop")),
        (
            "memory_protected_cache_bytes",
            "The services' cache that is kept from BE.",
            figure(the_node, "memory.protected_cache"),
        ),
        (
            "memory_be_stalled_seconds",
            "How long BE has been stalled under its ceiling.",
            figure(the_node, "memory.stalled_for"),
        ),
        ("memory_held_jobs", "Jobs that are held until there is room.", figure(the_node, "memory.held_jobs")),
        (
            "space_held_jobs",
            "Jobs that are held because they fill a filesystem.",
            figure(the_node, "space.held"),
        ),
        ("memory_level_info", "The level that dynlevel is at.", _level),
        ("evictions_total", "Evictions that were begun.", _counted("evict.start", "trigger", _TRIGGERS)),
        (
            "evictions_observed_total",
            "Those that were only recorded.",
            _counted("evict.would", "trigger", _TRIGGERS),
        ),
        ("container_engines", "The engines that are asked, by whether they are followed.", _engines),
        ("frozen_jobs", "Jobs that are frozen for lack of CPU.", figure(the_node, "evict.frozen")),
        (
            "be_cpu_wanted_cores",
            "BE's runnable threads, while starvation is watched.",
            figure(the_node, "evict.cpu_wanted"),
        ),
        (
            "disk_ceiling_ratio",
            "BE's ceiling, of the disk's rate.",
            figure(each_disk, "ceiling_percent", 0.01),
        ),
        (
            "disk_ceiling_iops",
            "The same, in requests a second.",
            figure(each_disk, "ceiling_{op}_iops", op=_WAYS),
        ),
        (
            "disk_relieved",
            "1 while BE's limits are lifted for a journal's sake.",
            figure(each_disk, "relieved"),
        ),
        ("disk_wait_seconds", "What a request takes.", figure(each_disk, "wait_ms", 1e-3)),
        ("disk_be_delay_seconds", "What BE adds to a request.", figure(each_disk, "delay_ms", 1e-3)),
        ("disk_allowed_delay_seconds", "What it may add.", figure(each_disk, "allowed_ms", 1e-3)),
        (
            "disk_bytes_per_second",
            "Traffic to the disk.",
            figure(each_disk, "{work}.{op}_bps", work=_SIDES, op=_WAYS),
        ),
        (
            "disk_iops",
            "Requests to the disk a second.",
            figure(each_disk, "{work}.{op}_iops", work=_SIDES, op=_WAYS),
        ),
        ("link_rate_bytes_per_second", "What the link can carry.", figure(each_link, "rate", 1 / 8)),
        ("link_ceiling_bytes_per_second", "BE's ceiling on it.", figure(each_link, "ceiling", 1 / 8)),
        ("link_bytes_per_second", "Traffic on it.", figure(each_link, "{work}_used", 1 / 8, work=_SIDES)),
        (
            "resctrl_share_ratio",
            "The class's share of the cache, and of memory bandwidth.",
            figure(_shares, "{resource}_percent", 0.01, resource=_same("cache", "bandwidth")),
        ),
        ("burst_raised_quotas", "Services' quotas that are raised now.", figure(the_node, "burst.raised")),
        ("probes_info", "The back end in use.", _backend),
        ("group_jobs", "The group's jobs.", figure(each_group, "job_count")),
        ("group_jobs_at_risk", "Those that may miss their deadline.", figure(each_group, "jobs_at_risk")),
        ("group_jobs_late", "Those that have missed it.", figure(each_group, "jobs_late")),
        ("group_jobs_promoted", "Those that are promoted.", figure(each_group, "jobs_promoted")),
        ("group_evictions_total", "Its jobs that were evicted.", _losses("evict.start")),
        ("group_oom_kills_total", "Times that the kernel killed in one of its jobs.", _losses("job.oom")),
        ("group_containers", "Those that are containers.", figure(each_group, "containers.count")),
        (
            "group_containers_in_place",
            "Those of them outside its cgroup.",
            figure(each_group, "containers.in_place"),
        ),
        ("group_cpu_used_cores", "Its CPU use over the last second.", figure(each_group, "cpu_used")),
        ("group_burst_cores", "What its quotas are raised by.", _bursts),
        ("group_held_jobs", "Its jobs that are held because they slow a service.", _held_jobs),
        ("group_cpu_cap_cores", "What those that are held on CPU may use.", _caps),
        (
            "group_requests_per_second",
            "The requests that it answers.",
            figure(each_group, "requests_per_second"),
        ),
        (
            "group_latency_p50_seconds",
            "Their median response time.",
            figure(each_group, "latency_p50_us", 1e-6),
        ),
        ("group_latency_p99_seconds", "Their 99th percentile.", figure(each_group, "latency_p99_us", 1e-6)),
        (
            "group_latency_target_seconds",
            "Its latency_target.",
            figure(each_group, "latency_target_us", 1e-6),
        ),
        (
            "group_slowdown_ratio",
            "What batch work adds to its mean.",
            figure(each_group, "slowdown_percent", 0.01),
        ),
        ("group_slowdown_range_ratio", "The ends of that figure's 95% range.", _slowdown_range),
        ("group_max_slowdown_ratio", "Its max_slowdown.", figure(each_group, "max_slowdown_percent", 0.01)),
        (
            "group_over_budget",
            "1 if batch work surely costs it more than it may.",
            figure(each_group, "over_budget"),
        ),
        (
            "group_runq_p99_seconds",
            "The 99th percentile of its waits for a CPU.",
            figure(each_group, "runq_p99_us", 1e-6),
        ),
        ("group_runq_mean_seconds", "Their mean.", figure(each_group, "runq_mean_us", 1e-6)),
        ("group_runq_target_seconds", "The longest wait that does a service no harm.", _targets),
        (
            "group_runq_blame_ratio",
            "Shares of the time waited, by culprit.",
            figure(each_group, "runq_blame.{culprit}", culprit=_same("batch", "itself", "other")),
        ),
        (
            "group_alloc_p99_seconds",
            "The 99th percentile of its allocation stalls.",
            figure(each_group, "alloc_p99_us", 1e-6),
        ),
        (
            "group_alloc_stalled_ratio",
            "Seconds in those stalls for each second.",
            figure(each_group, "alloc_stalled"),
        ),
        (
            "group_pressure_ratio",
            "The share of the time in which some task stalled.",
            figure(each_group, "pressure.{resource}", resource=_same("cpu", "memory", "io")),
        ),
        (
            "group_throttled_ratio",
            "The share of its quota periods in which it ran out.",
            figure(each_group, "throttled"),
        ),
        ("group_cpi", "Its cycles for each instruction.", figure(each_group, "cpi")),
        (
            "group_cache_misses_per_second",
            "Its misses in any cache, and in the last level.",
            figure(each_group, "{cache}_misses_per_second", cache={"any": "cache", "llc": "llc"}),
        ),
        (
            "group_disk_bytes_per_second",
            "A BE group's traffic to disks.",
            figure(each_group, "io.{op}_bps", op=_WAYS),
        ),
    )
)
