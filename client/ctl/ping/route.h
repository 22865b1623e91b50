/* What the host's routes and addresses say of a ping. */
#ifndef CLIENT_CTL_PING_ROUTE_H
#define CLIENT_CTL_PING_ROUTE_H

#include <net/if.h>

#include "client/ctl/ping/options.h"

struct ping_route {
	/* Our own end, and the interface that has its address. */
	struct sockaddr_in source;
	char netdev[IF_NAMESIZE];
	/* No datagram need leave the host. */
	bool is_local;
};

/* Sends nothing. */
int ping_find_route(const struct ping_options *options, struct ping_route *ret_route,
		    struct refusal *refusal);

#endif
