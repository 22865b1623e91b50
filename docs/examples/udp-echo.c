/*
 * Sends UDP datagrams back to whoever sent them, through a `udp` group.
 *
 *	cc udp-echo.c -o udp-echo $(pkg-config --cflags --libs libusnic)
 *	usnicctl run -- ./udp-echo 127.0.0.1 &
 *	usnicctl ping 127.0.0.1:PORT
 */
#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
#include <usnic/usnic.h>

enum {
	BUFFERS = 64,
	BUFFER_SIZE = 2048
};

/* A request's id is the index of its buffer. */
static char buffers[BUFFERS][BUFFER_SIZE];

static int check(int result)
{
	if (result < 0)
		errx(1, "%s", usnic_last_error());
	return result;
}

/* Port 0 has the system pick one. */
static int bind_socket(const char *ip)
{
	struct sockaddr_in address = { .sin_family = AF_INET };
	int fd = socket(AF_INET, SOCK_DGRAM, 0);

	if (inet_pton(AF_INET, ip, &address.sin_addr) != 1)
		errx(2, "\"%s\" is not an IPv4 address", ip);
	if (fd < 0 || bind(fd, (struct sockaddr *)&address, sizeof(address)) < 0)
		err(1, "cannot bind %s", ip);
	return fd;
}

static void offer(struct usnic_group *group, uint64_t id)
{
	const struct usnic_recv recv = { .id = id, .data = buffers[id], .length = BUFFER_SIZE };

	check(usnic_post_recv(group, 0, &recv, 1));
}

/* The queues have a place for every buffer, so a post is never cut short. */
static void echo(struct usnic_group *group)
{
	struct usnic_completion done[BUFFERS];
	struct usnic_send sends[BUFFERS];
	unsigned int send_count = 0;
	int count = check(usnic_poll(group, 0, done, BUFFERS));

	for (int i = 0; i < count; i++) {
		if (done[i].status)
			warnx("a datagram is lost: %s", strerror(-done[i].status));
		if (done[i].kind == USNIC_COMPLETION_RECV && !done[i].status)
			sends[send_count++] = (struct usnic_send){ .id = done[i].id,
								   .data = buffers[done[i].id],
								   .length = done[i].length,
								   .to = done[i].peer };
		else
			offer(group, done[i].id);
	}
	if (send_count)
		check(usnic_post_send(group, 0, sends, send_count));
}

int main(int argc, char **argv)
{
	const struct usnic_resource_spec resources = { .wqs = 1, .rqs = 1, .cqs = 1 };
	struct usnic_transport_spec transport = { .transport = USNIC_TRANSPORT_UDP };
	struct usnic_context *context;
	struct usnic_group_info info;
	struct usnic_group *group;
	struct usnic_pd *pd;

	if (argc != 2)
		errx(2, "usage: udp-echo ADDRESS");
	check(usnic_open(NULL, &context));
	check(usnic_pd_alloc(context, &pd));
	transport.socket = bind_socket(argv[1]);
	check(usnic_group_create(pd, &resources, &transport, &group));
	/* The group keeps the port. */
	close(transport.socket);

	check(usnic_group_modify(group, USNIC_GROUP_INIT, NULL));
	for (uint64_t id = 0; id < BUFFERS; id++)
		offer(group, id);
	check(usnic_group_modify(group, USNIC_GROUP_RTR, NULL));
	check(usnic_group_modify(group, USNIC_GROUP_RTS, NULL));
	check(usnic_group_query(group, &info));
	printf("echoing on %s:%u\n", argv[1], info.qpn);
	fflush(stdout);

	while (info.state != USNIC_GROUP_ERR) {
		check(usnic_wait(group, 0, -1));
		echo(group);
		check(usnic_group_query(group, &info));
	}
	usnic_close(context);
	errx(1, "the group has failed");
}
