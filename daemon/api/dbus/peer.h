/* Callers: who each one is, and its calls, which are served in order and in turn with others'. */
#ifndef DAEMON_API_DBUS_PEER_H
#define DAEMON_API_DBUS_PEER_H

#include "daemon/api/dbus/bus.h"
#include "daemon/api/dbus/window.h"

struct bus_peer {
	struct bus *bus;
	uint64_t id;
	/* The question to the bus; NULL once the credentials below are known. */
	sd_bus_slot *lookup;
	uint32_t uid;
	gid_t *groups;
	size_t group_count;

	STAILQ_HEAD(, waiting_call) calls;
	unsigned int call_count;
	bool is_ready;
	struct bus_window window;
	struct bus_subscriber *subscriber;
	LIST_ENTRY(bus_peer) entry;
	TAILQ_ENTRY(bus_peer) in_ready;
	/* Its unique name, which the bus never gives out again. */
	char name[];
};

/* Takes a new connection's calls, and watches for callers that leave. */
int bus_peers_attach(struct bus *bus);
/* Forgets every caller, with its calls and its subscription. */
void bus_peers_drop(struct bus *bus);
/* -EACCES for a user whom the configuration, as it is now, would not let connect. */
int bus_peer_admit(const struct bus_peer *peer, struct refusal *refusal);
/* A caller whom the bus has not yet named shares its user's limits with nobody. */
bool bus_peers_share_user(const struct bus_peer *peer, const struct bus_peer *other);
/* False if no call was waiting. */
bool bus_peers_serve_one(struct bus *bus);

#endif
