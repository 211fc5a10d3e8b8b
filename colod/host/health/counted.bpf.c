/* Counts the signs of trouble that no file shows, or none for each cgroup. */

#include "../probes/bpf/base.h"

KERNEL_STRUCT kernfs_node { u64 id; };
KERNEL_STRUCT cgroup_root { int hierarchy_id; };
KERNEL_STRUCT cgroup {
	struct kernfs_node *kn;
	struct cgroup_root *root;
};
KERNEL_STRUCT cgroup_subsys_state { struct cgroup *cgroup; };
KERNEL_STRUCT css_set { struct cgroup *dfl_cgrp; };
KERNEL_STRUCT task_struct { struct css_set *cgroups; };
KERNEL_STRUCT blkcg { struct cgroup_subsys_state css; };
KERNEL_STRUCT blkcg_gq { struct blkcg *blkcg; };
KERNEL_STRUCT bio { struct blkcg_gq *bi_blkg; };
KERNEL_STRUCT request {
	struct bio *bio;
	unsigned int __data_len;
	u64 start_time_ns;
};
KERNEL_STRUCT sock_cgroup_data { struct cgroup *cgroup; };
KERNEL_STRUCT sock { struct sock_cgroup_data sk_cgrp_data; };

/* In the order of KINDS in counted.py. */
enum { SLOW_REQUEST, RETRANSMIT, HUNG_TASK, SOFT_LOCKUP };

struct key {
	u64 cgroup;
	u64 kind;
};

MAP(slow_ns, ARRAY, u32, u64, 1, 0);
MAP(counts, LRU_HASH, struct key, u64, 1024, 0);

static u64 (*const bpf_get_current_cgroup_id)(void) = (void *)80;

/* A read through NULL gives 0. */
#define READ(field)                                            \
	({                                                     \
		typeof(field) value;                           \
		bpf_probe_read_kernel(&value, sizeof(value), &(field)); \
		value;                                         \
	})

/* Ids are unique only within a hierarchy, and colod knows those of v2. */
INLINE u64 id_of(struct cgroup *cgroup)
{
	struct kernfs_node *node;
	struct cgroup_root *root;

	if (!cgroup)
		return 0;
	node = READ(cgroup->kn);
	root = READ(cgroup->root);
	return READ(root->hierarchy_id) ? 0 : READ(node->id);
}

INLINE int count(u64 kind, u64 cgroup)
{
	struct key key = { cgroup, kind };
	u64 zero = 0, *found = bpf_map_lookup_elem(&counts, &key);

	if (!found) {
		bpf_map_update_elem(&counts, &key, &zero, 1);
		found = bpf_map_lookup_elem(&counts, &key);
	}
	if (found)
		__sync_fetch_and_add(found, 1);
	return 0;
}

#define PROBE(point) SEC("raw_tp/" #point) int point(u64 *args)

PROBE(block_rq_complete)
{
	struct request *request = (void *)args[0];
	u64 began = READ(request->start_time_ns), *limit = bpf_map_lookup_elem(&slow_ns, &(u32){ 0 });
	u32 done = args[2];
	struct blkcg_gq *queue;
	struct blkcg *owner;
	struct bio *bio;

	if (!began || !limit || (long long)(bpf_ktime_get_ns() - began) < (long long)*limit)
		return 0;
	if (done < READ(request->__data_len))
		return 0;
	bio = READ(request->bio);
	if (!bio || !HAS_FIELD(bio->bi_blkg) || !(queue = READ(bio->bi_blkg)))
		return count(SLOW_REQUEST, 0);
	owner = READ(queue->blkcg);
	return count(SLOW_REQUEST, id_of(READ(owner->css.cgroup)));
}

PROBE(tcp_retransmit_skb)
{
	struct sock *sock = (void *)args[0];

	if (!HAS_FIELD(sock->sk_cgrp_data.cgroup))
		return 0;
	return count(RETRANSMIT, id_of(READ(sock->sk_cgrp_data.cgroup)));
}

PROBE(sched_process_hang)
{
	struct task_struct *task = (void *)args[0];
	struct css_set *set = READ(task->cgroups);

	return count(HUNG_TASK, id_of(READ(set->dfl_cgrp)));
}

/* The watchdog has no tracepoint, so its message is looked for: "watchdog: BUG: soft lockup". */
PROBE(console)
{
	const u64 bug = 0x666f73203a475542, lockup = 0x70756b636f6c2074; /* "BUG: sof", "t lockup" */
	const u32 prefix = sizeof("watchdog: ") - 1;
	u64 words[2];

	for (u32 at = prefix; at < 48; at++) {
		bpf_probe_read_kernel(words, sizeof(words), (char *)args[0] + at);
		/* Older kernels add the time, and may print the line from another task. */
		if (words[0] == bug && words[1] == lockup)
			return count(SOFT_LOCKUP, at == prefix ? bpf_get_current_cgroup_id() : 0);
	}
	return 0;
}
