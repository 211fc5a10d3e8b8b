/* Times TCP requests, from their first bytes arriving to the reply's first bytes leaving.
 *
 * It reads IP and TCP headers and nothing else, and lets every packet pass. programs.py mirrors the structs.
 */

#include "../../probes/bpf/base.h"
#include "../../probes/bpf/ancestors.h"

typedef unsigned char u8;
typedef unsigned short u16;

#define PASS 1
#define US 1000ull
#define MS 1000000ull
#define IPV4 __builtin_bswap16(0x0800)
#define IPV6 __builtin_bswap16(0x86dd)

/* Bytes that follow after a longer gap belong to another message. */
#define MESSAGE_GAP (200 * US)
/* After a longer one, the client has stalled or expects no reply to what it sent, so the clock starts again. */
#define STALL_GAP (25 * MS)
/* A reply that goes on for longer is a stream. */
#define LONGEST_REPLY (100 * MS)
/* A wait may be a long poll if it is over the first and the client asks again at once, or is over the second. */
#define POLL_WAIT (250 * MS)
#define LONG_POLL_WAIT (1000 * MS)
/* A connection is multiplexed while over this many in 256 of its exchanges have several requests and replies. */
#define MULTIPLEXED 75
/* How many exchanges a connection must have had to count as ordinary, and how many a long poll is held against it. */
#define ORDINARY 4
#define POLL_MEMORY 8

enum { SK_STORAGE = 24, MMAPABLE = 1 << 10, CREATE = 1 };
enum { TCP = 6, LISTEN = 10, RST = 4, BUCKETS = 96, NOBODY = 0xffff };
enum { STREAM, POLL, MULTIPLEX, KINDS };

struct socket {
	u32 before[11], port, after[6], state;
};
struct packet {
	u32 len, unused1[3], protocol, unused2[37];
	struct socket *sk;
};
_Static_assert(__builtin_offsetof(struct packet, sk) == 168, "the layout of __sk_buff");

struct service {
	u64 skipped; /* a mask: only one request in so many and one is counted, with that weight */
	u64 requests, left_out[KINDS];
	struct { u64 requests, ns; } buckets[BUCKETS];
};
struct connection {
	u64 asked_at, heard_at, replied_at, sent_at;
	u32 heard_to, sent_to, generation;
	u16 service;
	u8 ignored, waiting, eager, exchanges, streamed, polled;
	u8 asked_twice, replied_twice, ask_score, reply_score;
};
struct listener {
	u64 cgroup, port;
};
struct segment {
	u32 seq, ack, bytes, ip;
	u16 port, window;
};

#define SOCKET_MAP(name, value_type)       \
	struct {                           \
		int (*type)[SK_STORAGE];   \
		int (*map_flags)[NO_PREALLOC]; \
		int *key;                  \
		value_type *value;         \
	} name SEC(".maps")

MAP(services, ARRAY, u32, struct service, 1, MMAPABLE);
MAP(generation, ARRAY, u32, u32, 1, 0); /* grows when either of the next two changes */
MAP(cgroups, HASH, u64, u32, 16384, NO_PREALLOC);
MAP(listeners, HASH, struct listener, u32, 16384, NO_PREALLOC); /* services' that were opened in another cgroup */
/* Some of BE's segments, by their sequence numbers, which neither a bridge nor NAT changes. */
MAP(from_batch, LRU_HASH, u64, u8, 8192, 0);
SOCKET_MAP(connections, struct connection);
SOCKET_MAP(noted_at, u64);

static u32 (*const bpf_get_prandom_u32)(void) = (void *)7;
static long (*const bpf_skb_load_bytes)(const void *skb, u32 at, void *to, u32 size) = (void *)26;
static struct socket *(*const bpf_sk_lookup_tcp)(void *skb, void *tuple, u32 size, u64 netns, u64 flags) = (void *)84;
static long (*const bpf_sk_release)(void *sk) = (void *)86;
static struct socket *(*const bpf_sk_fullsock)(struct socket *sk) = (void *)95;
static void *(*const bpf_sk_storage_get)(void *map, void *sk, void *value, u64 flags) = (void *)107;

/* The connection that a TCP packet belongs to, with what its headers say. */
INLINE struct socket *parse(struct packet *skb, struct segment *segment)
{
	struct { u16 from, to; u32 seq, ack; u8 words, flags; u16 window; } tcp;
	struct socket *sk = skb->sk;
	u8 ip[10];

	if (!sk || !(sk = bpf_sk_fullsock(sk)) || sk->state == LISTEN || bpf_skb_load_bytes(skb, 0, ip, sizeof(ip)))
		return 0;
	if (skb->protocol == IPV4 && ip[9] == TCP)
		segment->ip = (ip[0] & 15) * 4;
	else if (skb->protocol == IPV6 && ip[6] == TCP)
		segment->ip = 40;
	else
		return 0;
	if (bpf_skb_load_bytes(skb, segment->ip, &tcp, sizeof(tcp)) || tcp.flags & RST)
		return 0;
	segment->seq = __builtin_bswap32(tcp.seq);
	segment->ack = __builtin_bswap32(tcp.ack);
	segment->bytes = skb->len - segment->ip - (tcp.words >> 4) * 4;
	segment->port = tcp.to;
	segment->window = tcp.window;
	return sk;
}

INLINE u64 name_of(struct segment *segment)
{
	return (u64)segment->seq << 32 | segment->ack;
}

/* Whether something listens where this incoming packet goes. The tuple names no sender, so no connection matches. */
INLINE int is_accepted(struct packet *skb, struct segment *segment)
{
	struct { u32 from, to; u16 from_port, to_port; } v4 = { .to_port = segment->port };
	struct { u32 from[4], to[4]; u16 from_port, to_port; } v6 = { .to_port = segment->port };
	struct socket *found;

	if (skb->protocol == IPV4) {
		bpf_skb_load_bytes(skb, 16, &v4.to, sizeof(v4.to));
		found = bpf_sk_lookup_tcp(skb, &v4, sizeof(v4), -1, 0);
	} else {
		bpf_skb_load_bytes(skb, 24, v6.to, sizeof(v6.to));
		found = bpf_sk_lookup_tcp(skb, &v6, sizeof(v6), -1, 0);
	}
	if (!found)
		return 0;
	bpf_sk_release(found);
	return 1;
}

INLINE u32 *adopter(struct packet *skb, struct socket *sk)
{
	struct listener key = { bpf_skb_cgroup_id(skb), sk->port };

	return bpf_map_lookup_elem(&listeners, &key);
}

INLINE u32 owner(struct packet *skb, struct socket *sk)
{
	u32 *found = adopter(skb, sk);

	return found ? *found : by_cgroup(skb, &cgroups, NOBODY);
}

/* A running share, in 256ths, of about the last 16 exchanges. */
INLINE u8 scored(u32 score, u32 happened)
{
	return score - (score + 15) / 16 + happened * 15;
}

INLINE void begin_exchange(struct connection *c, struct segment *segment, u64 now)
{
	c->ask_score = scored(c->ask_score, c->asked_twice);
	c->reply_score = scored(c->reply_score, c->replied_twice);
	if (c->sent_at - c->replied_at > LONGEST_REPLY)
		c->streamed = 2;
	c->eager = c->sent_at && now - c->sent_at < POLL_WAIT / 8;
	c->asked_twice = c->sent_at && (int)(c->sent_to - segment->ack) > 0; /* it did not wait for the last reply */
	c->replied_twice = 0;
}

INLINE void hear(struct packet *skb, struct socket *sk, struct segment *segment)
{
	struct connection *c = bpf_sk_storage_get(&connections, sk, 0, segment->bytes ? CREATE : 0);
	u32 zero = 0, *current, end = segment->seq + segment->bytes;
	u64 name = name_of(segment), now;

	if (!c || c->ignored)
		return;
	if (!segment->window) /* the client does not read, so a reply may have to wait for it */
		c->streamed = 2;
	if (!segment->bytes || (c->heard_at && (int)(end - c->heard_to) <= 0))
		return;
	if ((!c->heard_at && !is_accepted(skb, segment)) || bpf_map_lookup_elem(&from_batch, &name)) {
		c->ignored = 1;
		return;
	}
	if ((current = bpf_map_lookup_elem(&generation, &zero)) && (!c->heard_at || c->generation != *current)) {
		c->generation = *current;
		c->service = owner(skb, sk);
	}
	now = bpf_ktime_get_ns();
	if (!c->waiting)
		begin_exchange(c, segment, now);
	else if (now - c->heard_at > MESSAGE_GAP)
		c->asked_twice = 1;
	if (!c->waiting || now - c->heard_at > STALL_GAP)
		c->asked_at = now;
	c->waiting = 1;
	c->heard_at = now;
	c->heard_to = end;
}

/* Four for each doubling of 256 ns. */
INLINE u32 bucket_of(u64 ns)
{
	u64 units = ns >> 8, top = 0;

	if (units < 4)
		return units;
	for (int step = 16; step; step /= 2)
		top += units >> (top + step) ? step : 0;
	return 4 * (top - 1) + (units >> (top - 2) & 3);
}

/* Why an exchange is no request and reply, or KINDS if it is one. */
INLINE u32 classify(struct connection *c, u64 waited)
{
	u32 kind = KINDS;

	if (waited > LONG_POLL_WAIT || (waited > POLL_WAIT && c->eager)) {
		if (c->polled || (waited > LONG_POLL_WAIT && c->exchanges < ORDINARY))
			kind = POLL;
		c->polled = POLL_MEMORY;
	} else {
		c->polled -= !!c->polled;
		c->exchanges += c->exchanges < ORDINARY;
	}
	if (c->ask_score > MULTIPLEXED && c->reply_score > MULTIPLEXED)
		kind = MULTIPLEX;
	if (c->streamed) {
		c->streamed--;
		kind = STREAM;
	}
	return kind;
}

INLINE void count(struct connection *c, u64 waited)
{
	u32 slot = c->service, kind = classify(c, waited);
	struct service *service = bpf_map_lookup_elem(&services, &slot);
	u64 skipped, bucket;

	if (!service || ((skipped = service->skipped) && bpf_get_prandom_u32() & skipped))
		return;
	if (kind < KINDS) {
		__sync_fetch_and_add(&service->left_out[kind], skipped + 1);
		return;
	}
	bucket = bucket_of(waited);
	asm volatile("" : "+r"(bucket)); /* or the compiler checks one copy, and uses another */
	if (bucket >= BUCKETS)
		bucket = BUCKETS - 1;
	__sync_fetch_and_add(&service->buckets[bucket].requests, skipped + 1);
	__sync_fetch_and_add(&service->buckets[bucket].ns, waited * (skipped + 1));
	__sync_fetch_and_add(&service->requests, skipped + 1);
}

INLINE void send(struct socket *sk, struct segment *segment)
{
	struct connection *c = segment->bytes ? bpf_sk_storage_get(&connections, sk, 0, 0) : 0;
	u32 end = segment->seq + segment->bytes;
	u64 now;

	if (!c || c->ignored || (c->sent_at && (int)(end - c->sent_to) <= 0))
		return;
	now = bpf_ktime_get_ns();
	if (c->waiting) {
		c->waiting = 0;
		c->replied_at = now;
		if (now > c->asked_at) /* the two directions can run at once */
			count(c, now - c->asked_at);
	} else if (now - c->sent_at > MESSAGE_GAP) {
		c->replied_twice = 1;
	}
	c->sent_at = now;
	c->sent_to = end;
}

SEC("cgroup_skb/ingress") int colod_hear(struct packet *skb)
{
	struct segment segment;
	struct socket *sk = parse(skb, &segment);

	if (sk)
		hear(skb, sk, &segment);
	return PASS;
}

SEC("cgroup_skb/egress") int colod_send(struct packet *skb)
{
	struct segment segment;
	struct socket *sk = parse(skb, &segment);

	if (sk)
		send(sk, &segment);
	return PASS;
}

/* The same two for the root cgroup, where they pass over all but the connections of `listeners`. */

INLINE int is_adopted(struct packet *skb)
{
	struct socket *sk = skb->sk;

	return sk && (sk = bpf_sk_fullsock(sk)) && adopter(skb, sk);
}

SEC("cgroup_skb/ingress") int colod_hear_old(struct packet *skb)
{
	struct segment segment;
	struct socket *sk;

	if (is_adopted(skb) && (sk = parse(skb, &segment)))
		hear(skb, sk, &segment);
	return PASS;
}

SEC("cgroup_skb/egress") int colod_send_old(struct packet *skb)
{
	struct segment segment;
	struct socket *sk;

	if (is_adopted(skb) && (sk = parse(skb, &segment)))
		send(sk, &segment);
	return PASS;
}

/* For BE's cgroups: notes each connection's first segment, and one now and then, in case nobody was listening yet. */
SEC("cgroup_skb/egress") int colod_batch(struct packet *skb)
{
	struct segment segment;
	struct socket *sk = parse(skb, &segment);
	u64 *at, name, now;
	u8 nothing = 0;

	if (!sk || !segment.bytes || !(at = bpf_sk_storage_get(&noted_at, sk, 0, CREATE)))
		return PASS;
	if ((now = bpf_ktime_get_ns()) - *at > 250 * MS) {
		name = name_of(&segment);
		bpf_map_update_elem(&from_batch, &name, &nothing, 0);
		*at = now;
	}
	return PASS;
}
