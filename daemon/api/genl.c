#include "daemon/api/genl.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "common/util.h"
#include "daemon/api/genl_senders.h"
#include "daemon/config.h"
#include "daemon/log.h"

struct endpoint {
	/* -1 while the endpoint is off. */
	int socket;
	struct event *readable;
	struct genl_senders *senders;
};

static const struct sockaddr_nl our_address = { .nl_family = AF_NETLINK,
						.nl_pid = USNIC_GENL_PORT };

/* -EBADMSG for a datagram that is not from a process, or does not say from whom. */
static int receive(int socket, struct genl_request *request)
{
	union {
		struct cmsghdr header;
		char space[CMSG_SPACE(sizeof(struct ucred))];
	} control;
	struct sockaddr_nl source = { 0 };
	struct iovec vector = { request->data, sizeof(request->data) };
	struct msghdr message = {
		.msg_name = &source,
		.msg_namelen = sizeof(source),
		.msg_iov = &vector,
		.msg_iovlen = 1,
		.msg_control = &control,
		.msg_controllen = sizeof(control),
	};
	ssize_t received = recvmsg(socket, &message, MSG_DONTWAIT | MSG_TRUNC);
	const struct cmsghdr *header;

	if (received < 0)
		return -errno;
	header = CMSG_FIRSTHDR(&message);
	if (!source.nl_pid || !header || header->cmsg_level != SOL_SOCKET ||
	    header->cmsg_type != SCM_CREDENTIALS)
		return -EBADMSG;
	memcpy(&request->credentials, CMSG_DATA(header), sizeof(request->credentials));
	request->port = source.nl_pid;
	request->inbound = (struct inbound){ .size = received };
	return 0;
}

static void on_readable(evutil_socket_t socket, short what, void *argument)
{
	struct endpoint *endpoint = argument;
	struct genl_request request;

	(void)what;
	if (receive(socket, &request) == 0)
		genl_senders_take(endpoint->senders, &request);
}

static int make_socket(int *ret_socket, struct refusal *refusal)
{
	int fd = socket(AF_NETLINK, SOCK_RAW | SOCK_NONBLOCK | SOCK_CLOEXEC, NETLINK_GENERIC);

	if (fd < 0)
		return refuse(refusal, -errno, "cannot make a NETLINK_GENERIC socket: %m");
	*ret_socket = fd;
	return 0;
}

/*
 * Anyone may bind a port id, but sending to one takes CAP_NET_ADMIN over the network namespace.
 * Connecting is checked in the same way, and sends nothing.
 */
static int check_privilege(struct refusal *refusal)
{
	int probe = -1;
	int error = make_socket(&probe, refusal);

	if (!error &&
	    connect(probe, (const struct sockaddr *)&our_address, sizeof(our_address)) < 0)
		error = refuse(refusal, -errno,
			       "answering on NETLINK_GENERIC needs CAP_NET_ADMIN: %m");
	close_fd(&probe);
	return error;
}

static int bind_socket(struct endpoint *endpoint, struct refusal *refusal)
{
	const int buffer_size = USNIC_REPLY_SIZE_MAX;
	const int on = 1;
	int error = make_socket(&endpoint->socket, refusal);
	int fd = endpoint->socket;

	if (error)
		return error;
	if (setsockopt(fd, SOL_SOCKET, SO_PASSCRED, &on, sizeof(on)) < 0 ||
	    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &buffer_size, sizeof(buffer_size)) < 0)
		return refuse(refusal, -errno, "cannot set up the NETLINK_GENERIC socket: %m");
	if (bind(fd, (const struct sockaddr *)&our_address, sizeof(our_address)) == 0)
		return 0;
	if (errno == EADDRINUSE)
		return refuse(
			refusal, -EADDRINUSE,
			"another process holds NETLINK_GENERIC port id %d: \"ss -ap -f netlink\" names it",
			USNIC_GENL_PORT);
	return refuse(refusal, -errno, "cannot bind NETLINK_GENERIC port id %d: %m",
		      USNIC_GENL_PORT);
}

static void turn_off(struct endpoint *endpoint)
{
	if (endpoint->readable)
		event_free(endpoint->readable);
	genl_senders_destroy(endpoint->senders);
	close_fd(&endpoint->socket);
	*endpoint = (struct endpoint){ .socket = -1 };
}

static int watch_socket(struct endpoint *endpoint, struct daemon *daemon, struct refusal *refusal)
{
	endpoint->readable = event_new(daemon->loop, endpoint->socket, EV_READ | EV_PERSIST,
				       on_readable, endpoint);
	if (!endpoint->readable || event_add(endpoint->readable, NULL) < 0 ||
	    genl_senders_create(daemon->server, endpoint->socket, &endpoint->senders))
		return refuse(refusal, -ENOMEM, "there is no memory for the netlink endpoint");
	return 0;
}

static int turn_on(struct endpoint *endpoint, struct daemon *daemon, struct refusal *refusal)
{
	int error = check_privilege(refusal);

	endpoint->socket = instance_take_netlink(&daemon->instance);
	if (!error && endpoint->socket < 0)
		error = bind_socket(endpoint, refusal);
	if (!error)
		error = watch_socket(endpoint, daemon, refusal);
	if (error)
		turn_off(endpoint);
	else
		log_message(LOG_INFO, "answering on NETLINK_GENERIC port id %d", USNIC_GENL_PORT);
	return error;
}

static bool is_wanted(const struct daemon *daemon)
{
	if (daemon->config->netlink != CONFIG_NETLINK_AUTO)
		return daemon->config->netlink == CONFIG_NETLINK_ON;
	/* One that leaves when idle was started for a program, whatever its directory. */
	return daemon->instance.dir.kind == RUNTIME_SYSTEM && daemon->options.idle_seconds < 0;
}

static int reload(struct daemon *daemon, void *state, struct refusal *refusal)
{
	struct endpoint *endpoint = state;
	int error = 0;

	if (is_wanted(daemon) && endpoint->socket < 0)
		error = turn_on(endpoint, daemon, refusal);
	if (!error || daemon->config->netlink == CONFIG_NETLINK_ON)
		return error;
	/* Any user can take the port id first, and that must not keep the device from everyone. */
	log_message(error == -EPERM ? LOG_INFO : LOG_WARNING, "going on without netlink: %s",
		    refusal->text);
	return 0;
}

/* Once the port id is given up, anyone can take it. */
static void settle(struct daemon *daemon, void *state)
{
	struct endpoint *endpoint = state;

	if (!is_wanted(daemon))
		turn_off(endpoint);
	if (endpoint->socket >= 0)
		instance_keep_netlink(endpoint->socket);
	else
		instance_drop_netlink(&daemon->instance);
}

static int start(struct daemon *daemon, void **ret_state, struct refusal *refusal)
{
	struct endpoint *endpoint = malloc(sizeof(*endpoint));
	int error;

	if (!endpoint)
		return refuse(refusal, -ENOMEM, "there is no memory for the netlink endpoint");
	*endpoint = (struct endpoint){ .socket = -1 };
	error = reload(daemon, endpoint, refusal);
	settle(daemon, endpoint);
	if (error)
		free(endpoint);
	else
		*ret_state = endpoint;
	return error;
}

static void stop(void *state)
{
	turn_off(state);
	free(state);
}

const struct service genl_service = {
	.start = start,
	.reload = reload,
	.settle = settle,
	.stop = stop,
};
