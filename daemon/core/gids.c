#include "daemon/core/gids.h"

#include <endian.h>
#include <errno.h>
#include <stdio.h>
#include <string.h>

static struct in6_addr mapped_gid(in_addr_t address)
{
	return (struct in6_addr){ .s6_addr32 = { 0, 0, htonl(0xffff), address } };
}

/* Returns the family of the interface's address; ret_gid is set for AF_INET and AF_INET6. */
static int gid_of(const struct ifaddrs *interface, struct in6_addr *ret_gid)
{
	const struct sockaddr *address = interface->ifa_addr;

	if (!address)
		return AF_UNSPEC;
	if (address->sa_family == AF_INET)
		*ret_gid = mapped_gid(((const struct sockaddr_in *)address)->sin_addr.s_addr);
	else if (address->sa_family == AF_INET6)
		*ret_gid = ((const struct sockaddr_in6 *)address)->sin6_addr;
	return address->sa_family;
}

static bool table_has(const struct gid_table *table, const struct in6_addr *gid)
{
	for (uint32_t i = 0; i < table->count; i++)
		if (IN6_ARE_ADDR_EQUAL(&table->entries[i].gid, gid))
			return true;
	return false;
}

static void table_add(struct gid_table *table, struct in6_addr gid, const char *label)
{
	struct gid_entry *entry = &table->entries[table->count];

	if (table->count == DEVICE_GIDS_MAX || table_has(table, &gid))
		return;
	entry->gid = gid;
	/* An IPv4 address may be labelled "eth0:1". */
	snprintf(entry->netdev, sizeof(entry->netdev), "%.*s", (int)strcspn(label, ":"), label);
	entry->netdev_index = if_nametoindex(entry->netdev);
	table->count++;
}

static void table_add_family(struct gid_table *table, const struct ifaddrs *list, int family)
{
	struct in6_addr gid = IN6ADDR_ANY_INIT;

	for (; list; list = list->ifa_next)
		if (gid_of(list, &gid) == family)
			table_add(table, gid, list->ifa_name);
}

void gid_table_extend(struct gid_table *table, const struct ifaddrs *addresses)
{
	table_add_family(table, addresses, AF_INET);
	table_add_family(table, addresses, AF_INET6);
}

int gid_table_fill(struct gid_table *table, uint64_t guid, struct refusal *refusal)
{
	struct in6_addr link_local = { .s6_addr32 = { htonl(0xfe800000), 0, htonl(guid >> 32),
						      htonl((uint32_t)guid) } };
	struct ifaddrs *list;

	if (getifaddrs(&list) < 0)
		return refuse(refusal, -errno, "cannot list the host's addresses: %m");
	table->count = 0;
	table_add(table, link_local, "lo");
	table_add(table, mapped_gid(htonl(INADDR_LOOPBACK)), "lo");
	gid_table_extend(table, list);
	freeifaddrs(list);
	return 0;
}

static bool host_has(const struct in6_addr *wanted)
{
	struct in6_addr gid = IN6ADDR_ANY_INIT;
	struct ifaddrs *list;
	bool found = false;

	if (getifaddrs(&list) < 0)
		return false;
	for (const struct ifaddrs *at = list; at && !found; at = at->ifa_next) {
		int family = gid_of(at, &gid);

		found = (family == AF_INET || family == AF_INET6) &&
			IN6_ARE_ADDR_EQUAL(&gid, wanted);
	}
	freeifaddrs(list);
	return found;
}

bool gid_table_answers_to(const struct gid_table *table, const struct in6_addr *gid)
{
	if (IN6_IS_ADDR_V4MAPPED(gid) && gid->s6_addr[12] == IN_LOOPBACKNET)
		return true;
	return table_has(table, gid) || host_has(gid);
}
