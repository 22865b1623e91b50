/* What senders and the daemon agree on about multicast. */
#ifndef PROTO_MULTICAST_H
#define PROTO_MULTICAST_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum {
	MULTICAST_QPN = 0xffffff,
	/* Of one context, and of one user's QPs to one group. */
	MULTICAST_ATTACHMENTS_MAX = 1024,
};

/* The daemon writes it; every sender maps the same page, and can only read. */
struct multicast_page {
	/*
	 * Changes before an attach or a detach is answered. A sender that finds it unchanged
	 * knows that its lists of members are whole, without waiting for any notice.
	 */
	_Atomic uint32_t generation;
	/*
	 * Likewise for routes to usNIC groups, whose numbers soon pass to other owners: changes as
	 * a roce flow of one is released.
	 */
	_Atomic uint32_t flow_generation;
};

/* IPv6 multicast, or IPv4 multicast mapped into IPv6. */
static inline bool gid_is_multicast(const uint8_t gid[16])
{
	static const uint8_t mapped[12] = { [10] = 0xff, [11] = 0xff };

	return gid[0] == 0xff ||
	       (memcmp(gid, mapped, sizeof(mapped)) == 0 && (gid[12] & 0xf0) == 0xe0);
}

#endif
