/* A port's GID table, and the addresses that the port answers to. */
#ifndef DAEMON_CORE_GIDS_H
#define DAEMON_CORE_GIDS_H

#include <ifaddrs.h>
#include <net/if.h>
#include <netinet/in.h>
#include <stdbool.h>

#include "common/refusal.h"
#include "proto/device.h"

struct gid_entry {
	struct in6_addr gid;
	uint32_t netdev_index;
	char netdev[IF_NAMESIZE];
};

struct gid_table {
	uint32_t count;
	struct gid_entry entries[DEVICE_GIDS_MAX];
};

/* The GUID's link-local address, 127.0.0.1, then as many of the host's addresses as fit. */
int gid_table_fill(struct gid_table *table, uint64_t guid, struct refusal *refusal);
/* Appends those that are new and fit. No entry moves or goes, since programs hold indices. */
void gid_table_extend(struct gid_table *table, const struct ifaddrs *addresses);

/* True for the table's entries, all of 127/8, and every address that the host has now. */
bool gid_table_answers_to(const struct gid_table *table, const struct in6_addr *gid);

#endif
