/* The service's users: sends each request when it is due, whether or not earlier ones were answered.
 *
 *   client ADDRESS PORT SCHEDULE OUTPUT  REQUEST REPLY_BYTES  [REQUEST REPLY_BYTES]...
 *
 * SCHEDULE holds two doubles for each request: when it is due, and which REQUEST it is. OUTPUT gets one: when
 * its reply was whole, or infinity. Times are seconds from a moment of the monotonic clock, read from stdin.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <math.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define CONNECTIONS 16
#define PATIENCE 3.0 /* seconds after the last request */
#define RETRY 0.2

struct request { double due, kind; };
/* Request n goes over connection n % CONNECTIONS, so `oldest` and `got` say what each arriving byte answers. */
static struct { long oldest, got; double retry_at; } lanes[CONNECTIONS];
static struct pollfd sockets[CONNECTIONS];
static struct sockaddr_in server = {.sin_family = AF_INET};
static struct request *schedule;
static char **kinds;
static double *answered, origin;
static long sent;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9 - origin;
}

static void dial(int lane)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0);

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (connect(fd, (struct sockaddr *)&server, sizeof server) && errno != EINPROGRESS)
		err(1, "connect");
	sockets[lane] = (struct pollfd){fd, POLLOUT};
}

/* Whatever still waits there is never answered. */
static void hang_up(int lane)
{
	close(sockets[lane].fd);
	sockets[lane].fd = -1;
	sockets[lane].events = 0;
	lanes[lane].got = 0;
	lanes[lane].retry_at = now() + RETRY;
}

static void ask(long number)
{
	int lane = number % CONNECTIONS;
	const char *text = kinds[2 * (int)schedule[number].kind];

	if (sockets[lane].fd < 0 && now() >= lanes[lane].retry_at)
		dial(lane);
	if (sockets[lane].events == POLLIN && send(sockets[lane].fd, text, strlen(text), MSG_NOSIGNAL) != strlen(text))
		hang_up(lane);
}

static void listen_to(int lane)
{
	static char data[1 << 16];
	long size, at = 0;

	if (sockets[lane].revents == POLLOUT) {
		sockets[lane].events = POLLIN;
		lanes[lane].oldest = sent + (lane - sent % CONNECTIONS + CONNECTIONS) % CONNECTIONS;
		return;
	}
	if ((size = recv(sockets[lane].fd, data, sizeof data, 0)) <= 0)
		return hang_up(lane);
	for (double time = now(); at < size;) {
		long *oldest = &lanes[lane].oldest, *got = &lanes[lane].got, missing;

		if (*oldest >= sent || (!*got && data[at] == '-')) /* Redis's mark for an error */
			return hang_up(lane);
		missing = atol(kinds[2 * (int)schedule[*oldest].kind + 1]) - *got;
		if (missing > size - at) {
			*got += size - at;
			return;
		}
		at += missing;
		answered[*oldest] = time;
		*oldest += CONNECTIONS;
		*got = 0;
	}
}

static void wait_until(double time)
{
	double left = fmax(0, time - now());
	struct timespec timeout = {left, fmod(left, 1) * 1e9};

	if (ppoll(sockets, CONNECTIONS, &timeout, NULL) > 0)
		for (int lane = 0; lane < CONNECTIONS; lane++)
			if (sockets[lane].revents)
				listen_to(lane);
}

static int is_waiting(long count)
{
	for (int lane = 0; lane < CONNECTIONS; lane++)
		if (sockets[lane].events == POLLIN && lanes[lane].oldest < count)
			return 1;
	return 0;
}

int main(int argc, char **argv)
{
	FILE *input, *output;
	struct stat about;
	long count;

	if (argc < 7)
		errx(2, "usage: client ADDRESS PORT SCHEDULE OUTPUT REQUEST REPLY_BYTES...");
	if (!(input = fopen(argv[3], "r")) || !(output = fopen(argv[4], "w")) || fstat(fileno(input), &about))
		err(1, "%s or %s", argv[3], argv[4]);
	count = about.st_size / sizeof *schedule;
	schedule = malloc(about.st_size);
	answered = malloc(count * sizeof *answered);
	if (!count || fread(schedule, sizeof *schedule, count, input) != count)
		errx(1, "cannot read %s", argv[3]);
	for (long number = 0; number < count; number++)
		answered[number] = INFINITY;
	kinds = argv + 5;
	server.sin_addr.s_addr = inet_addr(argv[1]);
	server.sin_port = htons(atoi(argv[2]));
	prctl(PR_SET_TIMERSLACK, 1);
	mlockall(MCL_CURRENT); /* users are on other machines, which memory pressure here does not reach */
	for (int lane = 0; lane < CONNECTIONS; lane++)
		dial(lane);
	if (scanf("%lf", &origin) != 1)
		errx(1, "no starting time");
	while (sent < count) {
		wait_until(schedule[sent].due);
		while (sent < count && schedule[sent].due <= now())
			ask(sent++);
	}
	while (is_waiting(count) && now() < schedule[count - 1].due + PATIENCE)
		wait_until(now() + RETRY);
	return fwrite(answered, sizeof *answered, count, output) != count || fclose(output);
}
