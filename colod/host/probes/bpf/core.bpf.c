/* The probes as a CO-RE object, compiled when the package is built and loaded through libbpf. */

#include "base.h"
#include "layout.h"

KERNEL_STRUCT kernfs_node { u64 id; };
KERNEL_STRUCT cgroup_subsys_state {
	struct cgroup *cgroup;
	struct cgroup_subsys_state *parent;
	u64 serial_nr;
};
KERNEL_STRUCT cgroup {
	struct cgroup_subsys_state self;
	struct kernfs_node *kn;
};
KERNEL_STRUCT css_set { struct cgroup *dfl_cgrp; };
KERNEL_STRUCT cfs_bandwidth { u64 throttled_time; };
KERNEL_STRUCT task_group {
	struct cgroup_subsys_state css;
	struct task_group *parent;
	struct cfs_bandwidth cfs_bandwidth;
};
KERNEL_STRUCT task_struct {
	int pid;
	unsigned int __state;
	struct css_set *cgroups;
	struct task_group *sched_task_group;
	const struct cpumask *cpus_ptr;
};
KERNEL_STRUCT task_struct___before_5_14 { long state; };

MAP(settings, ARRAY, u32, struct settings, 1, 0);
MAP(cpus, ARRAY, u32, struct cpu, 1, 0); /* the loader sets its size */
MAP(tasks, ARRAY, u32, struct task, TASK_SLOTS, 0);
MAP(watched, HASH, u64, struct watch, MAX_CGROUPS, 0);
MAP(counts, PERCPU_HASH, u32, struct counts, MAX_GROUPS, NO_PREALLOC);
MAP(harms, HASH, u32, struct harm, MAX_GROUPS, 0);
MAP(stalled, HASH, u64, u64, MAX_STALLED, 0);
RING(alarms, RING_BYTES);

INLINE struct settings *find_settings(void) { return bpf_map_lookup_elem(&settings, &(u32){ 0 }); }
INLINE struct cpu *find_cpu(u32 cpu) { return bpf_map_lookup_elem(&cpus, &cpu); }
INLINE struct task *find_task(u32 slot) { return bpf_map_lookup_elem(&tasks, &slot); }
INLINE struct watch *find_watch(u64 id) { return bpf_map_lookup_elem(&watched, &id); }
INLINE struct counts *find_counts(u32 group) { return bpf_map_lookup_elem(&counts, &group); }
INLINE struct harm *find_harm(u32 group) { return bpf_map_lookup_elem(&harms, &group); }
INLINE void raise_alarm(struct harm *harm) { bpf_ringbuf_output(&alarms, harm, sizeof(*harm), 0); }
INLINE void start_stall(u64 key, u64 now) { bpf_map_update_elem(&stalled, &key, &now, 0); }

INLINE u64 take_stall(u64 key)
{
	u64 *found = bpf_map_lookup_elem(&stalled, &key), began = found ? *found : 0;

	if (found)
		bpf_map_delete_elem(&stalled, &key);
	return began;
}

INLINE u32 pid_of(struct task_struct *task) { return task->pid; }
INLINE u64 serial_of(struct cgroup *cgroup) { return cgroup->self.serial_nr; }
INLINE u64 id_of(struct cgroup *cgroup) { return cgroup->kn->id; }

/* Nothing here may load through NULL. On Linux 5.10 that is a page fault, which can deadlock the scheduler. */
INLINE void *parent_of(struct cgroup *cgroup)
{
	struct cgroup_subsys_state *parent = cgroup->self.parent;

	return parent ? parent->cgroup : 0;
}

INLINE void *cgroup_of(struct task_struct *task, int by_cpu_cgroup)
{
	if (by_cpu_cgroup)
		return task->sched_task_group->css.cgroup;
	return task->cgroups->dfl_cgrp;
}

INLINE int is_runnable(struct task_struct *task)
{
	if (HAS_FIELD(task->__state))
		return !task->__state;
	return !((struct task_struct___before_5_14 *)task)->state;
}

INLINE u64 allowed_cpus(struct task_struct *task, u32 word)
{
	u64 bits = 0;
	const u64 *mask;

	bpf_probe_read_kernel(&mask, sizeof(mask), &task->cpus_ptr);
	bpf_probe_read_kernel(&bits, sizeof(bits), mask + word);
	return bits;
}

/* How long quotas at or above the task's cgroup have held it back. It grows as a throttle ends. */
INLINE u64 throttled_ns(struct task_struct *task)
{
	struct task_group *group = task->sched_task_group;
	u64 total = 0;

	if (!HAS_FIELD(group->cfs_bandwidth.throttled_time))
		return 0;
#pragma unroll
	for (int depth = 0; depth < 6 && group; depth++) {
		total += group->cfs_bandwidth.throttled_time;
		group = group->parent;
	}
	return total;
}

#include "logic.h"

#define PROBE(point) SEC("tp_btf/" #point) int point(u64 *args)

PROBE(sched_wakeup) { return on_wakeup((void *)args[0]); }
PROBE(sched_wakeup_new) { return on_wakeup((void *)args[0]); }
PROBE(sched_switch) { return on_switch(args[0] & 1, (void *)args[1], (void *)args[2]); }

/* Raw tracepoints are looked up as they attach, so a kernel that lacks one still loads the rest. */
#define OPTIONAL_PROBE(point) SEC("raw_tp/" #point) int point(u64 *args)

OPTIONAL_PROBE(contention_begin) { return on_lock_wait(args[0], args[1]); }
OPTIONAL_PROBE(contention_end) { return on_lock_taken(args[0]); }
OPTIONAL_PROBE(mm_vmscan_direct_reclaim_begin) { return on_stall_begin(DIRECT_RECLAIM); }
OPTIONAL_PROBE(mm_vmscan_direct_reclaim_end) { return on_stall_end(DIRECT_RECLAIM); }
OPTIONAL_PROBE(mm_vmscan_memcg_reclaim_begin) { return on_stall_begin(CGROUP_RECLAIM); }
OPTIONAL_PROBE(mm_vmscan_memcg_reclaim_end) { return on_stall_end(CGROUP_RECLAIM); }
OPTIONAL_PROBE(mm_compaction_begin) { return on_stall_begin(COMPACTION); }
OPTIONAL_PROBE(mm_compaction_end) { return on_stall_end(COMPACTION); }
