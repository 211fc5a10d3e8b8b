/* The probes. core.bpf.c and bcc.c each supply access to the maps and the kernel, then include this. */

/* Keeps the compiler from dropping a bounds check that the verifier wants to see. */
#define OPAQUE(value) asm volatile("" : "+r"(value))

#define MAX_DEPTH 16
#define SHORT_WAIT_NS 50000 /* below this, the task that just left the CPU takes the blame */
#define HARM_WINDOW_NS 50000000
/* An alarm needs waits in one window that add up to so many targets. When BE took the CPU, the harm is
 * over by the time it is seen and may not recur. Threads stacked on one CPU stay stacked. */
#define DISPLACED_TARGETS 5
#define STACKED_TARGETS 2
#define ALARM_SPACING_NS 2000000
#define LONG_LOCK_NS 100000000
#define SPINNING_OR_PERCPU (1 | 16) /* flags of lock:contention_begin */

/* Two buckets for each doubling, in units of 512 ns. */
INLINE u32 bucket_of(u64 ns)
{
	u64 units = ns >> 9, rest = units;
	u32 bits = 0;

	if (units < 2)
		return units;
	if (units >> (BUCKETS / 2))
		return BUCKETS - 1;
#pragma unroll
	for (u32 step = 16; step; step >>= 1) {
		u32 shift = (((1ULL << step) - 1 - rest) >> 63) * step; /* no branch for the verifier to follow */

		rest >>= shift;
		bits += shift;
	}
	return 2 * bits + ((units >> (bits - 1)) & 1);
}

INLINE int is_batch(struct watch watch)
{
	return watch.group && !watch.target_us;
}

/* The nearest watched cgroup at or above the task's own. */
INLINE struct watch watch_of(void *task, struct cpu *cpu, struct settings *settings)
{
	void *cgroup = cgroup_of(task, settings->by_cpu_cgroup);
	u64 serial = serial_of(cgroup);
	u32 generation = settings->generation;
	struct cached *cached = &cpu->cache[serial & (CACHED - 1)];
	struct watch found = {};

	if (cached->serial == serial && cached->generation == generation)
		return cached->watch;
	for (int depth = 0; depth < MAX_DEPTH && cgroup; depth++) {
		struct watch *watch = find_watch(id_of(cgroup));

		if (watch) {
			found = *watch;
			break;
		}
		cgroup = parent_of(cgroup);
	}
	cached->serial = serial;
	cached->generation = generation;
	cached->watch = found;
	return found;
}

/* Who held this CPU for the largest part of the wait. An idle CPU counts as "other". */
INLINE u32 longest_holder(struct cpu *cpu, u32 group, u64 from, u64 to, u64 *unwatched)
{
	u64 batch = 0, itself = 0, other = 0;

	for (u32 back = 0; back < TURNS; back++) {
		struct turn *turn = &cpu->turns[(cpu->latest - back) & (TURNS - 1)];
		u64 since = turn->since, held = to - (since > from ? since : from);

		if (turn->watch.group == group)
			itself += held;
		else if (is_batch(turn->watch))
			batch += held;
		else
			other += held;
		if (!turn->watch.group)
			*unwatched += held;
		if (since <= from)
			break;
		to = since;
	}
	if (itself >= batch && itself >= other)
		return BY_ITSELF;
	return batch > other ? BY_BATCH : BY_OTHER;
}

/* Whether BE has held, since `moment`, one of the 64 nearest CPUs on which the task may run.
 * A wake-up looks for an idle CPU only among those that share a cache. */
INLINE int batch_holds_another(void *task, u32 here, u64 last_cache, u64 moment)
{
	u64 allowed = allowed_cpus(task, here / 64);

	for (u32 bit = 0; bit < 64; bit++) {
		struct cpu *cpu = find_cpu((here & ~63) + bit);

		if (!cpu)
			break;
		/* A batch_since of 0 wraps around to "never". */
		if ((allowed >> bit & 1) && cpu->batch_since - 1 < moment && cpu->last_cache == last_cache)
			return 1;
	}
	return 0;
}

/* Takes each wait that was over the target. Raises an alarm when BE caused enough, and most, of them. */
INLINE void note_harm(struct settings *settings, struct watch watch, u32 culprit, u64 enough, u64 wait,
		      u64 now)
{
	struct harm *harm = find_harm(watch.group);

	if (!harm)
		return;
	/* CPUs race here. A lost update only delays an alarm by one wait. */
	if (now > harm->window + HARM_WINDOW_NS + wait) {
		harm->window = now - wait;
		harm->waited_ns = harm->excused_ns = harm->waits = 0;
	}
	if (culprit != BY_BATCH) {
		harm->excused_ns += wait;
		return;
	}
	if (!harm->waits++)
		harm->since = now - wait;
	harm->waited_ns += wait;
	if (harm->waited_ns < enough || harm->waited_ns < harm->excused_ns || now < settings->next_alarm)
		return;
	settings->next_alarm = now + ALARM_SPACING_NS;
	harm->until = now;
	harm->group = watch.group;
	raise_alarm(harm);
	harm->waited_ns = harm->waits = 0;
}

INLINE void note_wait(void *task, struct task *slot, struct watch watch, struct cpu *cpu,
		      struct settings *settings, u64 now)
{
	u64 from = slot->queued_at, wait = now > from ? now - from : 0;
	struct counts *counts = find_counts(watch.group);
	u32 culprit, bucket;

	if (wait < SHORT_WAIT_NS) {
		struct watch last = cpu->turns[cpu->latest & (TURNS - 1)].watch;

		culprit = last.group == watch.group ? BY_ITSELF : is_batch(last) ? BY_BATCH : BY_OTHER;
	} else {
		u64 throttled = throttled_ns(task), target = watch.target_us * 1000ULL, unwatched = 0;

		if (throttled != slot->throttled_ns) {
			slot->throttled_ns = throttled;
			culprit = BY_ITSELF;
		} else {
			culprit = longest_holder(cpu, watch.group, from, now, &unwatched);
			if (target && wait > target) {
				u64 enough = target * (culprit == BY_BATCH ? DISPLACED_TARGETS : STACKED_TARGETS);

				/* The scheduler would have handed the task an idle CPU, had BE left one.
				 * The system's own work is mostly gone again before a cut could help. */
				if (culprit != BY_BATCH && unwatched < wait / 2 &&
				    batch_holds_another(task, bpf_get_smp_processor_id(), cpu->last_cache,
							now - wait / 2))
					culprit = BY_BATCH;
				note_harm(settings, watch, culprit, enough, wait, now);
			}
		}
	}
	bucket = bucket_of(wait);
	OPAQUE(culprit);
	OPAQUE(bucket);
	if (counts && culprit < CULPRITS && bucket < BUCKETS) {
		counts->waits[culprit][bucket]++;
		counts->waited_ns[culprit] += wait;
	}
}

INLINE void mark_queued(void *task, u64 moment)
{
	u32 pid = pid_of(task);
	struct task *slot = find_task(pid & (TASK_SLOTS - 1));

	if (!slot)
		return;
	if (slot->pid != pid) {
		slot->pid = pid;
		slot->lock = 0;
		slot->throttled_ns = throttled_ns(task); /* what came before this task excuses nothing */
	}
	slot->queued_at = moment;
}

INLINE int on_wakeup(void *task)
{
	struct settings *settings = find_settings();
	struct cpu *cpu = find_cpu(bpf_get_smp_processor_id());

	if (settings && cpu && watch_of(task, cpu, settings).group)
		mark_queued(task, bpf_ktime_get_ns());
	return 0;
}

INLINE int on_switch(int preempted, void *prev, void *next)
{
	struct settings *settings = find_settings();
	struct cpu *cpu = find_cpu(bpf_get_smp_processor_id());
	struct watch leaving, coming = {};
	u32 pid = pid_of(next);
	u64 now;

	if (!settings || !cpu)
		return 0;
	leaving = cpu->turns[cpu->latest & (TURNS - 1)].watch;
	if (pid)
		coming = watch_of(next, cpu, settings);
	if (!leaving.group && !coming.group)
		return 0;
	now = bpf_ktime_get_ns();
	if (leaving.group)
		mark_queued(prev, preempted || is_runnable(prev) ? now : 0);
	if (coming.group != leaving.group && is_batch(coming) != is_batch(leaving))
		cpu->batch_since = is_batch(coming) ? now : 0;
	if (coming.group) {
		struct task *slot = find_task(pid & (TASK_SLOTS - 1));

		if (slot && slot->pid == pid && slot->queued_at) {
			note_wait(next, slot, coming, cpu, settings, now);
			slot->queued_at = 0;
		}
	}
	if (coming.group != leaving.group) {
		struct turn *turn = &cpu->turns[++cpu->latest & (TURNS - 1)];

		turn->since = now;
		turn->watch = coming;
	}
	return 0;
}

/* The group of the running task, which the last switch on this CPU has looked up. */
INLINE struct watch running(void)
{
	struct cpu *cpu = find_cpu(bpf_get_smp_processor_id());
	struct watch watch = {};

	if (cpu)
		watch = cpu->turns[cpu->latest & (TURNS - 1)].watch;
	return watch;
}

INLINE struct task *running_slot(void)
{
	u32 pid = bpf_get_current_pid_tgid();
	struct task *slot = find_task(pid & (TASK_SLOTS - 1));

	return slot && slot->pid == pid ? slot : 0;
}

INLINE int on_lock_wait(u64 lock, u32 flags)
{
	struct task *slot;

	if (flags & SPINNING_OR_PERCPU || !running().target_us)
		return 0;
	slot = running_slot();
	if (slot && slot->lock != lock) { /* a mutex announces itself each time that it goes back to sleep */
		slot->lock = lock;
		slot->lock_since = bpf_ktime_get_ns();
	}
	return 0;
}

INLINE int on_lock_taken(u64 lock)
{
	struct task *slot = running_slot();
	struct harm harm = {};

	if (!slot || slot->lock != lock)
		return 0;
	slot->lock = 0;
	harm.since = slot->lock_since;
	harm.until = bpf_ktime_get_ns();
	harm.waited_ns = harm.until - harm.since;
	harm.group = running().group;
	if (harm.waited_ns > LONG_LOCK_NS)
		raise_alarm(&harm);
	return 0;
}

INLINE u64 stall_key(u32 kind)
{
	return bpf_get_current_pid_tgid() << 32 | kind;
}

INLINE int on_stall_begin(u32 kind)
{
	if (running().group)
		start_stall(stall_key(kind), bpf_ktime_get_ns());
	return 0;
}

INLINE int on_stall_end(u32 kind)
{
	u64 began = take_stall(stall_key(kind)), took;
	struct counts *counts;
	u32 bucket;

	if (!began)
		return 0;
	took = bpf_ktime_get_ns() - began;
	counts = find_counts(running().group);
	bucket = bucket_of(took);
	OPAQUE(bucket);
	if (counts && bucket < BUCKETS) {
		counts->stalls[bucket]++;
		counts->stalled_ns[kind] += took;
	}
	return 0;
}
