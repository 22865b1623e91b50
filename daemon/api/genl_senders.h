/*
 * Answering those who write to the NETLINK_GENERIC socket. One socket serves them all, and netlink
 * says neither when a reader has room again nor when it has gone. So a sender is remembered only
 * while it is owed something, and a timer tries again until the send works or finds nobody there.
 */
#ifndef DAEMON_API_GENL_SENDERS_H
#define DAEMON_API_GENL_SENDERS_H

#include <sys/socket.h>

#include "daemon/api/inbound.h"
#include "daemon/api/server.h"

struct genl_request {
	uint32_t port;
	struct ucred credentials;
	struct inbound inbound;
	_Alignas(struct nlmsghdr) char data[USNIC_REQUEST_SIZE_MAX];
};

struct genl_senders;

/* The socket stays the caller's. */
int genl_senders_create(struct server *server, int socket, struct genl_senders **ret_senders);
void genl_senders_destroy(struct genl_senders *senders);

/* Answers now, or after the sender's earlier requests. */
void genl_senders_take(struct genl_senders *senders, const struct genl_request *request);

#endif
