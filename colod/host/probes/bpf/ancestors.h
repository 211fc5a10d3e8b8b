/* Finds a packet's place in a map whose keys are cgroup ids. Include base.h first. */

#define DEEPEST 16

static u64 (*const bpf_skb_cgroup_id)(void *skb) = (void *)79;
static u64 (*const bpf_skb_ancestor_cgroup_id)(void *skb, int level) = (void *)83;

/* The value of the innermost cgroup that holds the packet's socket and is in the map, or else `value`. */
INLINE u32 by_cgroup(void *skb, void *map, u32 value)
{
	/* Levels count from the host's root, which a cgroup namespace hides, so all are tried. */
	for (int level = 1; level <= DEEPEST; level++) {
		u64 id = bpf_skb_ancestor_cgroup_id(skb, level);
		u32 *found;

		if (!id)
			break;
		if ((found = bpf_map_lookup_elem(map, &id)))
			value = *found;
	}
	return value;
}
