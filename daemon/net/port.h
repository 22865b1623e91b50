/* UDP port 4791 on the interface of a device, which has it while that interface exists. */
#ifndef DAEMON_NET_PORT_H
#define DAEMON_NET_PORT_H

#include <netinet/in.h>

#include "common/refusal.h"
#include "proto/relay.h"

struct core;
struct device;
struct event_base;

/* From now on, each device with an interface gets a port on this loop. */
void port_serve(struct core *core, struct event_base *loop);

/* One frame for QP 1, whose ICRC is not yet checked. The frame may be changed, but not kept. */
typedef void port_mad_handler(void *argument, struct device *device,
			      const struct relay_header *header, char *frame, size_t size);

/* There is one handler, for all devices. With NULL, such frames are dropped as for an unknown QP.
 */
void port_set_mad_handler(port_mad_handler *handler, void *argument);

/*
 * Sends one frame from port 4791, with IPv4 id 0: its ICRC must be for that source port and id. Of
 * the header, the addresses, the traffic class and the hop limit (0 for the default) count. Never
 * blocks. -ENETDOWN while the device has no port.
 */
int port_send(struct device *device, const struct relay_header *header, const void *frame,
	      size_t size);

/*
 * Makes the interface a member of an IP group (IPv4 in its mapped form). Joins are counted, and
 * last while the interface goes and returns.
 */
int port_join(struct device *device, const struct in6_addr *group, struct refusal *refusal);
void port_leave(struct device *device, const struct in6_addr *group);

#endif
