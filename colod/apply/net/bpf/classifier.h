/* Tells BE's packets from all others, counts both, sets DSCP marks, and has BE wait while the link is backed up.
 *
 * These are classifiers, not actions: MATCH hands a packet to the filter's mirred action, which sends it
 * through BE's queue. The file that includes this one defines kind_of(). classifier.py mirrors the structs.
 */

#include "../../../host/probes/bpf/base.h"

typedef unsigned char u8;
typedef unsigned short u16;

enum { PASS = 0, MATCH = -1, TCX_NEXT = -1 };
enum { EGRESS, INGRESS };
enum { LAST_BE_KIND = 3, HELD_KIND = 7, KINDS = 8, NO_MARK = 0xff };
enum { TCP = 6, UDP = 17 };

#define IPV4 __builtin_bswap16(0x0800)
#define IPV6 __builtin_bswap16(0x86dd)
#define LANE_CLASS 0xc0100010
/* The lane that takes nothing, and the one for the copies that make_way() sends. */
#define DROP_LANE 4
#define COPY_LANE 5
#define MOST_COPIES 16 /* of each of BE's packets */
/* Packets that are not copied are dropped once they have added this many times what is allowed to a backlog. */
#define FLOOD_FACTOR 4
/* While that backlog lasts, BE may save up its floor for so long: TCP pauses for 200 ms after drops. */
#define SAVED_FLOOR_NS 250000000
/* A CPU adds what it has sent to the shared estimate only once that comes to so much of the link's time. */
#define WIRE_BATCH_NS 50000
/* A real link would have dropped what goes beyond this. */
#define LONGEST_BACKLOG_NS 50000000
#define ETHERNET_HEADER 14
/* Ethernet, IP and TCP headers, which a GSO packet holds once for all its segments. */
#define SEGMENT_HEADERS 66
/* Preamble, checksum and gap. */
#define FRAMING 24
/* Each acknowledgement renews a flow. Forgetting soon keeps a port's next owner out of BE's queue. */
#define FLOW_NS 2000000000ull
/* In tc_index, which outlasts forwarding: this bit, a digest of the far end of the packet's flow, and its kind. */
#define TAGGED 0x8000

/* The fields in use of the kernel's stable __sk_buff and bpf_sock, at their offsets. */
struct socket {
	u32 before[11], port;
};
struct packet {
	u32 len, unused1[3], protocol, unused2[4], ingress_ifindex, ifindex, tc_index, unused3[29], gso_segs;
	struct socket *sk;
};
_Static_assert(__builtin_offsetof(struct packet, sk) == 168, "the layout of __sk_buff");

struct link {
	u64 lease;  /* nothing is queued or marked after this time, so a dead daemon holds nobody back */
	u32 queue;  /* the ifb device that egress packets come back from */
	u8 header;  /* the bytes before the IP header */
	u8 shaped[2];
	u8 learns;
	u8 marks[KINDS];
};
struct usage {
	struct { u64 be, others; } bytes[2];
	u64 untold; /* bytes sent that the wire's estimate lacks */
};
/* An estimate of the queue at the bottleneck, from what has been sent towards it. */
struct wire {
	u64 link_fs, peak_fs; /* femtoseconds for a byte: on the link, and at BE's peak rate */
	u64 allowed_ns, most_copies;
	u64 least_copied_ns; /* a packet that takes less time at the peak rate is not copied */
	u64 empty_at;
	u64 apart[8];    /* services' packets read all above, and BE's write all below */
	u64 next_at;     /* when the peak rate lets BE's next packet go */
	u64 uncopied_ns; /* what packets that are not copied have added to this backlog */
	u64 floor_at;    /* when BE's floor spares the next packet from being dropped */
};
struct flow {
	u32 local[4], remote[4];
	u16 local_port, remote_port;
	u32 protocol;
};
struct sighting {
	u64 time, kind;
};

MAP(links, HASH, u32, struct link, 1024, NO_PREALLOC);
MAP(usage, PERCPU_HASH, u32, struct usage, 1024, NO_PREALLOC);
MAP(wires, HASH, u32, struct wire, 1024, NO_PREALLOC); /* by the egress ifb device */
MAP(flows, LRU_HASH, struct flow, struct sighting, 16384, 0);

static long (*const bpf_skb_store_bytes)(void *skb, u32 at, const void *from, u32 size, u64 flags) = (void *)9;
static long (*const bpf_l3_csum_replace)(void *skb, u32 at, u64 from, u64 to, u64 size) = (void *)10;
static long (*const bpf_clone_redirect)(void *skb, u32 index, u64 flags) = (void *)13;
static long (*const bpf_skb_load_bytes)(const void *skb, u32 at, void *to, u32 size) = (void *)26;

/* The class and priority of the socket that sent a packet, or 0. */
INLINE u32 kind_of(struct packet *skb);

INLINE int is_be(u32 kind)
{
	return (kind && kind <= LAST_BE_KIND) || kind == HELD_KIND;
}

/* CPUs race here. A lost update only makes the estimate a little short. */
INLINE void load_wire(u32 queue, struct usage *used, u64 bytes)
{
	struct wire *wire = bpf_map_lookup_elem(&wires, &queue);
	u64 takes, now, empty_at, latest;

	if (!wire)
		return;
	used->untold += bytes;
	if ((takes = used->untold * wire->link_fs / 1000000) < WIRE_BATCH_NS)
		return;
	used->untold = 0;
	now = bpf_ktime_get_ns();
	empty_at = (wire->empty_at > now ? wire->empty_at : now) + takes;
	latest = now + LONGEST_BACKLOG_NS;
	wire->empty_at = empty_at < latest ? empty_at : latest;
}

INLINE u64 queued_bytes(struct packet *skb)
{
	return skb->len + ((skb->gso_segs ?: 1) - 1) * SEGMENT_HEADERS;
}

INLINE u64 at_peak_ns(struct packet *skb, struct wire *wire)
{
	return queued_bytes(skb) * wire->peak_fs / 1000000;
}

/* What BE's own last packets still need does not count, since its queue waits for those anyway. */
INLINE int is_behind(struct wire *wire, u64 now)
{
	return wire->empty_at > (wire->next_at > now ? wire->next_at : now) + wire->allowed_ns;
}

/* For a packet that has just left BE's queue: stops that queue until the link has caught up.
 *
 * Services' packets must not pass through the queue, and no helper can stop it. So it gets copies of this packet,
 * which use up its peak rate and go nowhere. Before Linux 6.4 the ifb device drops them. Since then it hands them
 * back to itself, and lane() drops them.
 */
INLINE void make_way(struct packet *skb, u32 queue)
{
	struct wire *wire = bpf_map_lookup_elem(&wires, &queue);
	u32 kind = skb->tc_index;
	u64 takes, now, next_at;

	if (!wire)
		return;
	takes = at_peak_ns(skb, wire);
	now = bpf_ktime_get_ns();
	/* The size of headers is a guess, and its error must not add up. */
	next_at = wire->next_at < wire->empty_at ? wire->next_at : wire->empty_at;
	wire->next_at = (next_at > now ? next_at : now) + takes;
	if (!is_behind(wire, now)) {
		wire->uncopied_ns = 0;
		wire->floor_at = now;
	} else if (takes < wire->least_copied_ns) {
		wire->uncopied_ns += takes;
	}
	if (takes < wire->least_copied_ns)
		return;
	skb->tc_index = COPY_LANE;
	for (u32 copies = 0; copies < MOST_COPIES && copies < wire->most_copies; copies++) {
		if (wire->next_at + takes + wire->allowed_ns >= wire->empty_at)
			break;
		bpf_clone_redirect(skb, queue, 0);
		wire->next_at += takes;
	}
	skb->tc_index = kind;
}

/* BE is counted as its queue counts, and the rest as the wire does. */
INLINE void count(struct packet *skb, struct link *link, int way, int be)
{
	u32 index = skb->ifindex, segments = skb->gso_segs ?: 1;
	u64 bytes = queued_bytes(skb);
	struct usage *used = bpf_map_lookup_elem(&usage, &index);

	if (used && be)
		used->bytes[way].be += bytes;
	else if (used)
		used->bytes[way].others += bytes + segments * FRAMING;
	if (used && way == EGRESS)
		load_wire(link->queue, used, bytes + segments * FRAMING);
}

/* Fills in a zeroed flow, and tells whether the packet belongs to one. */
INLINE int read_flow(struct packet *skb, u32 at, int way, struct flow *flow)
{
	u32 *source = way == EGRESS ? flow->local : flow->remote;
	u32 *target = way == EGRESS ? flow->remote : flow->local;
	union { u8 bytes[40]; u32 words[10]; } ip;
	u16 ports[2];

	if (skb->protocol == IPV4) {
		/* Only a first fragment holds the ports. */
		if (bpf_skb_load_bytes(skb, at, &ip, 20) || ip.bytes[6] & 0x1f || ip.bytes[7])
			return 0;
		flow->protocol = ip.bytes[9];
		*source = ip.words[3];
		*target = ip.words[4];
		at += (ip.bytes[0] & 0xf) * 4;
	} else if (skb->protocol == IPV6) {
		if (bpf_skb_load_bytes(skb, at, &ip, 40))
			return 0;
		flow->protocol = ip.bytes[6];
		__builtin_memcpy(source, &ip.words[2], 16);
		__builtin_memcpy(target, &ip.words[6], 16);
		at += 40;
	}
	if ((flow->protocol != TCP && flow->protocol != UDP) || bpf_skb_load_bytes(skb, at, ports, 4))
		return 0;
	flow->local_port = ports[way != EGRESS];
	flow->remote_port = ports[way == EGRESS];
	return 1;
}

/* The host rewrites only the near end of a forwarded flow. */
INLINE u32 tag_of(struct flow *flow, u32 kind)
{
	u32 far = flow->remote[0] ^ flow->remote[3] ^ flow->remote_port;

	return TAGGED | ((far * 0x9e3779b1) >> 20) * KINDS | kind;
}

/* At the host's end of a job's veth, where the packet has its socket for the last time. */
INLINE void tag(struct packet *skb)
{
	struct flow flow = {};
	u32 kind = kind_of(skb) % KINDS;

	if (kind)
		read_flow(skb, ETHERNET_HEADER, EGRESS, &flow);
	if (kind || skb->tc_index & TAGGED)
		skb->tc_index = tag_of(&flow, kind);
}

INLINE void learn(struct packet *skb, u32 at, u32 kind, u64 now)
{
	struct socket *sk = skb->sk;
	struct flow flow = {};
	struct sighting seen = { now, kind }, *known;

	if (!read_flow(skb, at, EGRESS, &flow))
		return;
	/* A tunnel's packet keeps the inner socket or tag, but its flow carries everybody's replies. */
	if (sk ? sk->port != __builtin_bswap16(flow.local_port) : skb->tc_index != tag_of(&flow, kind))
		return;
	if ((known = bpf_map_lookup_elem(&flows, &flow)))
		*known = seen;
	else
		bpf_map_update_elem(&flows, &flow, &seen, 0);
}

/* Replaces the code point, and keeps the ECN bits beside it. */
INLINE void mark(struct packet *skb, u32 at, u16 dscp)
{
	int v4 = skb->protocol == IPV4, shift = v4 ? 2 : 6;
	u16 old, new;

	if ((!v4 && skb->protocol != IPV6) || bpf_skb_load_bytes(skb, at, &old, 2))
		return;
	new = __builtin_bswap16((__builtin_bswap16(old) & ~(0x3f << shift)) | dscp << shift);
	if (new != old && !bpf_skb_store_bytes(skb, at, &new, 2, 0) && v4)
		bpf_l3_csum_replace(skb, at + 10, old, new, 2);
}

SEC("classifier") int egress(struct packet *skb)
{
	u32 index = skb->ifindex, kind;
	struct link *link = bpf_map_lookup_elem(&links, &index);
	u64 now;

	if (!link)
		return PASS;
	if (link->queue && skb->ingress_ifindex == link->queue) {
		/* Back from the queue, flagged to skip one action. That has to be ours, not the next device's. */
		count(skb, link, EGRESS, 1);
		make_way(skb, link->queue);
		return MATCH;
	}
	kind = (kind_of(skb) ?: skb->tc_index & TAGGED ? skb->tc_index : 0) % KINDS;
	if (kind && (now = bpf_ktime_get_ns()) < link->lease) {
		if (link->marks[kind] != NO_MARK)
			mark(skb, link->header, link->marks[kind]);
		if (is_be(kind) && link->learns)
			learn(skb, link->header, kind, now);
		if (is_be(kind) && link->shaped[EGRESS]) {
			skb->tc_index = kind;
			return MATCH;
		}
	}
	count(skb, link, EGRESS, is_be(kind));
	return PASS;
}

/* On a managed link, an arriving packet has no socket yet, so it is known by the flow that it answers.
 * Any other link that has this filter is a job's veth.
 */
SEC("classifier") int ingress(struct packet *skb)
{
	u32 index = skb->ifindex;
	struct link *link = bpf_map_lookup_elem(&links, &index);
	struct sighting *seen = 0;
	struct flow flow = {};
	u64 now;

	if (!link) {
		tag(skb);
		return PASS;
	}
	if (read_flow(skb, link->header, INGRESS, &flow))
		seen = bpf_map_lookup_elem(&flows, &flow);
	if (!seen || (now = bpf_ktime_get_ns()) > seen->time + FLOW_NS) {
		count(skb, link, INGRESS, 0);
		return PASS;
	}
	count(skb, link, INGRESS, 1);
	if (!link->shaped[INGRESS] || now >= link->lease)
		return PASS;
	skb->tc_index = seen->kind;
	return MATCH;
}

/* The same for a job's veth, under tcx. There, any other verdict would skip the link's remaining filters. */
SEC("classifier") int veth(struct packet *skb)
{
	tag(skb);
	return TCX_NEXT;
}

/* Whether a packet that cannot be made to wait has to be dropped. */
INLINE int floods(struct packet *skb, struct wire *wire)
{
	u64 takes = at_peak_ns(skb, wire), now, earliest;

	if (wire->uncopied_ns <= FLOOD_FACTOR * wire->allowed_ns || takes >= wire->least_copied_ns)
		return 0;
	if (!is_behind(wire, now = bpf_ktime_get_ns()))
		return 0;
	if (wire->floor_at > now)
		return 1;
	earliest = now - SAVED_FLOOR_NS;
	wire->floor_at = (wire->floor_at > earliest ? wire->floor_at : earliest) + takes * (wire->most_copies + 1);
	return 0;
}

/* Inside the queue: the HTB class of the packet's priority. */
SEC("classifier") int lane(struct packet *skb)
{
	u32 index = skb->ifindex, kind = skb->tc_index;
	struct wire *wire = bpf_map_lookup_elem(&wires, &index);

	if (kind == COPY_LANE)
		skb->tc_index = DROP_LANE;
	else if (wire && floods(skb, wire))
		kind = DROP_LANE;
	return LANE_CLASS + kind;
}
