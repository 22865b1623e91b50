/* What the connection manager needs of the host's network. */
#ifndef DAEMON_CM_NETWORK_H
#define DAEMON_CM_NETWORK_H

#include <netinet/in.h>
#include <stdbool.h>

#include "proto/relay.h"

struct device;

/* Here IPv4 addresses are in their mapped form. */
struct route_question {
	struct in6_addr destination;
	/* Each is zero if the kernel is to choose. */
	struct in6_addr source;
	uint32_t netdev_index;
};

struct ip_route {
	struct in6_addr source;
	/* The gateway, or the destination itself. */
	struct in6_addr next_hop;
	uint32_t netdev_index;
	/* 0 unless the route has its own. */
	uint8_t hop_limit;
};

enum neighbour_state {
	/* Nobody has asked, or the interface has no link-layer addresses. */
	NEIGHBOUR_UNKNOWN,
	NEIGHBOUR_SOUGHT,
	NEIGHBOUR_SILENT,
	NEIGHBOUR_FOUND,
};

/* None of these blocks. */
struct cm_network {
	/* Fails unless the destination is a group, or one other host. */
	int (*find_route)(const struct route_question *question, struct ip_route *ret_route);
	/* Both are about the route's next hop. */
	enum neighbour_state (*neighbour_state)(const struct ip_route *route);
	void (*seek_neighbour)(const struct ip_route *route);
	/* One frame, from port 4791. */
	int (*send)(struct device *device, const struct relay_header *header, const void *frame,
		    size_t size);
};

#endif
