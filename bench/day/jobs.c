/* The day's batch work. A worker runs equal jobs one after another, each as a process, until its shift is over.
 *
 *   jobs LOG NAME SECONDS hash                       computes
 *   jobs LOG NAME SECONDS flood MIB                  passes over memory, which empties the caches
 *   jobs LOG NAME SECONDS scan DEVICE READS          random direct reads, 32 at a time
 *   jobs LOG NAME SECONDS upload ADDRESS PORT BYTES
 *   jobs LOG table MIB SECONDS [SOCKET]              one job, which builds a table and looks things up in it
 *   jobs LOG sink PORT                               no job: the other end of the uploads
 *
 * Each finished job adds a line to LOG: its kind, the time on the monotonic clock, and its size. A worker also
 * notes when it came and left.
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
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define PAGE 4096
#define MIB (1L << 20)
#define HASH_ROUNDS 20000000
#define FLOOD_MIB 512
#define DEPTH 32
#define DRIVE_PAGES (1 << 18)

static char buffer[DEPTH * PAGE] __attribute__((aligned(PAGE)));
static volatile unsigned long result;
static int shared; /* the drive or the connection, which outlasts each job */
static aio_context_t queue;
static volatile char *flooded;
static int notes;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void hash(long rounds)
{
	unsigned long state = getpid();

	while (rounds--)
		state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9 + buffer[state % sizeof buffer];
	result = state;
}

static void flood(long mib)
{
	for (long passed = 0; passed < FLOOD_MIB; passed += mib)
		for (long at = 0; at < mib * MIB; at += 64)
			flooded[at]++;
}

/* What `colodctl run --memory` does. That is a Python program, which takes an emulator most of a second to start. */
static void wait_for_room(const char *path, long mib)
{
	struct sockaddr_un place = {AF_UNIX};
	char body[200], since[40] = "null", *found;

	strncpy(place.sun_path, path, sizeof place.sun_path - 1);
	for (;;) {
		int fd = socket(AF_UNIX, SOCK_STREAM, 0);
		long size = sprintf(body, "{\"group\":\"batch\",\"memory\":%ld,\"wait\":true,\"since\":%s}", mib * MIB, since);

		if (connect(fd, (struct sockaddr *)&place, sizeof place))
			err(1, "%s", path);
		dprintf(fd, "POST /v1/jobs HTTP/1.1\r\nHost: localhost\r\nContent-Length: %ld\r\n\r\n%s", size, body);
		if ((size = recv(fd, buffer, sizeof buffer - 1, MSG_WAITALL)) < 0)
			err(1, "%s", path);
		close(fd);
		buffer[size] = 0;
		if (strncmp(buffer, "HTTP/1.1 200", 12))
			errx(1, "colod said: %s", buffer);
		if (!(found = strstr(buffer, "\"ask_in\":")))
			return;
		sscanf(strstr(buffer, "\"since\":"), "\"since\":%39[0-9.]", since);
		usleep(atof(strchr(found, ':') + 1) * 1e6);
	}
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

static int table(long mib, long seconds, const char *colod)
{
	if (colod)
		wait_for_room(colod, mib);
	close(STDOUT_FILENO); /* which says that it has started */
	look_up(mib, seconds);
	return dprintf(notes, "table %.3f %ld\n", now(), mib * seconds) < 0;
}

static void job(const char *kind, char **arguments)
{
	srandom(getpid());
	if (!strcmp(kind, "hash"))
		hash(HASH_ROUNDS);
	else if (!strcmp(kind, "flood"))
		flood(atol(arguments[0]));
	else if (!strcmp(kind, "scan"))
		scan(atol(arguments[1]));
	else if (!strcmp(kind, "upload"))
		upload(atol(arguments[2]));
	else
		errx(2, "there are no %s jobs", kind);
}

static int work(const char *name, double end, const char *kind, char **arguments)
{
	int computes = !strcmp(kind, "hash") || !strcmp(kind, "flood"), status;
	struct rusage used;

	dprintf(notes, "came %.3f %s\n", now(), name);
	if (!strcmp(kind, "scan") && (shared = open(arguments[0], O_RDONLY | O_DIRECT)) < 0)
		err(1, "%s", arguments[0]);
	if (!strcmp(kind, "upload"))
		shared = tcp(arguments[0], arguments[1], connect);
	if (!strcmp(kind, "flood"))
		flooded = mmap(NULL, atol(arguments[0]) * MIB, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	while (now() < end) {
		double before = (double)clock() / CLOCKS_PER_SEC;

		if (flooded) { /* a child would have to copy the memory */
			job(kind, arguments);
			dprintf(notes, "%s %.3f %.4f\n", kind, now(), (double)clock() / CLOCKS_PER_SEC - before);
			continue;
		}
		if (!fork()) {
			job(kind, arguments);
			_exit(0);
		}
		if (wait4(-1, &status, 0, &used) < 0 || status)
			return 1;
		timeradd(&used.ru_utime, &used.ru_stime, &used.ru_utime);
		dprintf(notes, "%s %.3f %.4f\n", kind, now(), computes ? used.ru_utime.tv_sec + used.ru_utime.tv_usec / 1e6 : 1);
	}
	return dprintf(notes, "left %.3f %s\n", now(), name) < 0;
}

int main(int argc, char **argv)
{
	if (argc == 4 && !strcmp(argv[2], "sink"))
		return sink(argv[3]);
	if (argc < 5)
		errx(2, "usage: jobs LOG NAME SECONDS KIND ARGUMENT...");
	if ((notes = open(argv[1], O_WRONLY | O_APPEND)) < 0)
		err(1, "%s", argv[1]);
	if (!strcmp(argv[2], "table"))
		return table(atol(argv[3]), atol(argv[4]), argv[5]);
	return work(argv[2], now() + atof(argv[3]), argv[4], argv + 5);
}
