/* A service's users, on loopback. Each request is timed from when it was due, also if it had to wait for a connection.
 *
 *   client PORT tcp|tls CONNECTIONS SCRIPT OUTPUT RATE SHORTEST LONGEST
 *
 * RATE requests a second fall due at random; unless LONGEST is 0, only in one burst a second, of SHORTEST to LONGEST
 * seconds. With a RATE of 0, each follows SHORTEST seconds after the last one's reply.
 * SCRIPT holds strings, each after its length in 4 bytes: how every reply ends, a greeting that may be empty, and the
 * requests to choose from. OUTPUT gets two doubles for each request: when it was due by the monotonic clock, and how
 * long it took.
 */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <math.h>
#include <netinet/tcp.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <time.h>
#include <unistd.h>

#define MOST 64
#define STRINGS 65536

static struct { int size; char *text; } strings[STRINGS], *ending = strings, *greeting = strings + 1;
static struct { SSL *tls; double due; char last[16]; } lanes[MOST];
static struct pollfd sockets[MOST];
static int count;

static double now(void)
{
	struct timespec time;

	clock_gettime(CLOCK_MONOTONIC, &time);
	return time.tv_sec + time.tv_nsec / 1e9;
}

static void ask(int lane, int string)
{
	int size = strings[string].size;
	char *text = strings[string].text;

	if ((lanes[lane].tls ? SSL_write(lanes[lane].tls, text, size) : write(sockets[lane].fd, text, size)) != size)
		err(1, "send");
	memset(lanes[lane].last, 0, sizeof lanes[lane].last);
}

/* Tells whether the reply is whole. */
static int hear(int lane)
{
	static char data[16 + (1 << 16)];
	int size = lanes[lane].tls ? SSL_read(lanes[lane].tls, data + 16, 1 << 16) : read(sockets[lane].fd, data + 16, 1 << 16);

	if (size <= 0)
		errx(1, "the service closed a connection");
	memcpy(data, lanes[lane].last, 16);
	memcpy(lanes[lane].last, data + size, 16);
	return !memcmp(data + 16 + size - ending->size, ending->text, ending->size);
}

static void dial(int lane, int port, SSL_CTX *context)
{
	struct sockaddr_in server = {AF_INET, htons(port), {htonl(INADDR_LOOPBACK)}};
	int fd = socket(AF_INET, SOCK_STREAM, 0);

	setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
	if (connect(fd, (struct sockaddr *)&server, sizeof server))
		err(1, "connect");
	sockets[lane] = (struct pollfd){fd, POLLIN};
	if (context && (!SSL_set_fd(lanes[lane].tls = SSL_new(context), fd) || SSL_connect(lanes[lane].tls) != 1))
		errx(1, "no TLS");
	for (int string = 1 + !greeting->size; string < 3; string++)
		for (ask(lane, string); !hear(lane);)
			;
}

static double after(double due, double rate, double shortest, double longest)
{
	static double burst_ends;

	due -= log(1 - drand48()) / rate;
	if (longest && due > burst_ends) {
		due = floor(due) + 1 + drand48() * (1 - longest) / 2;
		burst_ends = due + shortest + drand48() * (longest - shortest);
	}
	return due;
}

int main(int argc, char **argv)
{
	FILE *script, *output;
	SSL_CTX *context;
	double rate, due, flushed = 0;
	int connections;

	if (argc != 9 || (connections = atoi(argv[3])) > MOST)
		errx(2, "usage: client PORT tcp|tls CONNECTIONS SCRIPT OUTPUT RATE SHORTEST LONGEST");
	if (!(script = fopen(argv[4], "r")) || !(output = fopen(argv[5], "w")))
		err(1, "%s or %s", argv[4], argv[5]);
	for (; count < STRINGS && fread(&strings[count].size, 4, 1, script); count++)
		if (fread(strings[count].text = malloc(strings[count].size), 1, strings[count].size, script) != strings[count].size)
			errx(1, "%s is cut short", argv[4]);
	context = strcmp(argv[2], "tls") ? NULL : SSL_CTX_new(TLS_client_method());
	for (int lane = 0; lane < connections; lane++)
		dial(lane, atoi(argv[1]), context);
	prctl(PR_SET_TIMERSLACK, 1);
	rate = atof(argv[6]);
	for (due = now();;) {
		int lane = 0;
		double left;

		while (lane < connections && lanes[lane].due)
			lane++;
		left = lane == connections ? 1 : due - now();
		if (left <= 0) {
			lanes[lane].due = rate ? due : now();
			ask(lane, 2 + lrand48() % (count - 2));
			due = rate ? after(due, rate, atof(argv[7]), atof(argv[8])) : 0;
			continue;
		}
		if (ppoll(sockets, connections, &(struct timespec){left, fmod(left, 1) * 1e9}, NULL) <= 0)
			continue;
		for (lane = 0; lane < connections; lane++) {
			if (sockets[lane].revents && hear(lane)) {
				double record[2] = {lanes[lane].due, now() - lanes[lane].due};

				fwrite(record, sizeof record, 1, output);
				lanes[lane].due = 0;
				due = rate ? due : now() + atof(argv[7]);
				if (record[0] > flushed + 0.25 && !fflush(output))
					flushed = record[0];
			}
		}
	}
}
