/*
 * Sends a datagram from one `roce` group to another, which has a well-known number.
 *
 *	cc roce-hello.c -o roce-hello $(pkg-config --cflags --libs libusnic)
 *	usnicctl run -- ./roce-hello
 */
#include <err.h>
#include <stdio.h>
#include <string.h>
#include <usnic/usnic.h>

enum {
	WELL_KNOWN = 7000,
	IPV4_GID = 1,
	PATIENCE_MS = 10000
};

static void check(int result)
{
	if (result < 0)
		errx(1, "%s", usnic_last_error());
}

/* With 0, a number is allocated. */
static struct usnic_group *start_group(struct usnic_pd *pd, uint32_t number)
{
	const struct usnic_resource_spec resources = { .wqs = 1, .rqs = 1, .cqs = 1 };
	const struct usnic_transport_spec transport = { .transport = USNIC_TRANSPORT_ROCE,
							.number = number };
	struct usnic_group *group;

	check(usnic_group_create(pd, &resources, &transport, &group));
	check(usnic_group_modify(group, USNIC_GROUP_INIT, NULL));
	check(usnic_group_modify(group, USNIC_GROUP_RTR, NULL));
	check(usnic_group_modify(group, USNIC_GROUP_RTS, NULL));
	return group;
}

static struct usnic_completion complete(struct usnic_group *group)
{
	struct usnic_completion done;

	check(usnic_wait(group, 0, PATIENCE_MS));
	check(usnic_poll(group, 0, &done, 1));
	if (done.status)
		errx(1, "the request failed: %s", strerror(-done.status));
	return done;
}

int main(void)
{
	char buffer[64], source[USNIC_ADDRESS_TEXT_SIZE];
	const struct usnic_recv recv = { .data = buffer, .length = sizeof(buffer) };
	struct usnic_send send = { .data = "hello", .length = 5, .to.number = WELL_KNOWN };
	struct usnic_group *server, *client;
	struct usnic_completion received;
	struct usnic_context *context;
	struct usnic_pd *pd;

	check(usnic_open(NULL, &context));
	check(usnic_pd_alloc(context, &pd));
	server = start_group(pd, WELL_KNOWN);
	client = start_group(pd, 0);

	/* A datagram that finds no receive is dropped. */
	check(usnic_post_recv(server, 0, &recv, 1));
	check(usnic_query_gid(context, IPV4_GID, &send.to.ip));
	check(usnic_post_send(client, 0, &send, 1));
	complete(client);
	received = complete(server);

	check(usnic_address_format(&received.peer, source, sizeof(source)));
	printf("%u got \"%.*s\" from %s\n", received.flow, (int)received.length, buffer, source);
	usnic_close(context);
	return 0;
}
