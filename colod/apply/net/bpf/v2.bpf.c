/* The classifier for hosts with a cgroup v2 tree, where a socket knows the cgroup that it was opened in. */

#include "classifier.h"
#include "../../../host/probes/bpf/ancestors.h"

/* A socket that is older than its process's place: a cookie and 0, or a listener's cgroup and TCP port. */
struct adoption {
	u64 id, port;
};

MAP(cgroups, HASH, u64, u32, 16384, NO_PREALLOC);
MAP(adopted, HASH, struct adoption, u32, 16384, NO_PREALLOC);

static u64 (*const bpf_get_socket_cookie)(void *skb) = (void *)46;
static void *(*const bpf_tcp_sock)(struct socket *sk) = (void *)96;

INLINE u32 kind_of(struct packet *skb)
{
	struct socket *sk = skb->sk;
	struct adoption key = {};
	u32 *found;

	if (!sk)
		return 0;
	key.id = bpf_get_socket_cookie(skb);
	if ((found = bpf_map_lookup_elem(&adopted, &key)))
		return *found;
	if (bpf_tcp_sock(sk)) {
		key = (struct adoption){ bpf_skb_cgroup_id(skb), sk->port };
		if ((found = bpf_map_lookup_elem(&adopted, &key)))
			return *found;
	}
	return by_cgroup(skb, &cgroups, 0);
}
