/*
 * The IP groups that a port's interface is in. Linux lets a socket join only a few, but the port's
 * receives every group of its interface, so unbound sockets hold the memberships.
 */
#include <arpa/inet.h>
#include <errno.h>
#include <stdlib.h>

#include "common/util.h"
#include "daemon/core/device.h"
#include "daemon/log.h"
#include "daemon/net/port_state.h"

struct holder {
	int socket;
	uint32_t groups;
};

struct port_group {
	struct in6_addr address;
	uint32_t joins;
	/* NULL while there is no interface, or it could not be joined again. */
	struct holder *holder;
	/* Newest first, so the first holder is the likeliest to have room. */
	LIST_ENTRY(port_group) in_port;
};

static int set_membership(const struct port *port, int socket, const struct in6_addr *address,
			  bool member)
{
	const struct ip_mreqn four = { .imr_multiaddr.s_addr = address->s6_addr32[3],
				       .imr_ifindex = (int)port->index };
	const struct ipv6_mreq six = { *address, port->index };
	int status;

	if (IN6_IS_ADDR_V4MAPPED(address))
		status = setsockopt(socket, IPPROTO_IP,
				    member ? IP_ADD_MEMBERSHIP : IP_DROP_MEMBERSHIP, &four,
				    sizeof(four));
	else
		status = setsockopt(socket, IPPROTO_IPV6,
				    member ? IPV6_JOIN_GROUP : IPV6_LEAVE_GROUP, &six, sizeof(six));
	return status < 0 ? -errno : 0;
}

static int hold_anew(const struct port *port, struct port_group *group)
{
	struct holder *holder = malloc(sizeof(*holder));
	int error;

	if (!holder)
		return -ENOMEM;
	*holder = (struct holder){ socket(AF_INET6, SOCK_DGRAM | SOCK_CLOEXEC, 0), 1 };
	error = holder->socket < 0 ? -errno
				   : set_membership(port, holder->socket, &group->address, true);
	if (error) {
		close_fd(&holder->socket);
		free(holder);
		return error;
	}
	group->holder = holder;
	return 0;
}

static int hold(const struct port *port, struct port_group *group, struct refusal *refusal)
{
	const struct holder *full = NULL;
	const struct port_group *other;
	char text[INET6_ADDRSTRLEN];
	int error;

	if (!port->index)
		return 0;
	LIST_FOREACH(other, &port->groups, in_port) {
		if (!other->holder || other->holder == full)
			continue;
		if (set_membership(port, other->holder->socket, &group->address, true) == 0) {
			group->holder = other->holder;
			group->holder->groups++;
			return 0;
		}
		full = other->holder;
	}
	error = hold_anew(port, group);
	if (error)
		return refuse(refusal, error, "%s cannot join the group %s: %s",
			      port->device->netdev_name,
			      inet_ntop(AF_INET6, &group->address, text, sizeof(text)),
			      strerror(-error));
	return 0;
}

/* The membership itself ends with the holder's last one, unless it was dropped before. */
static void release(struct port_group *group)
{
	struct holder *holder = group->holder;

	group->holder = NULL;
	if (!holder || --holder->groups)
		return;
	close(holder->socket);
	free(holder);
}

static struct port_group *find(const struct port *port, const struct in6_addr *address)
{
	struct port_group *group;

	LIST_FOREACH(group, &port->groups, in_port)
		if (IN6_ARE_ADDR_EQUAL(&group->address, address))
			break;
	return group;
}

int port_join(struct device *device, const struct in6_addr *address, struct refusal *refusal)
{
	struct port *port = device->port;
	struct port_group *group;
	int error;

	if (!port)
		return refuse(refusal, -ENETDOWN, "%s has no interface", device->settings.name);
	group = find(port, address);
	if (group) {
		error = group->holder ? 0 : hold(port, group, refusal);
		if (!error)
			group->joins++;
		return error;
	}
	group = malloc(sizeof(*group));
	if (!group)
		return refuse(refusal, -ENOMEM, "there is no memory for an IP group");
	*group = (struct port_group){ .address = *address, .joins = 1 };
	error = hold(port, group, refusal);
	if (error) {
		free(group);
		return error;
	}
	LIST_INSERT_HEAD(&port->groups, group, in_port);
	return 0;
}

void port_leave(struct device *device, const struct in6_addr *address)
{
	struct port_group *group = device->port ? find(device->port, address) : NULL;

	if (!group || --group->joins)
		return;
	if (group->holder)
		(void)set_membership(device->port, group->holder->socket, address, false);
	release(group);
	LIST_REMOVE(group, in_port);
	free(group);
}

bool port_groups_renew(struct port *port)
{
	struct port_group *group;
	struct refusal refusal;
	bool whole = true;

	LIST_FOREACH(group, &port->groups, in_port)
		release(group);
	LIST_FOREACH(group, &port->groups, in_port) {
		if (!hold(port, group, &refusal))
			continue;
		log_message(LOG_WARNING, "%s; trying again", refusal.text);
		whole = false;
	}
	return whole;
}

bool port_groups_retry(struct port *port)
{
	struct port_group *group;
	bool whole = true;

	LIST_FOREACH(group, &port->groups, in_port)
		if (!group->holder && hold(port, group, NULL))
			whole = false;
	return whole;
}

void port_groups_done(struct port *port)
{
	struct port_group *next;

	for (struct port_group *group = LIST_FIRST(&port->groups); group; group = next) {
		next = LIST_NEXT(group, in_port);
		release(group);
		free(group);
	}
	LIST_INIT(&port->groups);
}
