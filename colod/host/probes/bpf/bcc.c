/* The probes for bcc, which compiles them on the host against the kernel's headers. */

#include <linux/cgroup.h>
#include <linux/sched.h>

#include "layout.h"

#define INLINE static inline __attribute__((always_inline))
#define READ(type, pointer, field)                                                                 \
	({                                                                                         \
		typeof(((type *)0)->field) value = 0;                                              \
		bpf_probe_read_kernel(&value, sizeof(value), (char *)(pointer) + offsetof(type, field)); \
		value;                                                                             \
	})

BPF_ARRAY(settings, struct settings, 1);
BPF_ARRAY(cpus, struct cpu, POSSIBLE_CPUS);
BPF_ARRAY(tasks, struct task, TASK_SLOTS);
BPF_HASH(watched, u64, struct watch, MAX_CGROUPS);
BPF_F_TABLE("percpu_hash", u32, struct counts, counts, MAX_GROUPS, BPF_F_NO_PREALLOC);
BPF_HASH(harms, u32, struct harm, MAX_GROUPS);
BPF_HASH(stalled, u64, u64, MAX_STALLED);
BPF_RINGBUF_OUTPUT(alarms, RING_BYTES / PAGE_SIZE);

INLINE struct settings *find_settings(void) { int first = 0; return settings.lookup(&first); }
INLINE struct cpu *find_cpu(int cpu) { return cpus.lookup(&cpu); }
INLINE struct task *find_task(int slot) { return tasks.lookup(&slot); }
INLINE struct watch *find_watch(u64 id) { return watched.lookup(&id); }
INLINE struct counts *find_counts(u32 group) { return counts.lookup(&group); }
INLINE struct harm *find_harm(u32 group) { return harms.lookup(&group); }
INLINE void raise_alarm(struct harm *harm) { alarms.ringbuf_output(harm, sizeof(*harm), 0); }
INLINE void start_stall(u64 key, u64 now) { stalled.update(&key, &now); }

INLINE u64 take_stall(u64 key)
{
	u64 *found = stalled.lookup(&key);
	u64 began = found ? *found : 0;

	if (found)
		stalled.delete(&key);
	return began;
}

INLINE u32 pid_of(void *task) { return READ(struct task_struct, task, pid); }
INLINE u64 serial_of(void *cgroup) { return READ(struct cgroup, cgroup, self.serial_nr); }

INLINE u64 id_of(void *cgroup)
{
	void *node = READ(struct cgroup, cgroup, kn);

	return READ(struct kernfs_node, node, id);
}

INLINE void *parent_of(void *cgroup)
{
	void *css = READ(struct cgroup, cgroup, self.parent);

	return READ(struct cgroup_subsys_state, css, cgroup);
}

INLINE void *cgroup_of(void *task, int by_cpu_cgroup)
{
	void *set = READ(struct task_struct, task, cgroups), *css;

	if (!by_cpu_cgroup)
		return READ(struct css_set, set, dfl_cgrp);
	css = READ(struct css_set, set, subsys[cpu_cgrp_id]);
	return READ(struct cgroup_subsys_state, css, cgroup);
}

INLINE int is_runnable(void *task) { return !READ(struct task_struct, task, STATE_FIELD); }

INLINE u64 allowed_cpus(void *task, u32 word)
{
	const void *mask = READ(struct task_struct, task, cpus_ptr);
	u64 bits = 0;

	bpf_probe_read_kernel(&bits, sizeof(bits), (const u64 *)mask + word);
	return bits;
}

/* The scheduler's own structs are in no header, so the daemon checks for throttling instead. */
INLINE u64 throttled_ns(void *task) { return 0; }

#include "logic.h"

/* bcc finds no function that a macro defines. */
int on_sched_wakeup(struct bpf_raw_tracepoint_args *ctx) { return on_wakeup((void *)ctx->args[0]); }
int on_sched_wakeup_new(struct bpf_raw_tracepoint_args *ctx) { return on_wakeup((void *)ctx->args[0]); }

int on_sched_switch(struct bpf_raw_tracepoint_args *ctx)
{
	return on_switch(ctx->args[0] & 1, (void *)ctx->args[1], (void *)ctx->args[2]);
}

int on_contention_begin(struct bpf_raw_tracepoint_args *ctx) { return on_lock_wait(ctx->args[0], ctx->args[1]); }
int on_contention_end(struct bpf_raw_tracepoint_args *ctx) { return on_lock_taken(ctx->args[0]); }
int on_mm_vmscan_direct_reclaim_begin(void *ctx) { return on_stall_begin(DIRECT_RECLAIM); }
int on_mm_vmscan_direct_reclaim_end(void *ctx) { return on_stall_end(DIRECT_RECLAIM); }
int on_mm_vmscan_memcg_reclaim_begin(void *ctx) { return on_stall_begin(CGROUP_RECLAIM); }
int on_mm_vmscan_memcg_reclaim_end(void *ctx) { return on_stall_end(CGROUP_RECLAIM); }
int on_mm_compaction_begin(void *ctx) { return on_stall_begin(COMPACTION); }
int on_mm_compaction_end(void *ctx) { return on_stall_end(COMPACTION); }
