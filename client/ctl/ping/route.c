#include "client/ctl/ping/route.h"

#include <arpa/inet.h>
#include <errno.h>
#include <ifaddrs.h>
#include <string.h>

#include "common/util.h"

static bool is_loopback(struct in_addr ip)
{
	return ntohl(ip.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* The entry of the interface that has the address, or NULL. */
static const struct ifaddrs *find_owner(const struct ifaddrs *entry, struct in_addr ip)
{
	for (; entry; entry = entry->ifa_next) {
		const struct sockaddr_in *address = (const struct sockaddr_in *)entry->ifa_addr;

		if (!address || address->sin_family != AF_INET)
			continue;
		if (address->sin_addr.s_addr == ip.s_addr ||
		    (is_loopback(ip) && is_loopback(address->sin_addr)))
			return entry;
	}
	return NULL;
}

/* Connecting a datagram socket does no more than look up the route. */
static int ask_for_source(const struct sockaddr_in *peer, struct in_addr *ret_ip,
			  struct refusal *refusal)
{
	struct sockaddr_in source = { 0 };
	socklen_t length = sizeof(source);
	int fd = socket(AF_INET, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	int error = 0;

	if (fd < 0)
		return refuse(refusal, -errno, "cannot make a socket: %m");
	if (connect(fd, (const struct sockaddr *)peer, sizeof(*peer)) < 0 ||
	    getsockname(fd, (struct sockaddr *)&source, &length) < 0)
		error = refuse(refusal, -errno, "there is no route to %s: %m",
			       inet_ntoa(peer->sin_addr));
	else
		*ret_ip = source.sin_addr;
	close(fd);
	return error;
}

static int place_source(const struct ping_options *options, const struct ifaddrs *all,
			struct ping_route *route, struct refusal *refusal)
{
	const struct in_addr ip = route->source.sin_addr;
	const struct ifaddrs *owner = find_owner(all, ip);

	if (!owner)
		return refuse(refusal, -EADDRNOTAVAIL, "%s is not an address of this host",
			      inet_ntoa(ip));
	/* An address may be labelled, as in eth0:1. */
	(void)snprintf(route->netdev, sizeof(route->netdev), "%.*s",
		       (int)strcspn(owner->ifa_name, ":"), owner->ifa_name);
	route->is_local =
		options->listen ? is_loopback(ip) : !!find_owner(all, options->address.sin_addr);
	if (!route->is_local && is_loopback(ip))
		return refuse(refusal, -EINVAL, "no other host can be reached from %s",
			      inet_ntoa(ip));
	return 0;
}

int ping_find_route(const struct ping_options *options, struct ping_route *ret_route,
		    struct refusal *refusal)
{
	struct ping_route route = { .source = options->listen ? options->address : options->from };
	struct ifaddrs *all;
	int error = 0;

	if (!route.source.sin_family)
		error = ask_for_source(&options->address, &route.source.sin_addr, refusal);
	if (error)
		return error;
	route.source.sin_family = AF_INET;
	if (getifaddrs(&all) < 0)
		return refuse(refusal, -errno, "cannot list this host's addresses: %m");
	error = place_source(options, all, &route, refusal);
	freeifaddrs(all);
	if (!error)
		*ret_route = route;
	return error;
}
