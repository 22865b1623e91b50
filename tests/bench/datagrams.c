/*
 * Datagrams a second, counted at the receiver: through a `udp` group, or with one sendto() and one
 * recv() for each. The sender does not wait for the receiver, which polls, and starts first.
 *
 *     datagrams group|plain SIZE COUNT OWN-ADDRESS [RECEIVER:PORT]
 */
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <usnic/usnic.h>

#include "common/util.h"

#include "tests/bench/arguments.h"

enum {
	BATCH = 64,
	DATAGRAM_MAX = 9000,
	/* The system's limit may grant less, to both contenders alike. */
	SOCKET_BUFFER = 4 << 20,
};

/* So long a silence is the end. */
#define SILENCE (300 * NSEC_PER_MSEC)

static char buffers[BATCH][DATAGRAM_MAX];
static uint32_t size;
static int fd;
static struct usnic_group *group;
static struct usnic_address receiver;

static int check(int result)
{
	if (result < 0)
		errx(1, "%s", usnic_last_error());
	return result;
}

static void send_plain(long count)
{
	const struct sockaddr_in to = { .sin_family = AF_INET,
					.sin_port = htons(receiver.number),
					.sin_addr.s_addr = receiver.ip.s6_addr32[3] };

	for (long i = 0; i < count; i++)
		if (sendto(fd, buffers[i % BATCH], size, 0, (const struct sockaddr *)&to,
			   sizeof(to)) < 0)
			err(1, "sendto");
}

static int take_plain(void)
{
	static unsigned int next;
	ssize_t length = recv(fd, buffers[next++ % BATCH], size, MSG_DONTWAIT | MSG_TRUNC);

	if (length < 0 && errno != EAGAIN)
		err(1, "recv");
	if (length >= 0 && length != size)
		errx(1, "a datagram has %zd bytes", length);
	return length >= 0;
}

static int poll_group(struct usnic_completion done[static BATCH])
{
	int count = check(usnic_poll(group, 0, done, BATCH));

	for (int i = 0; i < count; i++)
		if (done[i].status || done[i].length != size)
			errx(1, "a datagram has %u bytes: %s", done[i].length,
			     strerror(-done[i].status));
	return count;
}

static void send_group(long count)
{
	struct usnic_completion done[BATCH];
	struct usnic_send sends[BATCH];

	for (int i = 0; i < BATCH; i++)
		sends[i] =
			(struct usnic_send){ .data = buffers[i], .length = size, .to = receiver };
	for (long posted = 0, completed = 0; completed < count; completed += poll_group(done))
		if (posted < count)
			posted +=
				check(usnic_post_send(group, 0, sends, MIN(BATCH, count - posted)));
}

/* Receives complete in order, so the next buffers are the ones that have come free. */
static void offer(int count)
{
	static unsigned int next;
	struct usnic_recv recvs[BATCH];

	for (int i = 0; i < count; i++)
		recvs[i] = (struct usnic_recv){ .data = buffers[next++ % BATCH], .length = size };
	if (count && check(usnic_post_recv(group, 0, recvs, count)) != count)
		errx(1, "the RQ is full");
}

static int take_group(void)
{
	struct usnic_completion done[BATCH];
	int count = poll_group(done);

	offer(count);
	return count;
}

/* The clock starts after the first arrivals, and is not read while more are waiting. */
static void count_arrivals(int (*take)(void))
{
	uint64_t first, last;
	long arrived = 0, timed = 0;

	while (!take())
		;
	first = last = monotonic_ns();
	for (;;) {
		int count = take();

		arrived += count;
		if (count)
			continue;
		if (timed != arrived)
			last = monotonic_ns();
		else if (monotonic_ns() - last > SILENCE)
			break;
		timed = arrived;
	}
	if (!arrived)
		errx(1, "too few datagrams arrived");
	printf("%.4f Mmsg/s\n", 1e3 * (double)arrived / (double)(last - first));
}

/* Returns the port. */
static unsigned int bind_socket(const char *ip)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	socklen_t length = sizeof(address);
	const int room = SOCKET_BUFFER;

	if (inet_pton(AF_INET, ip, &address.sin_addr) != 1)
		errx(2, "\"%s\" is not an IPv4 address", ip);
	fd = socket(AF_INET, SOCK_DGRAM, 0);
	if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_RCVBUF, &room, sizeof(room)) < 0 ||
	    bind(fd, (struct sockaddr *)&address, length) < 0 ||
	    getsockname(fd, (struct sockaddr *)&address, &length) < 0)
		err(1, "cannot bind %s", ip);
	return ntohs(address.sin_port);
}

static void start_group(struct usnic_context *context)
{
	const struct usnic_resource_spec resources = {
		.wqs = 1, .rqs = 1, .cqs = 1, .wq_size = BATCH, .rq_size = BATCH
	};
	const struct usnic_transport_spec transport = { .transport = USNIC_TRANSPORT_UDP,
							.socket = fd };
	struct usnic_pd *pd;

	check(usnic_pd_alloc(context, &pd));
	check(usnic_group_create(pd, &resources, &transport, &group));
	check(usnic_group_modify(group, USNIC_GROUP_INIT, NULL));
	offer(BATCH);
	check(usnic_group_modify(group, USNIC_GROUP_RTR, NULL));
	check(usnic_group_modify(group, USNIC_GROUP_RTS, NULL));
}

int main(int argc, char **argv)
{
	bool grouped = argc > 1 && !strcmp(argv[1], "group");
	struct usnic_context *context = NULL;
	unsigned int port;
	long count;

	if ((argc != 5 && argc != 6) || (!grouped && strcmp(argv[1], "plain") != 0))
		errx(2, "usage: datagrams group|plain SIZE COUNT OWN-ADDRESS [RECEIVER:PORT]");
	size = parse(argv[2], DATAGRAM_MAX);
	count = parse(argv[3], INT32_MAX);
	memset(buffers, 7, sizeof(buffers));
	port = bind_socket(argv[4]);
	if (grouped) {
		check(usnic_open(NULL, &context));
		start_group(context);
	}
	if (argc == 6) {
		check(usnic_address_parse(argv[5], &receiver));
		(grouped ? send_group : send_plain)(count);
	} else {
		printf("%s:%u listening\n", argv[4], port);
		fflush(stdout);
		count_arrivals(grouped ? take_group : take_plain);
	}
	usnic_close(context);
	return 0;
}
