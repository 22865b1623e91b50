/* What the port's socket and the contexts' have in common. */
#ifndef DAEMON_NET_UDP_H
#define DAEMON_NET_UDP_H

#include <stddef.h>
#include <stdint.h>

#include "common/refusal.h"

/* Of <linux/in6.h>, which cannot be used together with all of <netinet/in.h>. */
#ifndef IPV6_FLOWINFO
#define IPV6_FLOWINFO 11
#endif

struct socket_option {
	int level;
	int name;
	int value;
};

/* A socket for IPv4 and IPv6, with large buffers, bound to the port on every address. */
int udp_open(const struct socket_option *options, size_t option_count, uint16_t port,
	     int *ret_socket, struct refusal *refusal);

/* As large as the system allows, which with CAP_NET_ADMIN is beyond its usual limit. */
void socket_enlarge_buffers(int socket);

#endif
