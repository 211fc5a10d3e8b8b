/* The classifier for hosts with cgroup v1 alone, where a socket carries its process's net_cls class. */

#include "classifier.h"

#define CLASS_MAJOR 0xc010

static u64 (*const bpf_skb_cgroup_classid)(void *skb) = (void *)151;

INLINE u32 kind_of(struct packet *skb)
{
	u32 class = bpf_skb_cgroup_classid(skb);

	return class >> 16 == CLASS_MAJOR ? class & 0xffff : 0;
}
