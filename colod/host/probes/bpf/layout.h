/* What the programs keep in their maps. layout.py describes the same bytes to the daemon. */

#define MAX_GROUPS 2048 /* twice the limit on groups: a reload adds before it removes */
#define MAX_CGROUPS 16384
#define MAX_STALLED 4096
#define TASK_SLOTS 32768
#define RING_BYTES 65536 /* whole pages, whatever their size */

#define BUCKETS 44
#define CACHED 64
#define TURNS 8

enum culprit { BY_BATCH, BY_ITSELF, BY_OTHER, CULPRITS };
enum stall { DIRECT_RECLAIM, CGROUP_RECLAIM, COMPACTION, STALLS };

struct settings {
	u32 generation; /* changes whenever `watched` does; never 0 */
	u32 by_cpu_cgroup; /* the host has no v2 tree */
	u64 next_alarm;
};

/* The value of `watched`, whose key is a cgroup id. Group 0 is every task that is not watched. */
struct watch {
	u32 group;
	u32 target_us; /* 0 marks a BE group */
};

/* One for each group and CPU. */
struct counts {
	u64 waits[CULPRITS][BUCKETS];
	u64 stalls[BUCKETS];
	u64 waited_ns[CULPRITS];
	u64 stalled_ns[STALLS];
};

/* A service's recent waits that were over its target and BE's fault. Also the record in `alarms`. */
struct harm {
	u64 since;
	u64 until;
	u64 waited_ns;
	u32 waits; /* 0: this was one wait for a kernel lock, not for a CPU */
	u32 group;
	u64 window; /* when the counting began */
	u64 excused_ns; /* the other waits over the target since then */
};

struct turn {
	u64 since;
	struct watch watch;
};

struct cached {
	u64 serial;
	struct watch watch;
	u64 generation;
};

struct cpu {
	u64 last_cache; /* names the CPUs that share its last level of cache; 0 if that is not known */
	u64 batch_since; /* 0 unless BE runs here. Other CPUs read only these two */
	u64 own_cache_line[6];
	u64 latest;
	struct turn turns[TURNS]; /* a ring of the groups that last held this CPU */
	struct cached cache[CACHED];
	u64 gap[8];
};

/* Indexed by the low bits of the PID. When two waiting tasks share a slot, one sample is lost. */
struct task {
	u64 pid;
	u64 queued_at;
	u64 throttled_ns;
	u64 lock; /* the kernel lock that it sleeps on */
	u64 lock_since;
};
