/* Questions to the kernel's tables of routes and neighbours. See struct cm_network. */
#ifndef DAEMON_NET_ROUTE_H
#define DAEMON_NET_ROUTE_H

#include "daemon/cm/network.h"

int route_find(const struct route_question *question, struct ip_route *ret_route);
enum neighbour_state route_neighbour_state(const struct ip_route *route);
void route_seek_neighbour(const struct ip_route *route);

#endif
