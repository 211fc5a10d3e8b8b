/* The little that a CO-RE program needs in place of the kernel's and libbpf's headers. */

typedef unsigned int u32;
typedef unsigned long long u64;

#define SEC(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))

/* libbpf finds each field of such a struct by name in the running kernel. Declare only those in use. */
#define KERNEL_STRUCT struct __attribute__((preserve_access_index))
#define HAS_FIELD(field) __builtin_preserve_field_info(field, 2)

enum { HASH = 1, ARRAY = 2, PERCPU_HASH = 5, LRU_HASH = 9, RINGBUF = 27 };
enum { NO_PREALLOC = 1 };

#define MAP(name, kind, key_type, value_type, size, flags) \
	struct {                                           \
		int (*type)[kind];                         \
		int (*max_entries)[size];                  \
		int (*map_flags)[flags];                   \
		int (*key_size)[sizeof(key_type)];         \
		int (*value_size)[sizeof(value_type)];     \
	} name SEC(".maps")

#define RING(name, bytes)                  \
	struct {                           \
		int (*type)[RINGBUF];      \
		int (*max_entries)[bytes]; \
	} name SEC(".maps")

static void *(*const bpf_map_lookup_elem)(void *map, const void *key) = (void *)1;
static long (*const bpf_map_update_elem)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const bpf_map_delete_elem)(void *map, const void *key) = (void *)3;
static u64 (*const bpf_ktime_get_ns)(void) = (void *)5;
static u32 (*const bpf_get_smp_processor_id)(void) = (void *)8;
static u64 (*const bpf_get_current_pid_tgid)(void) = (void *)14;
static long (*const bpf_probe_read_kernel)(void *to, u32 size, const void *from) = (void *)113;
static long (*const bpf_ringbuf_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;

/* The kernel lends its tracing helpers only to programs that say this. */
char licence[] SEC("license") = "GPL";
