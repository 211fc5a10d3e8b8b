/* One slot of a batch scheduler: runs equal jobs one after another, each as a process, until one fails.
 *
 *   jobs LOG cpu ROUNDS              hashes
 *   jobs LOG memory MIB SECONDS      builds a table, and looks things up in it for that long
 *   jobs LOG disk DEVICE READS       random direct reads, 32 at a time
 *   jobs LOG net ADDRESS PORT BYTES  uploads
 *   jobs LOG sink PORT               no job: the other end of the uploads
 *
 * Each finished job adds a line to LOG: its kind, and the time on the monotonic clock.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <linux/aio_abi.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define MIB (1L << 20)
#define DEPTH 32
#define DRIVE_PAGES (1 << 18)

static char buffer[DEPTH * PAGE] __attribute__((aligned(PAGE)));
static volatile unsigned long result;
static int shared; /* the drive or the connection, which outlasts each job */
static aio_context_t queue;

static void hash(long rounds)
{
	unsigned long state = getpid();

	while (rounds--)
		state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9 + buffer[state % sizeof buffer];
	result = state;
}

/* The time is counted in steps, so a job that is stalled takes longer. */
static void look_up(long mib, double seconds)
{
	char *table = mmap(NULL, mib * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (table == MAP_FAILED)
		err(1, "mmap");
	for (long at = 0; at < mib * MIB; at += PAGE) {
		table[at] = 1;
		if (at % (8 * MIB) == 0)
			usleep(100000);
	}
	for (int step = 0; step < seconds * 4; step++) {
		for (int each = 0; each < 100; each++)
			result += table[random() % (mib * MIB)];
		usleep(250000);
	}
}

static void scan(long reads)
{
	struct io_event events[DEPTH];
	long started = 0, ended = 0, count;

	if (syscall(SYS_io_setup, DEPTH, &queue))
		err(1, "io_setup");
	while (ended < reads) {
		for (; started < reads && started - ended < DEPTH; started++) {
			struct iocb read = {.aio_fildes = shared, .aio_lio_opcode = IOCB_CMD_PREAD, .aio_nbytes = PAGE};
			struct iocb *list = &read;

			read.aio_buf = (unsigned long)buffer + started % DEPTH * PAGE;
			read.aio_offset = random() % DRIVE_PAGES * PAGE;
			if (syscall(SYS_io_submit, queue, 1, &list) != 1)
				err(1, "io_submit");
		}
		if ((count = syscall(SYS_io_getevents, queue, 1, DEPTH, events, NULL)) < 0)
			err(1, "io_getevents");
		for (ended += count; count--;)
			if (events[count].res != PAGE)
				errx(1, "a read failed");
	}
}

static void upload(long bytes)
{
	for (long sent; bytes > 0; bytes -= sent)
		if ((sent = send(shared, buffer, bytes < sizeof buffer ? bytes : sizeof buffer, 0)) < 0)
			err(1, "send");
}

static int tcp(const char *address, const char *port, int (*attach)(int, __CONST_SOCKADDR_ARG, socklen_t))
{
	struct sockaddr_in place = {AF_INET, htons(atoi(port)), {inet_addr(address)}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	/* A job counts as finished once its last byte is in this buffer. */
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){sizeof buffer}, sizeof(int));
	if (attach(fd, (struct sockaddr *)&place, sizeof place))
		err(1, "%s port %s", address, port);
	return fd;
}

static int sink(const char *port)
{
	int listener = tcp("0.0.0.0", port, bind), fd;

	signal(SIGCHLD, SIG_IGN);
	setsockopt(listener, SOL_SOCKET, SO_RCVLOWAT, &(int){1 << 15}, sizeof(int));
	listen(listener, 16);
	while ((fd = accept(listener, NULL, NULL)) >= 0) {
		if (!fork()) {
			while (recv(fd, buffer, sizeof buffer, MSG_TRUNC) > 0)
				;
			return 0;
		}
		close(fd);
	}
	err(1, "accept");
}

static void job(const char *kind, char **arguments)
{
	srandom(getpid());
	if (!strcmp(kind, "cpu"))
		hash(atol(arguments[0]));
	else if (!strcmp(kind, "memory"))
		look_up(atol(arguments[0]), atof(arguments[1]));
	else if (!strcmp(kind, "disk"))
		scan(atol(arguments[1]));
	else if (!strcmp(kind, "net"))
		upload(atol(arguments[2]));
	else
		errx(2, "there are no %s jobs", kind);
}

int main(int argc, char **argv)
{
	struct timespec time;
	int log, status;

	if (argc < 4)
		errx(2, "usage: jobs LOG KIND ARGUMENT...");
	if (!strcmp(argv[2], "sink"))
		return sink(argv[3]);
	if ((log = open(argv[1], O_WRONLY | O_APPEND)) < 0)
		err(1, "%s", argv[1]);
	if (!strcmp(argv[2], "disk") && (shared = open(argv[3], O_RDONLY | O_DIRECT)) < 0)
		err(1, "%s", argv[3]);
	if (!strcmp(argv[2], "net"))
		shared = tcp(argv[3], argv[4], connect);
	for (;;) {
		if (!fork()) {
			job(argv[2], argv + 3);
			_exit(0);
		}
		if (wait(&status) < 0 || status)
			return 1;
		clock_gettime(CLOCK_MONOTONIC, &time);
		dprintf(log, "%s %.3f\n", argv[2], time.tv_sec + time.tv_nsec / 1e9);
	}
}
