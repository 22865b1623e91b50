/*
 * The floor under RoCEv2: bare UDP between two hosts, polled, with GSO and GRO, and with no
 * checks, no copies beyond the kernel's, and no recovery. The side without SERVER starts first.
 *
 *     udp latency|bandwidth SIZE COUNT SEGMENT PORT [SERVER]
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <netinet/udp.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <time.h>

#include "tests/bench/arguments.h"

enum {
	/* What one send can carry. */
	BUNDLE_BYTES = 65000,
	BUNDLE_SEGMENTS = 60,
	/* Bytes in flight, which the receiver's buffer holds with room to spare. */
	WINDOW = 1 << 20,
	SOCKET_BUFFER = 8 * WINDOW,
	MESSAGE_MAX = 1 << 20,
};

static char memory[MESSAGE_MAX + BUNDLE_BYTES];
static long size, count, segment;
static int fd;

static double now(void)
{
	struct timespec t;

	clock_gettime(CLOCK_MONOTONIC, &t);
	return t.tv_sec + t.tv_nsec * 1e-9;
}

static void put(const void *bytes, long length)
{
	if (send(fd, bytes, length, 0) != length)
		err(1, "send");
}

static long get(void *bytes, long room)
{
	ssize_t length;

	while ((length = recv(fd, bytes, room, MSG_DONTWAIT)) < 0)
		if (errno != EAGAIN)
			err(1, "recv");
	return length;
}

static int compare(const void *a, const void *b)
{
	return (*(const double *)a > *(const double *)b) -
	       (*(const double *)a < *(const double *)b);
}

/* The median of half a round trip, as perftest gives it. */
static void ping(void)
{
	double *times = calloc(count, sizeof(*times));

	if (!times)
		err(1, "cannot allocate the samples");
	for (long i = 0; i < count; i++) {
		double start = now();

		put(memory, size);
		get(memory, size);
		times[i] = now() - start;
	}
	qsort(times, count, sizeof(*times), compare);
	printf("%.4f us\n", times[count / 2] / 2 * 1e6);
	free(times);
}

static void pong(void)
{
	for (long i = 0; i < count; i++)
		put(memory, get(memory, size));
}

static void produce(void)
{
	long bundle = MIN(BUNDLE_BYTES / segment, BUNDLE_SEGMENTS) * segment;
	long total = size * count, sent = 0, arrived = 0;
	double start = now();

	while (arrived < total) {
		long length = MIN(bundle, total - sent);

		if (length && sent - arrived < WINDOW) {
			put(memory + sent % size, length);
			sent += length;
		} else {
			get(&arrived, sizeof(arrived));
		}
	}
	printf("%.4f GB/s\n", total / (now() - start) / 1e9);
}

static void consume(void)
{
	long total = size * count, arrived = 0, reported = 0;

	while (arrived < total) {
		arrived += get(memory + arrived % size, BUNDLE_BYTES);
		if (arrived == total || arrived - reported >= WINDOW / 4) {
			put(&arrived, sizeof(arrived));
			reported = arrived;
		}
	}
}

static void set_option(int level, int name, int value)
{
	if (setsockopt(fd, level, name, &value, sizeof(value)) < 0)
		err(1, "setsockopt %d", name);
}

/* The client sends an empty datagram, from which the server learns its address. */
static void meet(long port, const char *server)
{
	struct sockaddr_in address = { .sin_family = AF_INET, .sin_port = htons(port) };
	socklen_t length = sizeof(address);

	if (server) {
		if (inet_pton(AF_INET, server, &address.sin_addr) != 1)
			errx(2, "\"%s\" is not an IPv4 address", server);
	} else {
		if (bind(fd, (struct sockaddr *)&address, length) < 0)
			err(1, "bind");
		puts("listening");
		fflush(stdout);
		if (recvfrom(fd, memory, 1, 0, (struct sockaddr *)&address, &length) < 0)
			err(1, "recvfrom");
	}
	if (connect(fd, (struct sockaddr *)&address, length) < 0)
		err(1, "connect");
	if (server)
		put(memory, 0);
}

int main(int argc, char **argv)
{
	bool latency = argc > 1 && !strcmp(argv[1], "latency");
	bool client = argc == 7;

	if ((argc != 6 && !client) || (!latency && strcmp(argv[1], "bandwidth") != 0))
		errx(2, "usage: udp latency|bandwidth SIZE COUNT SEGMENT PORT [SERVER]");
	segment = parse(argv[4], BUNDLE_BYTES);
	size = parse(argv[2], latency ? segment : MESSAGE_MAX);
	count = parse(argv[3], INT32_MAX);
	memset(memory, 7, sizeof(memory));

	fd = socket(AF_INET, SOCK_DGRAM, 0);
	if (fd < 0)
		err(1, "socket");
	set_option(SOL_SOCKET, SO_RCVBUFFORCE, SOCKET_BUFFER);
	set_option(SOL_SOCKET, SO_SNDBUFFORCE, SOCKET_BUFFER);
	set_option(SOL_UDP, UDP_SEGMENT, (int)segment);
	set_option(SOL_UDP, UDP_GRO, 1);
	meet(parse(argv[5], UINT16_MAX), argv[6]);
	if (latency)
		(client ? ping : pong)();
	else
		(client ? produce : consume)();
	return 0;
}
