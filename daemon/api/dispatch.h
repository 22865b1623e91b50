/* From a datagram to its answer: netlink's rules, and the choice of family and command. */
#ifndef DAEMON_API_DISPATCH_H
#define DAEMON_API_DISPATCH_H

#include "daemon/api/connection.h"

enum socket_role {
	SOCKET_CONTROL,
	SOCKET_NOTICE,
	/* NETLINK_GENERIC, which has neither descriptors nor hang-up. */
	SOCKET_GENERIC,
};

void dispatch(struct connection *connection, enum socket_role role, const void *data,
	      const struct inbound *inbound, struct reply *reply);

#endif
