/* A service that looks things up, with a thread for each connection. Any bytes are a request, and it answers "ok\n".
 *
 *   table PORT memory KIB READS    follows so many pointers through a table
 *   table PORT compute ROUNDS      hashes, and touches no memory
 *   table PORT disk DEVICE READS   reads so many random pages, past the page cache
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PAGE 4096
#define DRIVE_PAGES (1 << 18)

static struct line { struct line *next; char rest[56]; } *table;
static long lines, work;
static int drive = -1;

/* One cycle through all lines, so that no prefetcher can help. */
static void fill(long kib)
{
	table = aligned_alloc(PAGE, kib << 10);
	lines = (kib << 10) / sizeof *table;
	for (long n = 0; n < lines; n++)
		table[n].next = &table[n];
	for (long n = lines - 1; n > 0; n--) {
		struct line *other = &table[random() % n], *next = other->next;

		other->next = table[n].next;
		table[n].next = next;
	}
}

static void *serve(void *connection)
{
	char page[PAGE] __attribute__((aligned(PAGE)));
	int fd = (long)connection;
	volatile unsigned long result;

	while (read(fd, page, sizeof page) > 0) {
		unsigned long state = random();
		struct line *at = table ? &table[state % lines] : NULL;

		for (long n = 0; n < work; n++) {
			if (table)
				at = at->next;
			else if (drive < 0)
				state = (state ^ state >> 29) * 0xbf58476d1ce4e5b9;
			else if (pread(drive, page, PAGE, random() % DRIVE_PAGES * PAGE) != PAGE)
				err(1, "pread");
		}
		result = state + (unsigned long)at;
		send(fd, "ok\n", 3, MSG_NOSIGNAL);
	}
	close(fd);
	return (void *)result;
}

int main(int argc, char **argv)
{
	struct sockaddr_in place = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
	int listener = socket(AF_INET, SOCK_STREAM, 0);
	pthread_t thread;

	if (argc < 4)
		errx(2, "usage: table PORT KIND ARGUMENT...");
	work = atol(argv[argc - 1]);
	if (!strcmp(argv[2], "memory"))
		fill(atol(argv[3]));
	if (!strcmp(argv[2], "disk") && (drive = open(argv[3], O_RDONLY | O_DIRECT)) < 0)
		err(1, "%s", argv[3]);
	place.sin_port = htons(atoi(argv[1]));
	setsockopt(listener, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (bind(listener, (struct sockaddr *)&place, sizeof place) || listen(listener, 64))
		err(1, "port %s", argv[1]);
	for (long fd; (fd = accept(listener, NULL, NULL)) >= 0; pthread_detach(thread))
		if (pthread_create(&thread, NULL, serve, (void *)fd))
			errx(1, "cannot start a thread");
	err(1, "accept");
}
