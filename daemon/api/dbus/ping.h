/* Learning that a caller has read everything that it was sent until now. */
#ifndef DAEMON_API_DBUS_PING_H
#define DAEMON_API_DBUS_PING_H

#include "daemon/api/dbus/bus.h"

struct bus_ping;

/* Asks until the caller itself answers, and then calls `answered`, which destroys the Ping. */
int bus_ping_create(struct bus_peer *peer, void (*answered)(void *state), void *state,
		    struct bus_ping **ret_ping);
void bus_ping_destroy(struct bus_ping *ping);

/* A number from 1 to max that a caller cannot know without reading it. */
int bus_draw_secret(uint64_t max, uint64_t *ret_secret);

#endif
