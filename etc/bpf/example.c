/*
 * An eBPF program for colod: which commands each group starts, and how long they run.
 *
 * Save this as commands.c. With clang and libbpf's headers (Debian: clang libbpf-dev), compile it:
 *
 *     clang -O2 -g -target bpf -I/usr/include/$(uname -m)-linux-gnu -c commands.c -o commands.o
 *     sudo install -D -m 644 commands.o /etc/colod/bpf/commands.o
 *
 * Add this to the config, and run `colodctl reload`:
 *
 *     [[probes.programs]]
 *     object = "/etc/colod/bpf/commands.o"
 *
 * /metrics then has colod_program_commands_total and colod_program_command_milliseconds.
 */

#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>

/* A counter: its name ends in _total. Each field of its key is a label, and `cgroup` becomes `group`. */
struct command_key {
	__u64 cgroup;
	char command[16];
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct command_key);
	__type(value, __u64);
} commands_total SEC(".maps");

/* A histogram: its key ends in `bucket`. Bucket N counts the values up to 2^N, and BUCKET_MAX + 1 their sum. */
struct time_key {
	__u64 cgroup;
	__u32 padding;
	enum { BUCKET_MAX = 24 } bucket;
};

struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 4096);
	__type(key, struct time_key);
	__type(value, __u64);
} command_milliseconds SEC(".maps");

/* colod leaves any other map alone. This one holds when each process began its command. */
struct {
	__uint(type, BPF_MAP_TYPE_LRU_HASH);
	__uint(max_entries, 16384);
	__type(key, __u32);
	__type(value, __u64);
} began SEC(".maps");

static __always_inline void add(void *map, void *key, __u64 amount)
{
	__u64 zero = 0, *count;

	bpf_map_update_elem(map, key, &zero, BPF_NOEXIST);
	if ((count = bpf_map_lookup_elem(map, key)))
		__sync_fetch_and_add(count, amount);
}

SEC("raw_tp/sched_process_exec")
int on_exec(void *context)
{
	struct command_key key = { .cgroup = bpf_get_current_cgroup_id() };
	__u32 pid = bpf_get_current_pid_tgid();
	__u64 now = bpf_ktime_get_ns();

	bpf_get_current_comm(key.command, sizeof(key.command));
	add(&commands_total, &key, 1);
	bpf_map_update_elem(&began, &pid, &now, BPF_ANY);
	return 0;
}

SEC("raw_tp/sched_process_exit")
int on_exit(void *context)
{
	struct time_key key = { .cgroup = bpf_get_current_cgroup_id() };
	__u32 pid = bpf_get_current_pid_tgid();
	__u64 *then = bpf_map_lookup_elem(&began, &pid), milliseconds;

	if (!then)
		return 0;
	milliseconds = (bpf_ktime_get_ns() - *then) / 1000000;
	bpf_map_delete_elem(&began, &pid);
	for (int bucket = 0; bucket < BUCKET_MAX; bucket++)
		key.bucket += milliseconds > 1ULL << bucket;
	add(&command_milliseconds, &key, 1);
	key.bucket = BUCKET_MAX + 1;
	add(&command_milliseconds, &key, milliseconds);
	return 0;
}

/* The kernel lends its tracing helpers only to programs that say this. */
char licence[] SEC("license") = "GPL";
