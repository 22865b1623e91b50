#include "daemon/net/interface.h"

#include <errno.h>
#include <netlink/route/addr.h>
#include <netlink/route/link.h>
#include <string.h>

static void take_link(struct interface *interface, struct rtnl_link *link)
{
	const unsigned int running = IFF_UP | IFF_RUNNING;
	struct nl_addr *mac = rtnl_link_get_addr(link);
	const char *name = rtnl_link_get_name(link);

	interface->index = rtnl_link_get_ifindex(link);
	(void)snprintf(interface->name, sizeof(interface->name), "%s", name ? name : "");
	/* IFF_RUNNING follows the carrier by up to a second. */
	interface->running =
		(rtnl_link_get_flags(link) & running) == running && rtnl_link_get_carrier(link);
	interface->mtu = rtnl_link_get_mtu(link);
	(void)rtnl_link_get_carrier_changes(link, &interface->carrier_changes);
	if (mac && nl_addr_get_len(mac) == ETH_ALEN)
		memcpy(interface->mac, nl_addr_get_binary_addr(mac), ETH_ALEN);
}

static void take_address(struct nl_object *object, void *argument)
{
	struct rtnl_addr *address = (struct rtnl_addr *)object;
	struct nl_addr *local = rtnl_addr_get_local(address);
	unsigned int flags = rtnl_addr_get_flags(address);
	struct in6_addr gid = { .s6_addr32[2] = htonl(0xffff) };
	struct interface *interface = argument;
	size_t size = local ? nl_addr_get_len(local) : 0;

	if ((uint32_t)rtnl_addr_get_ifindex(address) != interface->index ||
	    (size != sizeof(struct in_addr) && size != sizeof(gid)) || flags & IFA_F_DADFAILED)
		return;
	memcpy(gid.s6_addr + sizeof(gid) - size, nl_addr_get_binary_addr(local), size);
	/* `ip address add ... autojoin` lists a group as an address. */
	if (size == sizeof(gid) ? IN6_IS_ADDR_MULTICAST(&gid)
				: IN_MULTICAST(ntohl(gid.s6_addr32[3])))
		return;
	if (flags & IFA_F_TENTATIVE)
		interface->awaits_link_local |= IN6_IS_ADDR_LINKLOCAL(&gid);
	else if (interface->address_count < INTERFACE_ADDRESSES_MAX)
		interface->addresses[interface->address_count++] = gid;
}

/* Returns an error of libnl's. */
static int ask(struct nl_sock *socket, const char *name, uint32_t index,
	       struct interface *interface)
{
	struct nl_cache *addresses;
	struct rtnl_link *link;
	int result = nl_connect(socket, NETLINK_ROUTE);

	if (result < 0)
		return result;
	result = rtnl_link_get_kernel(socket, name ? 0 : (int)index, name, &link);
	if (result < 0)
		return result == -NLE_NODEV || result == -NLE_OBJ_NOTFOUND ? 0 : result;
	take_link(interface, link);
	rtnl_link_put(link);

	result = rtnl_addr_alloc_cache(socket, &addresses);
	if (result < 0)
		return result;
	nl_cache_foreach(addresses, take_address, interface);
	nl_cache_free(addresses);
	return 0;
}

int interface_read(const char *name, uint32_t index, struct interface *ret_interface,
		   struct refusal *refusal)
{
	struct nl_sock *socket = nl_socket_alloc();
	struct interface interface = { 0 };
	int result = socket ? ask(socket, name, index, &interface) : -NLE_NOMEM;

	nl_socket_free(socket);
	if (result < 0)
		return refuse(refusal, -EIO, "cannot read the host's interfaces: %s",
			      nl_geterror(result));
	*ret_interface = interface;
	return 0;
}
