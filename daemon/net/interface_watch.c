/*
 * A message from the kernel is only a reason to look: the interface is then read afresh. So a
 * message that is stale, or was lost to an overrun, needs no handling of its own. The exception is
 * that an interface has left: no look shows that, once it is back with the same index.
 */
#include "daemon/net/interface_watch.h"

#include <errno.h>
#include <event2/event.h>
#include <linux/rtnetlink.h>
#include <netlink/msg.h>
#include <netlink/netlink.h>
#include <stdlib.h>

#include "daemon/log.h"

enum {
	MESSAGES_PER_TURN = 256
};

static const struct timeval retry_delay = { .tv_usec = 250000 };

struct interface_watch {
	struct core *core;
	struct nl_sock *socket;
	struct event *readable;
	struct event *retry;
	/* Whether a message of this turn was about a device. */
	bool concerned;
	/* After an overrun, the kernel drops messages without a word until the queue is empty. */
	bool overrun;
	/* The last look failed, and that has been logged. */
	bool failing;
};

static void look(struct interface_watch *watch)
{
	struct refusal refusal;
	int error = netdevs_follow(watch->core, &refusal);

	if (error && !watch->failing)
		log_message(LOG_WARNING, "%s; trying again", refusal.text);
	watch->failing = error != 0;
	if (error)
		evtimer_add(watch->retry, &retry_delay);
}

static void on_retry_due(evutil_socket_t unused, short what, void *watch)
{
	(void)unused;
	(void)what;
	look(watch);
}

static int on_message(struct nl_msg *message, void *argument)
{
	const struct nlmsghdr *header = nlmsg_hdr(message);
	bool is_link = header->nlmsg_type == RTM_NEWLINK || header->nlmsg_type == RTM_DELLINK;
	const struct ifinfomsg *link = nlmsg_data(header);
	const struct ifaddrmsg *address = nlmsg_data(header);
	struct interface_watch *watch = argument;

	if (!nlmsg_valid_hdr(header, is_link ? sizeof(*link) : sizeof(*address)))
		return NL_SKIP;
	/* A bridge sends the same type, in its own family, for a port that it lets go. */
	if (header->nlmsg_type == RTM_DELLINK && link->ifi_family == AF_UNSPEC)
		netdevs_doubt(watch->core, link->ifi_index);
	if (is_link)
		watch->concerned |= netdevs_are_on(watch->core, link->ifi_index) ||
				    netdevs_await_a_name(watch->core);
	else
		watch->concerned |= netdevs_are_on(watch->core, address->ifa_index);
	return NL_OK;
}

static void on_readable(evutil_socket_t unused, short what, void *argument)
{
	struct interface_watch *watch = argument;
	bool drained = false;

	(void)unused;
	(void)what;
	watch->concerned = false;
	for (int count = 0; count < MESSAGES_PER_TURN && !drained; count++) {
		int result = nl_recvmsgs_default(watch->socket);

		drained = result == -NLE_AGAIN;
		watch->overrun |= result < 0 && !drained;
	}
	if (watch->overrun && drained)
		netdevs_doubt(watch->core, 0);
	if (watch->concerned || watch->overrun)
		look(watch);
	watch->overrun &= !drained;
}

/* Returns an error of libnl's. */
static int subscribe(struct interface_watch *watch, struct event_base *loop)
{
	int result;

	watch->socket = nl_socket_alloc();
	if (!watch->socket)
		return -NLE_NOMEM;
	nl_socket_disable_seq_check(watch->socket);
	result = nl_socket_modify_cb(watch->socket, NL_CB_VALID, NL_CB_CUSTOM, on_message, watch);
	if (result >= 0)
		result = nl_connect(watch->socket, NETLINK_ROUTE);
	if (result >= 0)
		result = nl_socket_set_nonblocking(watch->socket);
	if (result >= 0)
		result = nl_socket_add_memberships(watch->socket, RTNLGRP_LINK, RTNLGRP_IPV4_IFADDR,
						   RTNLGRP_IPV6_IFADDR, 0);
	if (result < 0)
		return result;
	watch->readable = event_new(loop, nl_socket_get_fd(watch->socket), EV_READ | EV_PERSIST,
				    on_readable, watch);
	watch->retry = evtimer_new(loop, on_retry_due, watch);
	if (!watch->readable || !watch->retry || event_add(watch->readable, NULL) < 0)
		return -NLE_NOMEM;
	return 0;
}

static void stop(void *state)
{
	struct interface_watch *watch = state;

	if (!watch)
		return;
	if (watch->readable)
		event_free(watch->readable);
	if (watch->retry)
		event_free(watch->retry);
	nl_socket_free(watch->socket);
	free(watch);
}

static int start(struct daemon *daemon, void **ret_state, struct refusal *refusal)
{
	struct interface_watch *watch = calloc(1, sizeof(*watch));
	int result = watch ? subscribe(watch, daemon->loop) : -NLE_NOMEM;

	if (result < 0) {
		stop(watch);
		return refuse(refusal, -EIO, "cannot watch the host's interfaces: %s",
			      nl_geterror(result));
	}
	watch->core = &daemon->core;
	/* The configured devices were made before anything listened. */
	look(watch);
	*ret_state = watch;
	return 0;
}

const struct service interface_service = { .start = start, .stop = stop };
